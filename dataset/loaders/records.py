"""Reads the records of a split by their indices, in any shard format."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import storage
from ..codec.base import DecodedColumns, ShardReader
from ..codec.example_decoder import decode_examples
from ..codec.shard_formats import open_shard
from ..codec.tfrecord import CorruptRecordError
from ..errors import TokenbeamError
from ..manifest import Manifest, Shard, ShardIndex, Split
from ..ragged import Array, Ragged, compute_offsets, find_run_starts
from .order import MAX_STREAMS, estimate_record_bytes
from .schedule import READ_BYTES, Schedule


def format_shard_error(path: str, problem: str) -> str:
    return f"{path} {problem}. Run `tokenbeam verify`, then restore the file or rebuild the dataset."


def check_shard_sizes(version_directory: str, shards: Sequence[Shard]) -> None:
    """Raises TokenbeamError if one of `shards` or its index is missing or does not have the size in the manifest."""
    files: list[Shard | ShardIndex] = [file for shard in shards for file in (shard, shard.index) if file]
    sizes = storage.get_sizes([f"{version_directory}/{file.path}" for file in files])
    for file, size in zip(files, sizes, strict=True):
        if size != file.bytes:
            problem = "is missing"
            if size is not None:
                problem = f"is corrupt: it has {size:,} bytes, and the manifest lists {file.bytes:,}"
            raise TokenbeamError(format_shard_error(f"{version_directory}/{file.path}", problem))


class SplitReader:
    """Random access to the records of `split`, which are numbered in stored order."""

    def __init__(
        self, version_directory: str, manifest: Manifest, split: Split, max_open_shards: int | None = 1
    ) -> None:
        self._version_directory, self._shards = version_directory, split.shards
        self._shard_offsets = compute_offsets(np.array([shard.records for shard in split.shards], np.int64))
        self._records_per_read = max(1, READ_BYTES // estimate_record_bytes(manifest, split))
        self._features = manifest.features

        @functools.lru_cache(max_open_shards)
        def get_reader(shard_index: int) -> ShardReader:
            return open_shard(version_directory, manifest, split.shards[shard_index])

        self._get_reader = get_reader

    def read_columns(self, record_indices: Array, rows: Array) -> DecodedColumns:
        """Returns columns that have record `record_indices[i]` in row `rows[i]`. `record_indices` ascend."""
        if not len(record_indices):
            return decode_examples([], self._features)
        reads = list(self._plan_reads(record_indices))
        if len(reads) == 1 and (rows[1:] > rows[:-1]).all():
            return self._read_runs(reads[0])
        if storage.is_local(self._version_directory):  # Each part is merged while it is in the CPU cache.
            return _merge_parts(map(self._read_runs, reads), rows)
        return _merge_parts(storage.map_requests(self._version_directory, self._read_runs, reads), rows)

    def _plan_reads(self, record_indices: Array) -> Iterator[tuple[Shard, ShardReader, Array]]:
        """Divides `record_indices` among calls of the shards' readers. Yields indices within each shard."""
        start = 0
        while start < len(record_indices):
            shard_index = int(np.searchsorted(self._shard_offsets, record_indices[start], "right")) - 1
            shard_start, shard_stop = self._shard_offsets[shard_index : shard_index + 2]
            stop = int(np.searchsorted(record_indices, shard_stop))
            read_count = -(-(stop - start) // self._records_per_read)
            for indices in np.array_split(record_indices[start:stop] - shard_start, read_count):
                yield self._shards[shard_index], self._get_reader(shard_index), indices
            start = stop

    def _read_runs(self, read: tuple[Shard, ShardReader, Array]) -> DecodedColumns:
        shard, reader, indices = read
        run_starts = find_run_starts(indices - np.arange(len(indices)))
        with add_shard_context(f"{self._version_directory}/{shard.path}"):
            return reader.read_columns(indices[run_starts], indices[np.append(run_starts[1:], 0) - 1] + 1)


def create_reader(schedule: Schedule) -> SplitReader:
    """Returns a reader of `schedule.split` that keeps open the shards of a window, and so its positions in them."""
    max_open_shards = MAX_STREAMS * (schedule.order.partition_count + 1) + 2  # A stream may move to the next shard.
    return SplitReader(schedule.options.version_directory, schedule.options.manifest, schedule.split, max_open_shards)


@contextmanager
def add_shard_context(path: str) -> Iterator[None]:
    """Converts the errors of a `ShardReader` of the shard at `path` to TokenbeamError."""
    try:
        yield
    except FileNotFoundError as error:
        raise TokenbeamError(format_shard_error(error.filename or path, "is missing")) from None
    except CorruptRecordError as error:
        raise TokenbeamError(format_shard_error(path, f"is corrupt: {error}")) from None


def slice_rows(column: Array | Ragged, start: int, stop: int) -> Array | Ragged:
    """Returns rows `[start, stop)` of `column` without copying. The bounds may exceed its length."""
    if not isinstance(column, Ragged):
        return column[start:stop]
    offsets = column.offsets[min(start, len(column)) : stop + 1]
    return Ragged(column.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _merge_parts(parts: Iterable[DecodedColumns], rows: Array) -> DecodedColumns:
    """Concatenates `parts`, and moves row i to `rows[i]`."""
    merged: dict[str, Any] = {}
    start = 0
    for part in parts:
        stop = start + len(next(iter(part.values())))
        for name, column in part.items():
            if isinstance(column, Ragged):
                merged.setdefault(name, []).append(column)
                continue
            if name not in merged:
                merged[name] = np.empty((len(rows), *column.shape[1:]), column.dtype)
            elif not np.can_cast(column.dtype, merged[name].dtype):
                merged[name] = merged[name].astype(np.result_type(column, merged[name]))
            merged[name][rows[start:stop]] = column
        start = stop
    return {name: _merge_ragged(value, rows) if isinstance(value, list) else value for name, value in merged.items()}


def _merge_ragged(parts: list[Ragged], rows: Array) -> Ragged:
    lengths, sources = np.concatenate([part.lengths for part in parts]), np.empty(len(rows), np.int64)
    values = np.concatenate([part.values for part in parts])
    parts.clear()
    sources[rows] = np.arange(len(rows))
    if values.dtype != object:
        return Ragged.from_lengths(values, lengths).take(sources)
    positions = Ragged.from_lengths(np.arange(len(values)), lengths).take(sources)
    return Ragged(values[positions.values], positions.offsets)
