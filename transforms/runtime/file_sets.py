"""Divides many small input files into file sets: consecutive files that are tokenized and cached together."""

from collections.abc import Sequence

from ..hashing import hash_name
from ..readers.base import SourceFile

FILE_OVERHEAD_BYTES = 1 << 14
"""The fixed cost of a file, as the bytes of text that take as long."""
MAX_SMALL_FILE_BYTES = 1 << 18
MAX_SEPARATE_FILES = 256
"""Up to this many small files are cached separately, which is cheap and keeps reuse exact to the file."""
MEAN_SET_COST = 2 << 20
MAX_SET_COST = 8 << 20


def find_file_sets(files: Sequence[SourceFile]) -> list[range]:
    """Return the indices in `files` of each file set, which has two or more files of one source, split and format.

    Whether a set ends after a file depends on that file's name and size, as in content-defined chunking. So adding,
    editing or deleting a file changes only the sets next to it.
    """
    if sum(file.size <= MAX_SMALL_FILE_BYTES for file in files) <= MAX_SEPARATE_FILES:
        return []
    file_sets, start, set_cost = [], 0, 0
    for stop, (file, next_file) in enumerate(zip(files, [*files[1:], None], strict=True), 1):
        cost = file.size + FILE_OVERHEAD_BYTES
        set_cost += cost
        is_boundary = hash_name(file.name) % MEAN_SET_COST < cost or set_cost >= MAX_SET_COST
        if is_boundary or next_file is None or not _can_share_set(file, next_file):
            file_sets.append(range(start, stop))
            start, set_cost = stop, 0
    return [file_set for file_set in file_sets if len(file_set) > 1]


def _can_share_set(first: SourceFile, second: SourceFile) -> bool:
    is_small = max(first.size, second.size) <= MAX_SMALL_FILE_BYTES
    return is_small and (first.source, first.split, first.format) == (second.source, second.split, second.format)
