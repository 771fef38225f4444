"""Parquet shards, in small row groups so that a reader can fetch a few records. `parquet_columns` has the schema."""

import bisect
import contextlib
import functools
import io
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..manifest import Manifest, Shard
from ..ragged import Array, compute_offsets, to_arrow_indices
from .base import ByteSink, DecodedColumns, RecordBatch, ShardOutput
from .parquet_columns import PaddingValues, ParquetLayout
from .reading import read_byte_ranges, read_in_chunks
from .tfrecord import CorruptRecordError

ROW_GROUP_BYTES = 1 << 18
"""The size of a row group in memory, which is about twice its stored size. A read fetches whole row groups.

A padded value counts as one byte, so that a row group never has many more records than a loader reads at a time.
"""

_PADDING_KEY = b"tokenbeam.padding"
_MAGIC = b"PAR1"
_TRAILER_BYTES = 8
"""The size of the footer, and the magic number."""
_WRITE_BYTES = 2 << 20
_MAX_CACHED_FOOTERS = 64
"""A parsed footer takes a few MB."""


def write_shard(batches: Iterable[RecordBatch], output: ShardOutput) -> None:
    import pyarrow.parquet as pq

    batches = iter(batches)
    first = next(batches, RecordBatch({}, output.default_features))
    layout = ParquetLayout(first.features)
    padding_values = layout.get_padding_values(first.columns, output.pad_id)
    # Delta encoding halves the size of token ids and shrinks a mask to almost nothing, so no compression is needed.
    encodings = {
        f"{name}.list.element" if kind.is_list else name: "DELTA_BINARY_PACKED"
        for name, kind in layout.column_types.items()
        if kind.dtype.startswith("int")
    }
    padded_size = sum(math.prod(feature.shape or []) for feature in first.features.values())
    # The writer makes many small writes, and each one that reaches Python waits for the GIL.
    stream = pa.BufferedOutputStream(pa.PythonFile(_SinkFile(output.data), "w"), _WRITE_BYTES)
    with (
        stream,
        pq.ParquetWriter(
            stream,
            layout.schema.with_metadata({_PADDING_KEY: json.dumps(padding_values, sort_keys=True)}),
            compression="none",
            use_dictionary=False,
            column_encoding=encodings,
            write_statistics=False,
            write_page_checksum=True,
            write_batch_size=ROW_GROUP_BYTES,
        ) as writer,
    ):
        for batch in itertools.chain([first] if first.columns else [], batches):
            if batch.record_count:
                table = layout.encode(batch.columns, padding_values)
                group_count = max(round(max(table.nbytes, len(table) * padded_size) / ROW_GROUP_BYTES), 1)
                writer.write_table(table, row_group_size=math.ceil(len(table) / group_count))


class _SinkFile(io.RawIOBase):
    """A file object that writes to `sink`."""

    def __init__(self, sink: ByteSink) -> None:
        self._sink = sink

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._sink.write(data)
        return len(data)


class _Footer(NamedTuple):
    metadata: Any
    schema: pa.Schema
    padding_values: PaddingValues
    record_offsets: Array
    byte_offsets: Array
    """Row group i has the records and the bytes from offset i to offset i + 1."""


