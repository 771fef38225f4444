"""The names that a build writes in its run directory and its version directory. Cleanup deletes nothing else."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from ...dataset import storage

PARTIAL_FILE = re.compile(r"(?:.*/)?\.partial-[0-9a-f]{16}")
"""What a writer that was killed leaves behind on a disk."""


class OwnedFiles(NamedTuple):
    file_pattern: re.Pattern[str]
    """Matches paths relative to the directory."""
    subdirectories: tuple[str, ...]
    """Subdirectories that are owned as a whole, because libraries choose the names in them."""

    def contains(self, relative_path: str) -> bool:
        return bool(self.file_pattern.fullmatch(relative_path)) or self._is_in_subdirectory(relative_path)

    def delete(self, directory: str) -> None:
        """Delete the owned files below `directory`, and the directories that this leaves empty."""
        for name in self.subdirectories:
            storage.delete_directory(f"{directory}/{name}")
        paths = [path for path in _list_files(directory) if self.contains(path) or PARTIAL_FILE.fullmatch(path)]
        storage.delete(f"{directory}/{path}" for path in paths)
        if storage.is_local(directory):
            # A failed write leaves its directory empty.
            remove_empty_directories(
                [*(f"{directory}/{name}" for name in storage.list_directories(directory)), directory]
            )

    def _is_in_subdirectory(self, relative_path: str) -> bool:
        name, separator, _ = relative_path.partition("/")
        return bool(separator) and name in self.subdirectories


RUN_FILES = OwnedFiles(
    re.compile(r"(job|base|spec|files|error|observation)\.json|benchmarks\.arrow"),
    ("blocks", "input", "publish", "scratch", "spill", "tft", "tft-temp", "tokenizer"),
)
"""Without the lease and the release marker, which are deleted last."""

VERSION_FILES = OwnedFiles(
    re.compile(
        r"([\w-]+)/\1-\d+-of-\d+\.(tfrecord(\.gz)?|array_record|parquet|bin|idx)|README\.md"
        r"|rejected/part-[\d-]+\.jsonl(\.gz)?|transformed_metadata/schema\.pbtxt"
        r"|shard\.index/[\w-]+-\d+-of-\d+\.offsets"
        r"|shard\.rows/\d+\.zst"
        r"|dataset_info\.json|features\.json|[^/]+\.labels\.txt|input_meta_data|report\.html"
    ),
    ("tokenizer", "transform_fn"),
)
"""Without the manifest."""


def remove_empty_directories(directories: Iterable[str]) -> None:
    """Remove those of `directories` that are local and empty, in the given order."""
    for directory in filter(storage.is_local, directories):
        with suppress(OSError):
            os.rmdir(directory)


def _list_files(directory: str) -> list[str]:
    """Return the relative paths below `directory`, without following symbolic links to other directories."""
    if storage.is_local(directory):
        paths = [os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names]
    else:
        paths = [entry.path for entry in storage.walk(directory)]
    return [path.removeprefix(f"{directory}/") for path in paths]
