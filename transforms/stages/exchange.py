"""Moves rows between workers in blocks of at most a few MB, in one pass or in two."""

import secrets
from collections.abc import Iterator

import numpy as np
import xxhash

from ...dataset import storage
from ...dataset.ragged import Array, Ragged, find_run_starts
from ..columns import Columns, serialize_batch, slice_by_size, view_bytes
from .elements import BlockReference, Partition, RoutedRows, ShuffleBlock

MAX_BLOCK_BYTES = 4 << 20
_MAX_INLINE_BYTES = 32 << 10
"""Fewer bytes than this cost less to send than to write to a file and to map."""
_REPARTITION_BYTES = 32 << 20
_DESTINATION = "$destination"


def partition_rows(routed: RoutedRows, shuffle_directory: str | None) -> Iterator[ShuffleBlock]:
    """Serialize `routed` into blocks by destination. With `shuffle_directory`, yield references to a file there.

    References spare the local runner from holding all rows in memory, and Flink from copying them through its JVM.
    """
    rows, destinations = routed
    if not len(destinations):
        return
    is_small = destinations.min() >= 0 and destinations.max() < 1 << 16
    sort_keys = destinations.astype(np.uint16) if is_small else destinations  # For a radix sort.
    order = np.argsort(sort_keys, kind="stable")
    rows, destinations = rows.take(order), destinations[order]
    batch, sizes, starts = rows.to_arrow(), _compute_row_bytes(rows), find_run_starts(destinations).tolist()
    buffers = (
        (int(destinations[start]), serialize_batch(batch[start:stop][part]))
        for start, stop in zip(starts, [*starts[1:], len(destinations)], strict=True)
        for part in slice_by_size(sizes[start:stop], MAX_BLOCK_BYTES)
    )
    if shuffle_directory is None or sizes.sum() <= _MAX_INLINE_BYTES:
        yield from (ShuffleBlock(destination, buffer.to_pybytes()) for destination, buffer in buffers)
        return
    path = f"{shuffle_directory}/{secrets.token_hex(6)}"
    with storage.create(path) as file:
        blocks = [
            ShuffleBlock(destination, BlockReference(path, file.tell(), file.write(buffer)))
            for destination, buffer in buffers
        ]
    yield from blocks


def route_to_buckets(routed: RoutedRows, bucket_count: int) -> RoutedRows:
    """Route rows for the first of two passes. With one pass, every chunk group would send a tiny block to every shard.

    A bucket holds several destinations, and a salt spreads each bucket over `bucket_count` keys.
    """
    rows, destinations = routed
    salt = xxhash.xxh3_64_intdigest(destinations.tobytes()) % bucket_count  # Not random: a retry must choose the same.
    return RoutedRows(rows.add(**{_DESTINATION: destinations}), destinations % bucket_count * bucket_count + salt)


def route_from_bucket(partition: Partition) -> Iterator[RoutedRows]:
    """Route the rows of one bucket to their final destinations."""
    pending, pending_bytes = [], 0
    for batch in partition.read_batches():
        pending.append(batch)
        pending_bytes += batch.nbytes
        if pending_bytes >= _REPARTITION_BYTES:
            yield _extract_destinations(Columns.from_arrow(pending))
            pending, pending_bytes = [], 0
    if pending:
        yield _extract_destinations(Columns.from_arrow(pending))


def _extract_destinations(rows: Columns) -> RoutedRows:
    return RoutedRows(rows.drop(_DESTINATION), rows[_DESTINATION])


def _compute_row_bytes(rows: Columns) -> Array:
    sizes = np.full(len(rows), 8 * len(rows.columns))
    for column in rows.columns.values():
        if not isinstance(column, np.ndarray):
            items = column if isinstance(column, Ragged) else view_bytes(column)
            sizes += items.lengths * items.values.itemsize
    return sizes
