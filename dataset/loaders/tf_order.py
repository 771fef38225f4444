"""The global order as a `tf.data` graph without Python operations.

Each stream is read sequentially, because TensorFlow's Cloud Storage client fetches at least 64 MB of a file that it
opens. A host that has only some of a stream's rows discards the other records before they are parsed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from . import tf_storage
from .order import IntegerOps
from .schedule import Schedule
from .tf_storage import without_autograph

_SPAN_WINDOWS = 4096
"""A span is this many consecutive windows of an epoch, whose sizes are computed together. It bounds their memory."""


def read_batches(
    schedule: Schedule, spec: Mapping[str, Any], padding_record: bytes, batch_size: int, step_bounds: tf.data.Dataset
) -> tf.data.Dataset:
    """Returns a host's rows of the global steps in `step_bounds`, a (start, stop) pair, as vectors of `batch_size`.

    The arithmetic is in top-level maps. Every iterator optimizes a nested function again for each one that encloses it.
    """
    order, steps_per_epoch = schedule.order, schedule.steps_per_epoch
    streams = order.find_streams(schedule.rows)
    stream_width = max(map(order.count_rows, streams))
    row_streams = np.array([order.find_streams(range(row, row + 1))[0] for row in schedule.rows])
    stream_rows = np.array(schedule.rows) - order.get_first_row(row_streams)

    span_steps = _SPAN_WINDOWS * order.window_steps
    spans_per_epoch, reader_count = -(-steps_per_epoch // span_steps), len(streams) * order.partition_count

    def enumerate_streams(start_step: tf.Tensor, stop_step: tf.Tensor) -> tf.data.Dataset:
        """Returns the index `span * len(streams) + i` of this host's stream i in each span, with `start_step`."""
        start, stop = (
            (step // steps_per_epoch * spans_per_epoch + step % steps_per_epoch // span_steps) * len(streams)
            for step in (start_step, stop_step)
        )
        return tf.data.Dataset.from_tensors(start_step).repeat(stop - start).enumerate(start)

    def locate_stream(index: tf.Tensor, start_step: tf.Tensor) -> tuple[Any, ...]:
        """Returns the arguments of `read_partition` for each partition. A key is (epoch, stream, first step)."""
        span, stream = index // len(streams), streams.start + index % len(streams)
        epoch, span_start = span // spans_per_epoch, span % spans_per_epoch * span_steps
        first_step = tf.maximum(start_step - epoch * steps_per_epoch, span_start)
        stop_step = tf.minimum(span_start + span_steps, steps_per_epoch) + order.window_steps
        first_window = first_step // order.window_steps
        steps = tf.range(first_window * order.window_steps, stop_step, order.window_steps)
        bounds = order.locate_records(epoch, stream, steps, _INTEGER_OPS)
        counts = tf.reduce_sum(bounds, axis=2)
        # The last partition supplies the padding rows too.
        slot_counts = tf.minimum(steps, order.step_count) * order.count_rows(stream)
        counts = tf.concat([counts[:-1], [slot_counts - tf.reduce_sum(counts[:-1], axis=0)]], axis=0)
        keys = tf.tile([[epoch, stream, first_step]], [order.partition_count, 1])
        return keys, bounds[:, 0], bounds[:, -1], counts[:, 1:] - counts[:, :-1]

    def read_partition(key: tf.Tensor, starts: tf.Tensor, stops: tf.Tensor, sizes: tf.Tensor) -> tf.data.Dataset:
        """Returns the records of one stream and partition in each window, with the window's offset and `key`."""
        padding = tf.data.Dataset.from_tensors([padding_record]).repeat()
        windows = tf_storage.split_blocks(
            tf_storage.read_blocks(schedule, spec, starts, stops).concatenate(padding), sizes
        )
        keys = tf.data.Dataset.from_tensors(key).repeat(tf.size(sizes, tf.int64)).enumerate()
        return tf.data.Dataset.zip(keys, windows)

    def read_span(*arguments: tf.Tensor) -> tf.data.Dataset:
        flat_arguments = tuple(tf.reshape(values, [reader_count, -1]) for values in arguments)
        return tf.data.Dataset.from_tensor_slices(flat_arguments).interleave(
            without_autograph(read_partition), reader_count, num_parallel_calls=len(streams), deterministic=True
        )

    def arrange_window(key: tuple[tf.Tensor, tf.Tensor], records: Any) -> tf.Tensor:
        """Returns one stream's `records` as a matrix of the steps that are yielded by `stream_width` rows."""
        window_offset, key_fields = key if order.partition_count == 1 else (values[0] for values in key)
        epoch, stream, first_step = tf.unstack(key_fields, 3)
        window = first_step // order.window_steps + window_offset
        window_start, row_count = window * order.window_steps, order.count_rows(stream)
        steps = slice(tf.maximum(first_step - window_start, 0), steps_per_epoch - window_start)
        if order.seed is None:
            return tf.reshape(records, [-1, stream_width])[steps]
        sources = tf.math.invert_permutation(order.assign_slots(epoch, stream, window, _INTEGER_OPS))
        if order.partition_count > 1:
            record_count = order.count_records(stream, _INTEGER_OPS) - window_start * row_count
            bounds = tf.minimum(records.row_splits, record_count)  # Without the padding rows.
            permutation = order.interleave_partitions(epoch, stream, window, bounds[1:] - bounds[:-1], _INTEGER_OPS)
            sources = tf.gather(tf.concat([permutation, tf.range(tf.size(permutation), tf.size(sources))], 0), sources)
            records = records.values
        # Streams can differ by one row. The narrower ones repeat their last, so that the matrices can be stacked.
        columns = tf.minimum(tf.range(stream_width, dtype=tf.int64), row_count - 1)
        return tf.gather(records, tf.gather(tf.reshape(sources, [-1, row_count])[steps], columns, axis=1))

    def select_rows(window: tf.Tensor) -> tf.Tensor:
        """Takes records of shape (streams, steps, `stream_width`), and returns this host's batches."""
        if len(schedule.rows) < stream_width or len(streams) > 1:
            step_count = tf.shape(window, tf.int64)[1]
            row_starts = (row_streams - streams.start) * stream_width * step_count + stream_rows
            window = tf.gather(tf.reshape(window, [-1]), tf.range(step_count)[:, None] * stream_width + row_starts)
        return tf.reshape(window, [-1, batch_size])

    windows = (
        step_bounds.flat_map(without_autograph(enumerate_streams))
        .map(without_autograph(locate_stream))
        .batch(len(streams))
        .flat_map(without_autograph(read_span))
    )
    if order.partition_count > 1:
        windows = windows.ragged_batch(order.partition_count)
    return (
        windows.map(without_autograph(arrange_window), num_parallel_calls=len(streams), deterministic=True)
        .batch(len(streams))
        .map(without_autograph(select_rows))
        .unbatch()
    )


def _convert_to_int64(values: Any) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.int64)


def _argsort(keys: tf.Tensor) -> tf.Tensor:
    flat_keys = tf.reshape(keys, [-1])
    return tf.math.top_k(-flat_keys, tf.size(flat_keys)).indices


_INTEGER_OPS = IntegerOps(
    convert=_convert_to_int64,
    arange=lambda stop: tf.range(_convert_to_int64(stop)),
    clip=lambda values, minimum, maximum: tf.minimum(tf.maximum(_convert_to_int64(values), minimum), maximum),
    right_shift=lambda values, bit_count: tf.bitwise.right_shift(values, _convert_to_int64(bit_count)),
    sum=lambda values: tf.reduce_sum(values, axis=-1),
    cumsum=tf.cumsum,
    repeat=tf.repeat,
    argsort=_argsort,
)
