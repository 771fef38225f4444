"""Drops a held-out row whose twin is in an earlier split: a row with the same token ids, or the swapped pair.

Splits are assigned by text or by `split.group_by`, and different texts or groups can give the same ids. Dropping the
row, instead of moving it, keeps every other row's split stable. `RowLoader.load_group` applies the result.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...dataset.ragged import Array, find_run_starts
from ..columns import TypedColumns
from .elements import ChunkGroup, Partition, RoutedRows, RowPlan, Twins
from .hash_lookup import compute_hash_destinations, count_distinct, find_repeated, list_splits
from .row_loader import RowLoader


@dataclass(frozen=True)
class TwinHashes(TypedColumns):
    twin_hash: Array
    split: Array
    chunk_group: Array


def list_twin_hashes(group: ChunkGroup, plan: RowPlan, loader: RowLoader) -> Iterator[ChunkGroup | RoutedRows]:
    """Pass `group` on, and send the distinct twin hashes of each split that is assigned by ratio."""
    yield group
    if not (kept := loader.load_metadata(group, plan)):
        return
    is_by_ratio, parts = ~loader.is_held_out(kept.origin), []
    for split in list_splits(kept.split[is_by_ratio]):
        hashes, _ = count_distinct(kept.rows.metadata.twin_hash[is_by_ratio & (kept.split == split)])
        parts.append(TwinHashes(hashes, np.full(len(hashes), split, np.uint8), np.full(len(hashes), group.id)))
    if parts:
        rows = TwinHashes.concatenate(parts)
        yield RoutedRows(rows.to_columns(), compute_hash_destinations(rows.twin_hash, plan.row_count))


def find_twins(partition: Partition) -> Iterator[RoutedRows]:
    """For each hash that occurs in several splits, tell the chunk groups that have it in a later split."""
    rows = partition.read_rows(TwinHashes)
    rows = rows.take(find_repeated(rows.twin_hash))
    rows = rows.take(np.lexsort([rows.split, rows.twin_hash]))
    starts = find_run_starts(rows.twin_hash)
    kept_split = np.repeat(rows.split[starts], np.diff(starts, append=len(rows)))
    is_dropped = rows.split != kept_split
    yield RoutedRows(Twins(rows.twin_hash, kept_split).where(is_dropped).to_columns(), rows.chunk_group[is_dropped])


def attach_twins(group: ChunkGroup, partition: Partition) -> ChunkGroup:
    return replace(group, twins=partition.read_rows(Twins))
