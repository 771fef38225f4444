"""Megatron's indexed dataset: a `.bin` file of token ids, and an `.idx` file that delimits the documents in it.

After its header, the index has each sequence's length (int32), each sequence's byte offset (int64), and the sequence
indices at which documents start and end (int64). Each document is one sequence here.
"""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..manifest import Manifest, Shard
from ..ragged import Array, Ragged, compute_offsets
from .base import DecodedColumns, RecordBatch, ShardOutput
from .reading import read_byte_ranges, read_in_chunks
from .tfrecord import CorruptRecordError

_HEADER = struct.Struct("<9sQBQQ")
_DTYPE_CODES = {np.dtype("<u2"): 8, np.dtype("<i4"): 4}
_UINT16_VOCAB_LIMIT = 65_500
"""Megatron's own preprocessing uses int32 from this vocabulary size."""
_INDEX_BATCH_SIZE = 1 << 18


def write_shard(batches: Iterable[RecordBatch], output: ShardOutput) -> None:
    dtype, document_count = _get_token_dtype(output.vocab_size), 0
    # The header needs the document count, so the lengths are kept until the end.
    with tempfile.SpooledTemporaryFile(4 * _INDEX_BATCH_SIZE) as lengths_file:
        for batch in batches:
            [documents] = batch.columns.values()
            assert isinstance(documents, Ragged)
            tokens = np.ascontiguousarray(documents.values)
            output.data.write((tokens if tokens.itemsize == dtype.itemsize else tokens.astype(dtype)).data)
            lengths_file.write(documents.lengths.astype("<i4").tobytes())
            document_count += len(documents)

        def read_lengths() -> Iterator[bytes]:
            lengths_file.seek(0)
            return iter(lambda: lengths_file.read(4 * _INDEX_BATCH_SIZE), b"")

        output.index_data.write(_encode_header(dtype, document_count))
        for lengths in read_lengths():
            output.index_data.write(lengths)
        position = 0
        for lengths in read_lengths():
            offsets = position + compute_offsets(np.frombuffer(lengths, "<i4").astype(np.int64)) * dtype.itemsize
            output.index_data.write(offsets[:-1].astype("<i8").tobytes())
            position = int(offsets[-1])
    for start in range(0, document_count + 1, _INDEX_BATCH_SIZE):
        stop = min(start + _INDEX_BATCH_SIZE, document_count + 1)
        output.index_data.write(np.arange(start, stop, dtype="<i8").tobytes())


@dataclass(frozen=True)
class MegatronReader:
    """A `ShardReader`, for which each document is a record."""

    version_directory: str
    manifest: Manifest
    shard: Shard

    def read_columns(self, starts: Array, stops: Array) -> DecodedColumns:
        dtype, is_nonempty = _get_token_dtype(self.manifest.tokenizer.vocab_size), stops > starts
        starts, stops = starts[is_nonempty].astype(np.int64), stops[is_nonempty].astype(np.int64)
        if self._read_index(np.array([0]), np.array([_HEADER.size])) != _encode_header(dtype, self.shard.records):
            raise CorruptRecordError("the header of its index does not match the manifest")
        offsets_start = _HEADER.size + 4 * self.shard.records
        lengths = np.frombuffer(self._read_index(_HEADER.size + 4 * starts, _HEADER.size + 4 * stops), "<i4")
        offsets = np.frombuffer(self._read_index(offsets_start + 8 * starts, offsets_start + 8 * stops), "<i8")
        ends, run_bounds = offsets + lengths.astype(np.int64) * dtype.itemsize, compute_offsets(stops - starts)
        is_in_file = (offsets >= 0) & (offsets <= ends) & (ends <= self.shard.bytes)
        gaps = offsets[1:] - ends[:-1]
        if not is_in_file.all() or (gaps < 0).any() or np.delete(gaps, run_bounds[1:-1] - 1).any():
            raise CorruptRecordError("the offsets in its index do not match the lengths")
        path = f"{self.version_directory}/{self.shard.path}"
        data = b"".join(read_byte_ranges(path, offsets[run_bounds[:-1]], ends[run_bounds[1:] - 1]))
        documents = Ragged.from_lengths(np.frombuffer(data, dtype), lengths.astype(np.int64))
        return dict.fromkeys(self.manifest.features, documents)

    def _read_index(self, starts: Array, stops: Array) -> bytes:
        if self.shard.index is None:
            raise CorruptRecordError("the manifest lists no index for it")
        return b"".join(read_byte_ranges(f"{self.version_directory}/{self.shard.index.path}", starts, stops))


def scan_shard(version_directory: str, manifest: Manifest, shard: Shard) -> Iterator[DecodedColumns]:
    return read_in_chunks(MegatronReader(version_directory, manifest, shard), shard.records, shard.bytes)


def _get_token_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size < _UINT16_VOCAB_LIMIT else "<i4")


def _encode_header(dtype: np.dtype, document_count: int) -> bytes:
    return _HEADER.pack(b"MMIDIDX\0\0", 1, _DTYPE_CODES[dtype], document_count, document_count + 1)
