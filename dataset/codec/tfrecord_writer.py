"""Writes a TFRecord shard, and the index of an uncompressed one."""

import zlib
from collections.abc import Iterable

import numpy as np

from ..ragged import Array, Ragged
from .base import RecordBatch, ShardOutput
from .example_encoder import encode_examples
from .tfrecord import FOOTER_BYTES, HEADER_BYTES, INDEX_DTYPE, frame_records


def compute_framed_offsets(records: Ragged) -> Array:
    """Return the offset of each of `records` in the result of `frame_records`, and then its size."""
    offsets: Array = records.offsets + (HEADER_BYTES + FOOTER_BYTES) * np.arange(len(records) + 1)
    return offsets


def write_shard(batches: Iterable[RecordBatch], output: ShardOutput) -> None:
    shard_size = 0
    output.index_data.write(bytes(INDEX_DTYPE.itemsize))
    for batch in batches:
        records = encode_examples(batch.columns)
        framed = frame_records(records)
        record_ends = shard_size + compute_framed_offsets(Ragged.from_binary(records))[1:]
        output.data.write(framed)
        output.index_data.write(record_ends.astype(INDEX_DTYPE).tobytes())
        shard_size += len(framed)


def write_gzip_shard(batches: Iterable[RecordBatch], output: ShardOutput) -> None:
    # Level 1 already shrinks records to a fifth, and higher levels take several times as long.
    compressor = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    for batch in batches:
        output.data.write(compressor.compress(frame_records(encode_examples(batch.columns))))
    output.data.write(compressor.flush())
