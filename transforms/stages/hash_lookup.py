"""Set operations on arrays of hashes. They sort values and not indices where they can, which is much faster."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.ragged import Array, compute_local_indices, find_run_starts
from ..hashing import compute_partition_index

ROWS_PER_PARTITION = 1 << 21


def compute_hash_destinations(hashes: Array, row_count: int) -> Array:
    """Return the partition in which each of `hashes` is compared, for an input of `row_count` rows."""
    return compute_partition_index(hashes, 1 + row_count // ROWS_PER_PARTITION)


def count_distinct(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct `values` and the count of each."""
    ordered = np.sort(values)
    starts = find_run_starts(ordered)
    return ordered[starts], np.diff(starts, append=len(ordered))


def sum_by_key(keys: Array, counts: Array) -> tuple[Array, Array]:
    """Return the sorted distinct `keys` and the sum of `counts` for each. Most counts are expected to be 1."""
    distinct, totals = count_distinct(keys)
    larger = np.flatnonzero(counts != 1)
    np.add.at(totals, np.searchsorted(distinct, keys[larger]), counts[larger].astype(np.int64) - 1)
    return distinct, totals


def is_in_sorted(values: Array, sorted_values: Array) -> Array:
    if not len(sorted_values):
        return np.zeros(len(values), bool)
    is_member: Array = sorted_values.take(np.searchsorted(sorted_values, values), mode="clip") == values
    return is_member


def find_repeated(values: Array) -> Array:
    """Return the indices of the `values` that occur more than once."""
    ordered = np.sort(values)
    return np.flatnonzero(is_in_sorted(values, ordered[1:][ordered[1:] == ordered[:-1]]))


def lookup_values(queries: Array, keys: Array, values: Array, default: Array | int) -> Array:
    """Return the element of `values` whose key equals each query, or else `default`. `keys` must not be empty."""
    order = np.argsort(keys)
    matches = order.take(np.searchsorted(keys[order], queries), mode="clip")
    return np.where(keys[matches] == queries, values[matches], default)


def find_indices(queries: Array, keys: Array) -> tuple[Array, Array]:
    """Return the indices of the `queries` that are among `keys`, and for each the index of an equal key."""
    indices = pc.index_in(pa.array(queries), pa.array(keys)).fill_null(-1).to_numpy()
    found = np.flatnonzero(indices >= 0)
    return found, indices[found].astype(np.int64)


def group_repeated(hashes: Array) -> tuple[Array, Array]:
    """Return the indices of the uint64 `hashes` that occur more than once, sorted by hash, and each run's length."""
    # An index replaces the low bits of each hash, because sorting values is three times as fast as sorting indices.
    index_mask = np.uint64((1 << len(hashes).bit_length()) - 1)
    ordered = np.sort(hashes & ~index_mask | np.arange(len(hashes), dtype=np.uint64))
    is_candidate = np.zeros(len(hashes), bool)
    is_candidate[1:] = ordered[1:] ^ ordered[:-1] <= index_mask
    is_candidate[:-1] |= is_candidate[1:]
    candidates = (ordered[is_candidate] & index_mask).astype(np.int64)
    candidates = candidates[np.argsort(hashes[candidates], kind="stable")]  # They are almost sorted.
    lengths = np.diff(find_run_starts(hashes[candidates]), append=len(candidates))
    return candidates[np.repeat(lengths > 1, lengths)], lengths[lengths > 1]


def count_earlier_occurrences(keys: Array) -> Array:
    """Return how often each key occurs before its own index: [7, 9, 7] gives [0, 0, 1]."""
    repeated = find_repeated(keys)
    repeated = repeated[np.argsort(keys[repeated], kind="stable")]
    counts = np.zeros(len(keys), np.int64)
    counts[repeated] = compute_local_indices(np.diff(find_run_starts(keys[repeated]), append=len(repeated)))
    return counts


def list_splits(split: Array) -> list[int]:
    """Return the distinct values of `split` in ascending order, so train comes first."""
    splits: list[int] = np.flatnonzero(np.bincount(split)).tolist()
    return splits
