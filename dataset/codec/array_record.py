"""ArrayRecord shards: one serialized `tf.train.Example` in each uncompressed Riegeli chunk, which Grain requires.

The library's writer takes one record for each call and only a local path, so this module writes the same bytes in
batches. The library's reader cannot read from S3, so records are read by byte range, through an index file.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..manifest import Manifest, Shard
from ..ragged import Array, Ragged, join_bytes
from . import riegeli
from .base import DecodedColumns, RecordBatch, ShardOutput
from .example_decoder import decode_examples
from .example_encoder import encode_examples, encode_integers
from .reading import read_byte_ranges, read_in_chunks
from .tfrecord import FOOTER_BYTES, CorruptRecordError, compute_masked_crcs, frame_records
from .tfrecord_writer import compute_framed_offsets
from .wire_format import encode_varint

INDEX_DTYPE = np.dtype([("offset", "<i8"), ("size", "<u4"), ("crc", "<u4")])
"""For each record: its logical position, its size, and the masked CRC that TFRecord would store."""

_WRITER_OPTIONS = b"group_size:1,transpose:false,pad_to_block_boundary:false,uncompressed,max_parallelism:1"
"""The footer states them, and Grain checks the group size there."""
_POSTSCRIPT_MAGIC = 0x71930E704FDAE05E
_VARINT_FIELD_1, _VARINT_FIELD_2, _VARINT_FIELD_3 = b"\x08\x10\x18"
_FOOTER_BYTES_PER_RECORD = 11


def write_shard(batches: Iterable[RecordBatch], output: ShardOutput) -> None:
    writer = riegeli.ChunkWriter(output.data)
    footer_sizes, footer_entries = bytearray(), bytearray()
    for batch in batches:
        records = Ragged.from_binary(encode_examples(batch.columns))
        bounds = writer.write_chunks(riegeli.RECORDS_CHUNK, _encode_chunk_data(records), 1, records.lengths)
        index = np.empty(len(records), INDEX_DTYPE)
        index["offset"], index["size"] = bounds[1:] - records.lengths, records.lengths
        index["crc"] = _compute_record_crcs(records)
        output.index_data.write(index.tobytes())
        # An `ArrayRecordFooter` message for each chunk: its position, its decoded size and its record count.
        positions = riegeli.to_file_positions(bounds[:-1])
        entries = _encode_varints(_VARINT_FIELD_1, positions, _VARINT_FIELD_2, records.lengths, _VARINT_FIELD_3, 1)
        footer_sizes += entries.lengths.astype(np.uint8).data
        footer_entries += entries.values.data
    _write_footer(writer, bytes(footer_sizes), footer_entries)


def measure_records(batches: Iterable[RecordBatch]) -> int:
    """Return about how many bytes `batches` add to a shard. A file's own 128 kB would distort an extrapolation."""
    chunks = (_encode_chunk_data(Ragged.from_binary(encode_examples(batch.columns))) for batch in batches)
    return sum(
        len(data.values) + len(data) * (riegeli.CHUNK_HEADER_BYTES + _FOOTER_BYTES_PER_RECORD) for data in chunks
    )


@dataclass(frozen=True)
class ArrayRecordReader:
    """A `ShardReader`."""

    version_directory: str
    manifest: Manifest
    shard: Shard

    def read_columns(self, starts: Array, stops: Array) -> DecodedColumns:
        runs = self._read_index(starts[starts < stops], stops[starts < stops])
        bounds = [(run["offset"][0], run["offset"][-1] + run["size"][-1]) for run in runs]
        file_bounds = riegeli.to_file_positions(np.array(bounds, np.int64).reshape(-1, 2))
        if (np.diff(file_bounds.ravel(), prepend=0, append=self.shard.bytes) < 0).any():
            raise CorruptRecordError("its index has an invalid offset")
        parts = read_byte_ranges(f"{self.version_directory}/{self.shard.path}", *file_bounds.T)
        records: list[bytes] = []
        for run, start, stored in zip(runs, file_bounds[:, 0].tolist(), parts, strict=True):
            data, offsets = riegeli.remove_block_headers(stored, start), run["offset"] - run["offset"][0]
            records += [data[at : at + size] for at, size in zip(offsets.tolist(), run["size"].tolist(), strict=True)]
        if runs and (compute_masked_crcs(records) != np.concatenate([run["crc"] for run in runs])).any():
            raise CorruptRecordError("a record fails the CRC in its index")
        return decode_examples(records, self.manifest.features)

    def _read_index(self, starts: Array, stops: Array) -> list[Array]:
        if self.shard.index is None:
            raise CorruptRecordError("the manifest lists no index for it")
        bounds = (indices.astype(np.int64) * INDEX_DTYPE.itemsize for indices in (starts, stops))
        parts = read_byte_ranges(f"{self.version_directory}/{self.shard.index.path}", *bounds)
        return [np.frombuffer(part, INDEX_DTYPE) for part in parts]


def scan_shard(version_directory: str, manifest: Manifest, shard: Shard) -> Iterator[DecodedColumns]:
    record_count = shard.index.bytes // INDEX_DTYPE.itemsize if shard.index else shard.records
    return read_in_chunks(ArrayRecordReader(version_directory, manifest, shard), record_count, shard.bytes)


def _compute_record_crcs(records: Ragged) -> Array:
    """Take the CRCs from TFRecord's framing, whose kernel is faster than a call for each record."""
    framed = Ragged(np.frombuffer(frame_records(records.to_binary()), np.uint8), compute_framed_offsets(records))
    return framed.cut_to(FOOTER_BYTES, keep_end=True).values.view("<u4")


def _encode_varints(*columns: Array | int) -> Ragged:
    """Return, for each row, the varints of its values in `columns`. An integer is broadcast to every row."""
    return encode_integers(Ragged.from_matrix(np.column_stack(np.broadcast_arrays(*columns))))


def _encode_chunk_data(records: Ragged) -> Ragged:
    """Prefix each of `records` with the compression type, the size of its size's varint, and that varint."""
    prefixes = _encode_varints(0, _encode_varints(records.lengths).lengths, records.lengths)
    return Ragged.from_binary(join_bytes([prefixes.to_binary(), records.to_binary()]))


def _write_footer(writer: riegeli.ChunkWriter, entry_sizes: bytes, entries: bytearray) -> None:
    """Write the chunk that lists all others, and a last block that has three copies of that chunk's position."""

    def write_records(sizes: bytes, *values: bytes | bytearray) -> int:
        """Each of `sizes` is below 128, so it is its own varint."""
        data = b"".join([b"\0", encode_varint(len(sizes)), sizes, *values])
        return writer.write_chunk(riegeli.RECORDS_CHUNK, data, len(sizes), sum(map(len, values)))

    count = encode_varint(len(entry_sizes))
    # A `RiegeliFooterMetadata` message: the version, the counts of chunks and of records, and the options.
    fields = b"\x08\x01\x10%b\x18%b\x22%c%b" % (count, count, len(_WRITER_OPTIONS), _WRITER_OPTIONS)
    metadata = b"\x0a%c%b" % (len(fields), fields)
    footer_position = write_records(bytes([len(metadata)]) + entry_sizes, metadata, entries)
    writer.pad_to_block_boundary()
    file_positions = riegeli.to_file_positions(np.array([footer_position]))
    postscript = _encode_varints(_VARINT_FIELD_1, file_positions, _VARINT_FIELD_2, _POSTSCRIPT_MAGIC).values.tobytes()
    write_records(bytes([len(postscript)] * 3), postscript * 3)
    writer.pad_to_block_boundary()
