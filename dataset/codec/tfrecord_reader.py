"""Random access to the records of a TFRecord shard, through its index or else by scanning from a checkpoint."""

import threading
import zlib
from typing import Any, NamedTuple

import numpy as np

from .. import storage
from ..manifest import Manifest, Shard
from ..ragged import Array
from .base import DecodedColumns
from .example_decoder import decode_examples
from .tfrecord import INDEX_DTYPE, CorruptRecordError, check_crcs, split_records, unframe_records

_MAX_CHECKPOINTS = 64
"""For each shard without an index. A checkpoint in a gzip file takes up to 100 kB."""
_SCAN_BYTES = 256 << 10
"""The most uncompressed bytes between two possible checkpoints. A read repeats at most this much of another."""
_MIN_CHUNK_BYTES = 4 << 10
"""The fewest stored bytes between two possible checkpoints."""
_MAX_REQUEST_BYTES = 16 << 20


class _Checkpoint(NamedTuple):
    """A position from which a scan can continue."""

    record_index: int
    file_offset: int
    partial_record: bytes
    """The bytes of the record at `record_index` that precede the position."""
    decompressor: Any
    """The state of zlib, or None in an uncompressed file."""


class TFRecordReader:
    """A `ShardReader`. Without an index, sequential calls together still read the shard about once."""

    def __init__(self, version_directory: str, manifest: Manifest, shard: Shard) -> None:
        self._version_directory, self._manifest, self._shard = version_directory, manifest, shard
        self._path = f"{version_directory}/{shard.path}"
        self._checkpoints: dict[int, _Checkpoint] = {}
        """The latest checkpoint in each of `_MAX_CHECKPOINTS` equal parts of the shard."""
        self._scan_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._version_directory, self._manifest, self._shard)

    def read_columns(self, starts: Array, stops: Array) -> DecodedColumns:
        starts, stops = starts[starts < stops], stops[starts < stops]
        if not len(starts):
            records = []
        elif self._shard.index:
            records = self._read_by_index(f"{self._version_directory}/{self._shard.index.path}", starts, stops)
        else:
            with self._scan_lock:
                records = self._read_by_scanning(starts, stops)
        if len(records) != (stops - starts).sum():
            raise CorruptRecordError(f"it has fewer records than the {self._shard.records:,} that the manifest lists")
        return decode_examples(records, self._manifest.features)

    def _read_by_index(self, index_path: str, starts: Array, stops: Array) -> list[bytes]:
        entry_starts = np.stack([starts, stops], axis=1).ravel() * INDEX_DTYPE.itemsize
        entries = storage.read_ranges(index_path, entry_starts.tolist(), (entry_starts + INDEX_DTYPE.itemsize).tolist())
        offsets = [int.from_bytes(entry, "little") for entry in entries]
        if offsets != sorted(offsets) or offsets[-1] > self._shard.bytes:
            raise CorruptRecordError(f"its index, {index_path}, has an invalid offset")
        runs = storage.read_ranges(self._path, offsets[::2], offsets[1::2])
        try:
            records, remainder = unframe_records(b"".join(runs), 0)
        except CorruptRecordError:
            for start, run in zip(starts.tolist(), runs, strict=True):  # Finds the record's index in the shard.
                unframe_records(run, start)
            raise
        if remainder:
            raise CorruptRecordError(f"its records are not at the offsets in its index, {index_path}")
        return records

    def _read_by_scanning(self, starts: Array, stops: Array) -> list[bytes]:
        selected: list[bytes] = []
        min_chunk_records = int((stops - starts).sum()) // 64
        scan: _Scan | None = None
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            if scan is None or start > scan.stop_index:
                checkpoint = self._find_checkpoint(start)
                if scan is None or checkpoint.record_index > scan.stop_index:
                    scan = _Scan(self._path, self._shard, checkpoint)
            selected += scan.select_records(start, stop)
            while scan.stop_index < stop:
                self._checkpoints[scan.stop_index * _MAX_CHECKPOINTS // self._shard.records] = scan.create_checkpoint()
                # Chunks shrink toward the end of a run, because the next read repeats the last one.
                if not scan.read_chunk(max((stop - scan.stop_index) * 3 // 4, min_chunk_records), stop):
                    return selected
                selected += scan.select_records(start, stop)
        return selected

    def _find_checkpoint(self, record_index: int) -> _Checkpoint:
        """Return the last checkpoint that is not past `record_index`."""
        decompressor = zlib.decompressobj(16 + zlib.MAX_WBITS) if self._manifest.compression == "gzip" else None
        return max(
            (checkpoint for checkpoint in self._checkpoints.values() if checkpoint.record_index <= record_index),
            key=lambda checkpoint: checkpoint.file_offset,
            default=_Checkpoint(0, 0, b"", decompressor),
        )


class _Scan:
    """Reads a shard sequentially from a checkpoint, and holds the records of the latest chunk."""

    def __init__(self, path: str, shard: Shard, checkpoint: _Checkpoint) -> None:
        self._path, self._stored_record_bytes = path, -(-shard.bytes // shard.records)
        self.stop_index, self._file_offset, self._partial_record, decompressor = checkpoint
        self._decompressor = decompressor and decompressor.copy()
        self._unread, self._readahead_bytes = memoryview(b""), _MIN_CHUNK_BYTES
        self._records: list[bytes] = []
        self._unchecked_data = b""

    def create_checkpoint(self) -> _Checkpoint:
        decompressor = self._decompressor and self._decompressor.copy()
        return _Checkpoint(self.stop_index, self._file_offset, self._partial_record, decompressor)

    def read_chunk(self, record_count: int, stop_index: int) -> bool:
        """Advance by a chunk of at most about `record_count` records. Return False at the end of the file.

        `stop_index`, up to which the caller is certain to read, only determines the size of the requests.
        """
        if not self._unread:
            self._readahead_bytes *= 2
            size = (stop_index - self.stop_index) * self._stored_record_bytes + self._readahead_bytes
            stop_offset = self._file_offset + min(size, _MAX_REQUEST_BYTES)
            self._unread = memoryview(storage.read_ranges(self._path, [self._file_offset], [stop_offset])[0])
        min_bytes = len(self._partial_record)  # Doubling keeps the time linear in the size of a large record.
        stored = self._unread[: max(record_count * self._stored_record_bytes, _MIN_CHUNK_BYTES, min_bytes)]
        data, consumed_bytes = _extract_bytes(stored, self._decompressor, max(_SCAN_BYTES, min_bytes))
        self._file_offset, self._unread = self._file_offset + consumed_bytes, self._unread[consumed_bytes:]
        self._unchecked_data = self._partial_record + data
        self._records, self._partial_record = split_records(self._unchecked_data, self.stop_index)
        self.stop_index += len(self._records)
        return bool(data or consumed_bytes)

    def select_records(self, start: int, stop: int) -> list[bytes]:
        """Return the chunk's records with indices in `[start, stop)`. A chunk that is skipped needs no CRC check."""
        first_index = self.stop_index - len(self._records)
        records = self._records[max(start - first_index, 0) : stop - first_index]
        if records and self._unchecked_data:
            check_crcs(self._unchecked_data, self._records, first_index)
            self._unchecked_data = b""
        return records


def _extract_bytes(stored: memoryview, decompressor: Any, max_bytes: int) -> tuple[bytes | memoryview, int]:
    """Return up to `max_bytes` uncompressed bytes from the start of `stored`, and the number of bytes consumed."""
    stored = stored[:max_bytes]
    if decompressor is None:
        return stored, len(stored)
    if decompressor.eof:
        return b"", 0
    stored = stored[: max_bytes // 4]  # zlib copies the input that it does not consume, and a checkpoint keeps that.
    try:
        data = decompressor.decompress(stored, max_bytes)
    except zlib.error as error:
        raise CorruptRecordError(f"it cannot be decompressed ({error})") from None
    return data, len(stored) - len(decompressor.unconsumed_tail)
