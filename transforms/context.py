"""Loads a build's state from its run directory, once in each process. The PTransforms give parts of it to stages."""

import functools
import threading
from functools import cached_property
from importlib import metadata
from typing import Any

import orjson

from ..dataset import storage
from ..dataset.errors import TokenbeamError
from .curation.decontamination import BenchmarkIndex
from .readers.base import SourceFile
from .runtime import libraries
from .runtime.base_version import BaseVersion
from .runtime.cache_keys import create_key_function, has_case_sensitive_labels
from .runtime.config import Config
from .runtime.layout import BuildLayout
from .runtime.monitor import LocalMonitor, Monitor
from .runtime.spec import BuildSpec
from .runtime.token_cache import TokenCache
from .stages.block_tokenizer import BlockTokenizer
from .stages.row_loader import RowLoader
from .tokenizer.spec import TokenizerSpec
from .tokenizer.tokenizer import Tokenizer

_lock = threading.Lock()


class BuildContext:
    """It pickles as its layout alone, so the graph stays small whatever the size of the file list and the tokenizer."""

    def __init__(self, layout: BuildLayout, spec: BuildSpec) -> None:
        spec.user_code.install()
        self.layout, self.spec = layout, spec
        self.config = Config.model_validate(spec.config)
        compute_key = functools.lru_cache(maxsize=1 << 12)(create_key_function(spec, self.config))
        self.cache = TokenCache(layout.cache_directory, compute_key)
        self.monitor = LocalMonitor(spec.scratch_directory) if spec.scratch_directory else Monitor(layout.run_directory)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_context, (self.layout,)

    @cached_property
    def files(self) -> list[SourceFile]:
        return [SourceFile(*fields) for fields in orjson.loads(storage.read(self.layout.file_list_path))]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """One instance serves all threads of a worker process."""
        with _lock:
            return _create_tokenizer(storage.read(self.layout.tokenizer_spec_path), self.spec.uses_fast_paths)

    @cached_property
    def base(self) -> BaseVersion | None:
        return (
            BaseVersion.model_validate_json(storage.read(self.layout.base_version_path)) if self.spec.has_base else None
        )

    @cached_property
    def benchmarks(self) -> BenchmarkIndex | None:
        if not self.config.decontaminate:
            return None
        return BenchmarkIndex.from_bytes(storage.read(self.layout.benchmark_index_path))

    @cached_property
    def block_tokenizer(self) -> BlockTokenizer:
        is_case_sensitive = has_case_sensitive_labels(self.spec, self.config)
        return BlockTokenizer(
            self.config,
            self.spec.block_bytes,
            self.tokenizer,
            is_case_sensitive,
            self.spec.has_inferred_carry_types,
            self.benchmarks,
        )

    @cached_property
    def row_loader(self) -> RowLoader:
        return RowLoader.from_cache(self.config, self.files, self.cache, self.base)


def save_file_list(layout: BuildLayout, files: list[SourceFile]) -> None:
    storage.write(layout.file_list_path, orjson.dumps([*map(tuple, files)]))


def save_spec(layout: BuildLayout, spec: BuildSpec) -> BuildContext:
    """Save `spec` for the workers, and return the context that they will load."""
    storage.write(layout.spec_path, spec.model_dump_json())
    _load_context.cache_clear()
    return load_context(layout)


def load_context(layout: BuildLayout) -> BuildContext:
    with _lock:
        return _load_context(layout)


@functools.lru_cache(maxsize=2)
def _load_context(layout: BuildLayout) -> BuildContext:
    fields = orjson.loads(storage.read(layout.spec_path))
    # This is checked first, because the spec of another release may not even parse.
    for name, installed in (
        ("tokenbeam", libraries.get_tokenbeam_version()),
        ("tokenizers", metadata.version("tokenizers")),
    ):
        if (expected := fields["libraries"][name]) != installed:
            message = f"A worker has {name} {installed}, and the launcher {expected}. Install the same on both."
            Monitor(fields.get("scratch_directory") or layout.run_directory).fail(TokenbeamError(message))
    return BuildContext(layout, BuildSpec.model_validate(fields))


@functools.lru_cache(maxsize=1)
def _create_tokenizer(spec_json: bytes, uses_fast_paths: bool) -> Tokenizer:
    """A process keeps its last tokenizer, so that a notebook's next build need not set it up again."""
    return Tokenizer(TokenizerSpec.model_validate_json(spec_json), uses_fast_paths=uses_fast_paths)