@dataclass(frozen=True)
class ParquetReader:
    """A `ShardReader`."""

    version_directory: str
    manifest: Manifest
    shard: Shard

    def read_columns(self, starts: Array, stops: Array) -> DecodedColumns:
        is_nonempty = stops > starts
        if not is_nonempty.any():
            return self._layout.decode(self._layout.schema.empty_table(), {})
        starts, stops, footer = starts[is_nonempty], stops[is_nonempty], self.read_footer()
        if stops[-1] > footer.record_offsets[-1]:
            raise CorruptRecordError(f"it has fewer records than the {self.shard.records:,} that the manifest lists")
        records = np.concatenate([np.arange(start, stop) for start, stop in zip(starts, stops, strict=True)])
        record_groups = np.searchsorted(footer.record_offsets, records, "right") - 1
        groups, group_indices = np.unique(record_groups, return_inverse=True)
        table = self._read_row_groups(footer, groups)
        table_offsets = compute_offsets(np.diff(footer.record_offsets)[groups])
        rows = records - footer.record_offsets[record_groups] + table_offsets[group_indices]
        is_contiguous = rows[-1] - rows[0] + 1 == len(rows)
        table = table.slice(rows[0], len(rows)) if is_contiguous else table.take(to_arrow_indices(rows))
        return self._layout.decode(table, footer.padding_values)

    def read_footer(self) -> _Footer:
        return _read_footer(self._path, self.shard.bytes, self.shard.checksum)

    @property
    def _path(self) -> str:
        return f"{self.version_directory}/{self.shard.path}"

    @cached_property
    def _layout(self) -> ParquetLayout:
        return ParquetLayout(self.manifest.features)

    def _read_row_groups(self, footer: _Footer, groups: Array) -> pa.Table:
        """Return the ascending row `groups`. Consecutive ones are fetched in one request."""
        import pyarrow.parquet as pq

        if not footer.schema.equals(self._layout.schema):
            raise CorruptRecordError("its columns do not match the manifest's features")
        gaps = np.flatnonzero(np.diff(groups) > 1)
        starts = footer.byte_offsets[groups[np.append(0, gaps + 1)]]
        stops = footer.byte_offsets[groups[np.append(gaps, -1)] + 1]
        source = _FetchedRanges(self.shard.bytes, starts.tolist(), read_byte_ranges(self._path, starts, stops))
        with _translate_errors():
            file = pq.ParquetFile(source, metadata=footer.metadata, pre_buffer=False, page_checksum_verification=True)
            table = file.read_row_groups(groups.tolist(), use_threads=False)
        if len(table) != np.diff(footer.record_offsets)[groups].sum():
            raise CorruptRecordError("a row group has fewer records than its footer lists")
        return table


def scan_shard(version_directory: str, manifest: Manifest, shard: Shard) -> Iterator[DecodedColumns]:
    reader = ParquetReader(version_directory, manifest, shard)
    return read_in_chunks(reader, int(reader.read_footer().record_offsets[-1]), shard.bytes)


@functools.lru_cache(maxsize=_MAX_CACHED_FOOTERS)
def _read_footer(path: str, size: int, checksum: str) -> _Footer:
    """Return the footer of the file at `path`. `checksum` only distinguishes the entries of the cache."""
    import pyarrow.parquet as pq

    [trailer] = read_byte_ranges(path, np.array([size - _TRAILER_BYTES]), np.array([size]))
    footer_start = size - _TRAILER_BYTES - int.from_bytes(trailer[:4], "little")
    if trailer[4:] != _MAGIC or footer_start < len(_MAGIC):
        raise CorruptRecordError("it does not end with a Parquet footer")
    [footer] = read_byte_ranges(path, np.array([footer_start]), np.array([size]))
    with _translate_errors():
        metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer))
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        byte_offsets = np.array([*(group.column(0).data_page_offset for group in groups), footer_start], np.int64)
        if (np.diff(byte_offsets, prepend=0) <= 0).any():
            raise CorruptRecordError("its row groups are out of order")
        record_offsets = compute_offsets(np.array([group.num_rows for group in groups], np.int64))
        padding_values = json.loads(metadata.metadata[_PADDING_KEY])
        return _Footer(metadata, metadata.schema.to_arrow_schema(), padding_values, record_offsets, byte_offsets)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert the errors of parsing bytes that are already in memory. pyarrow raises OSError for most."""
    try:
        yield
    except (OSError, pa.ArrowException, ValueError, LookupError, TypeError) as error:
        raise CorruptRecordError(f"it is not valid Parquet ({str(error).strip().partition('\n')[0]})") from None


class _FetchedRanges(io.RawIOBase):
    """A file of `size` bytes of which only `parts`, at the ascending offsets `starts`, can be read."""

    def __init__(self, size: int, starts: list[int], parts: list[bytes]) -> None:
        self._size, self._starts, self._parts, self._position = size, starts, parts, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        index = bisect.bisect_right(self._starts, self._position) - 1
        offset = self._position - self._starts[index]
        data = self._parts[index][offset : offset + size] if index >= 0 else b""
        self._position += len(data)
        return data
