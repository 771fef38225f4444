"""Pins a text to train if it would fill more than a fifth of a held-out split, and so dominate that split's metrics.

The result is `RowPlan.pinned_groups`, which `RowLoader.load_group` applies.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...dataset.ragged import Array
from ...dataset.reporting.lengths import compute_quantile
from ..columns import TypedColumns
from .elements import ChunkGroup, Partition, RoutedRows, RowPlan
from .hash_lookup import compute_hash_destinations, count_distinct, list_splits, sum_by_key
from .row_loader import RowLoader
from .statistics import FrequentGroup, GroupSizeStats

_MAX_FRACTION = 1 / 5
_MIN_SIZE_FACTOR = 5
"""A dominant text is at least this many times as frequent as the median one. Otherwise the split is merely small."""
_CANDIDATES_PER_PARTITION = 32


@dataclass(frozen=True)
class SplitGroupSizes(TypedColumns):
    group_hash: Array
    row_count: Array
    split: Array


def count_group_sizes(group: ChunkGroup, plan: RowPlan, loader: RowLoader) -> Iterator[ChunkGroup | RoutedRows]:
    """Pass `group` on, and send the size of each group of equal texts that the ratios assign to a held-out split."""
    yield group
    if not (kept := loader.load_metadata(group, plan)):
        return
    is_counted = (kept.split > 0) & ~loader.is_held_out(kept.origin)
    for split in list_splits(kept.split[is_counted]):
        hashes, counts = count_distinct(kept.rows.metadata.group_hash[is_counted & (kept.split == split)])
        sizes = SplitGroupSizes(hashes, counts, np.full(len(hashes), split, np.uint8))
        yield RoutedRows(sizes.to_columns(), compute_hash_destinations(hashes, plan.row_count))


def find_largest_groups(partition: Partition) -> Iterator[GroupSizeStats]:
    sizes, stats = partition.read_rows(SplitGroupSizes), GroupSizeStats()
    for split in list_splits(sizes.split):
        in_split = sizes.where(sizes.split == split)
        hashes, counts = sum_by_key(in_split.group_hash, in_split.row_count)
        stats.rows_by_split[split] = int(counts.sum())
        stats.groups_by_size.update(dict(zip(*(values.tolist() for values in count_distinct(counts)), strict=True)))
        large = np.flatnonzero(counts >= _MIN_SIZE_FACTOR)
        largest = large[np.argsort(-counts[large], kind="stable")[:_CANDIDATES_PER_PARTITION]]
        stats.largest_groups += [FrequentGroup(int(counts[index]), int(hashes[index]), split) for index in largest]
    yield stats


def pin_dominant_texts(stats: GroupSizeStats, plan: RowPlan) -> RowPlan:
    """Return `plan` with dominant texts pinned. Each one shrinks its split, so the next one can become dominant."""
    # The added group of size 1 keeps a text that is alone in the held-out splits from being its own median.
    min_row_count = _MIN_SIZE_FACTOR * compute_quantile(stats.groups_by_size + Counter({1: 1}), 0.5)
    rows_by_split, pinned_groups = stats.rows_by_split.copy(), set(plan.pinned_groups)
    for row_count, group_hash, split in sorted(stats.largest_groups, reverse=True):
        if row_count >= min_row_count and row_count > _MAX_FRACTION * rows_by_split[split]:
            pinned_groups.add(group_hash)
            rows_by_split[split] -= row_count
    return replace(plan, pinned_groups=frozenset(pinned_groups))
