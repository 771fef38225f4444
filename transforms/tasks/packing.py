"""Algorithms that pack sequences into records of a fixed length."""

import numpy as np

from ...dataset.kernels import Input, Output, kernel
from ...dataset.ragged import Array, compute_local_indices, compute_offsets


def pack_best_fit(lengths: Array, capacity: int) -> Array:
    """Return the record index of each of `lengths`, by best-fit decreasing into records of `capacity` tokens.

    Of several records with the same free space, the one that has had it longest is filled first.
    """
    lengths = lengths.astype(np.int64, copy=False)
    if len(lengths) and not 1 <= lengths.min() <= lengths.max() <= capacity:
        raise ValueError(f"lengths must be from 1 to capacity={capacity}, not {lengths.min()} to {lengths.max()}.")
    capacity = min(capacity, int(lengths.sum()))  # Bounds the tables, and does not change the result.
    record_indices, next_records = np.empty((2, len(lengths)), np.int64)
    heads, tails, stack = np.full((3, capacity + 1), -1, np.int64)
    order = np.argsort(-lengths, kind="stable")
    _assign_records(lengths, order, capacity, heads, tails, next_records, stack, record_indices)
    return np.asarray(record_indices)


@kernel
def _assign_records(
    lengths: Input[np.int64],
    order: Input[np.int64],
    capacity: int,
    heads: Output[np.int64],
    tails: Output[np.int64],
    next_records: Output[np.int64],
    stack: Output[np.int64],
    record_indices: Output[np.int64],
) -> None:
    """Fill `record_indices`, visiting `lengths` in the descending `order`.

    `heads`, `tails` and `next_records` form a linked queue of records for each free space. `stack` holds the spaces
    that have a record and fit the current length. A space that joins them is always the smallest, so it stays sorted.
    """
    record_count, stack_size, previous_length = 0, 0, capacity
    for index in order:
        length = lengths[index]
        for space in range(previous_length - 1, length - 1, -1):
            if heads[space] >= 0:
                stack[stack_size] = space
                stack_size += 1
        previous_length = length
        if stack_size:
            space = stack[stack_size - 1]
            record = heads[space]
            heads[space] = next_records[record]
            if heads[space] < 0:
                stack_size -= 1
        else:
            space, record = capacity, record_count
            record_count += 1
        record_indices[index] = record
        space -= length
        if heads[space] < 0:
            heads[space] = record
        else:
            next_records[tails[space]] = record
        tails[space], next_records[record] = record, -1
        if space >= length:
            stack[stack_size] = space
            stack_size += 1


def split_lengths(lengths: Array, limit: int) -> tuple[Array, Array]:
    """Split each of `lengths` into parts of at most `limit`. Return the part counts and all part lengths."""
    counts = np.maximum(-(-lengths // limit), 1)
    return counts, np.minimum(np.repeat(lengths, counts) - compute_local_indices(counts) * limit, limit)


def pack_greedily(sizes: Array, group_offsets: Array, limits: Array | int) -> Array:
    """Pack consecutive items of `sizes` into runs within each group, and return each run's start index.

    `group_offsets` index into `sizes`. `limits` has, for each item, the maximum size of a run that starts there.
    """
    offsets, limits, is_nonempty = (
        compute_offsets(sizes),
        np.broadcast_to(limits, len(sizes)),
        np.diff(group_offsets) > 0,
    )
    cursors, ends, starts = group_offsets[:-1][is_nonempty], group_offsets[1:][is_nonempty], [np.zeros(0, np.int64)]
    while len(cursors):  # Each round takes one more run from every group that has any left.
        starts.append(cursors)
        cursors = np.maximum(np.searchsorted(offsets, offsets[cursors] + limits[cursors], "right") - 1, cursors + 1)
        cursors, ends = cursors[cursors < ends], ends[cursors < ends]
    return np.sort(np.concatenate(starts))
