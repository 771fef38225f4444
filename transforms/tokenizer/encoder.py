"""Combines the engines and the word cache, so that each text takes the fastest path that gives the reference ids."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from ...dataset.ragged import Array, Ragged, join_bytes
from ..columns import concatenate_ragged
from .engines import FastEngine, PlaceholderEngine, ReferenceEngine
from .word_boundaries import compute_boundary_table, has_local_offsets, remove_prefix_normalizer
from .word_cache import EncodeFunction, WordCache


class Encoder:
    """Encodes large_string arrays with the JSON `backend`. It is thread-safe, and loads each part on first use.

    With `parse_special`, a special token in a text gets its own id. Otherwise it is encoded as ordinary text.
    Without `uses_fast_paths`, whole texts go to the reference engine.
    """

    def __init__(self, backend: str, dtype: DTypeLike, *, parse_special: bool, uses_fast_paths: bool = True) -> None:
        self._backend, self._dtype, self._parse_special = backend, dtype, parse_special
        self._uses_fast_paths = uses_fast_paths
        self._parts: dict[str, Any] = {}
        self._lock = threading.RLock()

    @property
    def reference_engine(self) -> ReferenceEngine:
        return self._load_once("reference", lambda: ReferenceEngine(self._backend, parse_special=self._parse_special))

    @property
    def has_fast_engine(self) -> bool:
        return self._load_once("ids", self._create_id_path)[1]

    def encode(self, texts: pa.Array) -> Ragged:
        return self._load_once("ids", self._create_id_path)[0](texts)[0]

    def encode_with_offsets(self, texts: pa.Array, *, use_placeholders: bool = False) -> tuple[Ragged, Array]:
        """See `ReferenceEngine.encode_with_offsets`, and for `use_placeholders`, `PlaceholderEngine`."""
        encode = self._load_once(f"offsets {use_placeholders}", lambda: self._create_offset_path(use_placeholders))
        ids, offsets = encode(texts)
        assert offsets is not None
        return ids, offsets

    def _load_once[Part](self, name: str, create: Callable[[], Part]) -> Part:
        with self._lock:
            if name not in self._parts:
                self._parts[name] = create()
            part: Part = self._parts[name]
            return part

    def _create_id_path(self) -> tuple[EncodeFunction, bool]:
        """Return the function that encodes texts, and whether it has the fast engine."""
        if not self._uses_fast_paths:
            return lambda texts: (self.reference_engine.encode(texts, self._dtype), None), False
        components = orjson.loads(self._backend)
        if unprefixed := remove_prefix_normalizer(components, parse_special=self._parse_special):
            encoder = Encoder(orjson.dumps(unprefixed).decode(), self._dtype, parse_special=self._parse_special)
            return lambda texts: (encoder.encode(_prepend_space(texts)), None), encoder.has_fast_engine
        table = compute_boundary_table(components, parse_special=self._parse_special)
        engine = FastEngine.create_if_supported(components, parse_special=self._parse_special)

        def encode(texts: pa.Array) -> tuple[Ragged, None]:
            return self._encode_with_engines(texts, engine), None

        return encode if table is None else WordCache(encode, table, self._dtype).encode, engine is not None

    def _create_offset_path(self, use_placeholders: bool) -> EncodeFunction:
        engine = PlaceholderEngine(self._backend) if use_placeholders else self.reference_engine
        components = orjson.loads(engine.backend.to_str() if use_placeholders else self._backend)
        table = compute_boundary_table(components, parse_special=self._parse_special and not use_placeholders)

        def encode(texts: pa.Array) -> tuple[Ragged, Array]:
            return engine.encode_with_offsets(texts, self._dtype)

        if table is None or not self._uses_fast_paths or not has_local_offsets(components):
            return encode
        return WordCache(encode, table, self._dtype).encode

    def _encode_with_engines(self, texts: pa.Array, fast_engine: FastEngine | None) -> Ragged:
        if fast_engine is None:
            return self.reference_engine.encode(texts, self._dtype)
        is_unsupported = fast_engine.find_unsupported_texts(texts)
        if not is_unsupported.any():
            return fast_engine.encode(texts, self._dtype)
        fast_ids = fast_engine.encode(texts.filter(~is_unsupported), self._dtype)
        reference_ids = self.reference_engine.encode(texts.filter(is_unsupported), self._dtype)
        return concatenate_ragged([fast_ids, reference_ids]).take(np.argsort(np.argsort(is_unsupported, kind="stable")))


def _prepend_space(texts: pa.Array) -> pa.Array:
    """Return `texts` with a space before each that is not empty."""
    prefixed = join_bytes([b" ", texts.view(pa.large_binary())]).view(pa.large_string())
    return pc.if_else(Ragged.from_binary(texts).lengths > 0, prefixed, texts)
