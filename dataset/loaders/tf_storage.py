"""Reads ranges of TFRecord shards as a `tf.data.Dataset` of blocks of serialized records. Errors name the shard."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..codec.shard_formats import get_shard_format
from ..codec.tfrecord import INDEX_DTYPE
from ..features import Role
from ..ragged import compute_offsets
from . import records
from .options import LoaderOptions
from .schedule import Schedule

# No function in the graph branches on a tensor. AutoGraph would only add a second and lengthen tracebacks.
without_autograph = tf.autograph.experimental.do_not_convert

_BLOCK_BYTES = 128 << 10
"""Passing records between threads, or through the error checks, one at a time costs more than reading them."""
_BUFFER_BYTES = 64 << 10
"""The readahead of an open shard."""


def read_blocks(schedule: Schedule, spec: Mapping[str, Any], starts: tf.Tensor, stops: tf.Tensor) -> tf.data.Dataset:
    """Returns the records of `schedule.split` in the ranges `[starts[i], stops[i])`, in vectors. `spec` parses them."""
    options, shards = schedule.options, schedule.split.shards
    directory = options.version_directory
    record_counts = np.array([shard.records for shard in shards], np.int64)
    shard_starts = compute_offsets(record_counts)[:-1]
    # Matrices of the ranges by the shards, with the bounds of each intersection within its shard.
    local_starts, local_stops = (
        tf.minimum(tf.maximum(bounds[:, None] - shard_starts, 0), record_counts) for bounds in (starts, stops)
    )
    cells = tf.where(local_starts < local_stops)
    paths = [f"{directory}/{shard.path}" for shard in shards]
    index_paths = [f"{directory}/{shard.index.path}" if shard.index else "" for shard in shards]
    shard_ranges = (
        *(tf.gather(values, cells[:, 1]) for values in (paths, index_paths)),
        *(tf.gather_nd(values, cells) for values in (local_starts, local_stops - local_starts)),
    )

    def read_range(*shard_range: tf.Tensor) -> tf.data.Dataset:
        return _read_shard_range(options, spec, *shard_range)

    return tf.data.Dataset.from_tensor_slices(shard_ranges).flat_map(without_autograph(read_range))


def split_blocks(blocks: tf.data.Dataset, sizes: tf.Tensor) -> tf.data.Dataset:
    """Returns the records of `blocks` in vectors of `sizes`, which may be 0. `Dataset.rebatch` adds a costly map."""
    spec = blocks.element_spec
    variant = tf.raw_ops.RebatchDatasetV2(
        input_dataset=tf.data.experimental.to_variant(blocks),
        batch_sizes=sizes,
        drop_remainder=False,
        output_types=[spec.dtype],
        output_shapes=[[None]],
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([None], spec.dtype))


def _read_shard_range(
    options: LoaderOptions,
    spec: Mapping[str, Any],
    path: tf.Tensor,
    index_path: tf.Tensor,
    start: tf.Tensor,
    record_count: tf.Tensor,
) -> tf.data.Dataset:
    """Returns `record_count` records of the shard at `path`, from index `start`. `index_path` is empty without one.

    Each range instantiates every function in its dataset, which takes milliseconds, so there are as few as possible.
    """
    block_size = max(1, _BLOCK_BYTES // options.record_bytes)

    def parse_record(record: tf.Tensor) -> tf.Tensor:
        """Returns a block of one string. It depends on the parser's output, or else the parser would be pruned."""
        return tf.as_string(tf.io.parse_example(record[None], spec)[options.layout.names[Role.IS_REAL_EXAMPLE]])

    def check_block(block_index: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
        expected_size = tf.where(
            block_index < 0, -block_index, tf.minimum(record_count - block_index * block_size, block_size)
        )
        problem = "is corrupt or unreadable: it has fewer valid records than the manifest lists"
        message = path + records.format_shard_error("", problem)
        assertion = tf.raw_ops.Assert(condition=tf.size(block, tf.int64) == expected_size, data=[message])
        with tf.control_dependencies([assertion]):
            return tf.identity(block)

    is_seekable = (index_path != "") & (start > 0)
    byte_offset = _read_index_entry(index_path, start, is_seekable)
    # The parser gets batches from several shards, so it cannot name one. Block -1 parses the first record instead.
    first_record = _open_shard(options, path, byte_offset, buffer_bytes=0).take(1).map(without_autograph(parse_record))
    shard = _open_shard(options, path, byte_offset, _BUFFER_BYTES).skip(tf.where(is_seekable, 0 * start, start))
    blocks = _take_blocks(shard.take(record_count).batch(block_size), -(-record_count // block_size))
    return _take_blocks(first_record, 1).concatenate(blocks).enumerate(-1).map(without_autograph(check_block)).skip(1)


def _open_shard(options: LoaderOptions, path: tf.Tensor, byte_offset: tf.Tensor, buffer_bytes: int) -> tf.data.Dataset:
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path,
        compression_type=get_shard_format(options.manifest).tf_compression_type,
        buffer_size=buffer_bytes,
        byte_offsets=byte_offset,
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def _read_index_entry(index_path: tf.Tensor, record_index: tf.Tensor, is_seekable: tf.Tensor) -> tf.Tensor:
    """Returns the byte offset of a record, or 0 without reading if not `is_seekable`."""
    entry_bytes = INDEX_DTYPE.itemsize
    variant = tf.raw_ops.FixedLengthRecordDataset(
        filenames=index_path[None][: tf.cast(is_seekable, tf.int32)],
        header_bytes=record_index * entry_bytes,
        record_bytes=entry_bytes,
        footer_bytes=0,
        buffer_size=_BUFFER_BYTES,
    )
    entries = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
    entry = entries.concatenate(tf.data.Dataset.from_tensors(bytes(entry_bytes))).take(1).get_single_element()
    return tf.io.decode_raw(entry, tf.int64)[0]


def _take_blocks(blocks: tf.data.Dataset, count: Any) -> tf.data.Dataset:
    """Returns the first `count` of `blocks`, and ends with an empty block if they end or fail before that.

    TensorFlow's own errors omit the path, and a graph cannot catch them. They are logged, and end the file.
    """
    empty_block = tf.data.Dataset.from_tensors(tf.constant([], tf.string))
    return blocks.ignore_errors(log_warning=True).concatenate(empty_block).take(count)
