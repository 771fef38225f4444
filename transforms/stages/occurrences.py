"""For `split.per_row`: numbers the occurrences of each text in its file, across chunk groups.

A row's split follows from its text, its file and that number, so it does not depend on where the file was cut.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...dataset.ragged import Array, compute_offsets, find_run_starts
from ..columns import TypedColumns
from ..hashing import mix_keys
from .elements import ChunkGroup, OccurrenceOffsets, Partition, RoutedRows, RowPlan
from .hash_lookup import compute_hash_destinations, count_distinct, find_repeated
from .row_loader import RowLoader


@dataclass(frozen=True)
class OccurrenceCounts(TypedColumns):
    key: Array
    count: Array
    chunk_group: Array


def count_occurrences(group: ChunkGroup, plan: RowPlan, loader: RowLoader) -> Iterator[ChunkGroup | RoutedRows]:
    yield group
    if kept := loader.load_metadata(group, plan):
        keys = mix_keys(kept.rows.metadata.group_hash, loader.hash_file_names(kept.origin))
        keys, counts = count_distinct(keys[~loader.is_held_out(kept.origin)])
        rows = OccurrenceCounts(keys, counts, np.full(len(keys), group.id))
        yield RoutedRows(rows.to_columns(), compute_hash_destinations(keys, plan.row_count))


def compute_occurrence_offsets(partition: Partition) -> Iterator[RoutedRows]:
    """Send each chunk group the number of times that its texts occur in earlier chunk groups, where it is not 0."""
    rows = partition.read_rows(OccurrenceCounts)
    rows = rows.take(find_repeated(rows.key))
    rows = rows.take(np.lexsort([rows.chunk_group, rows.key]))
    totals, starts = compute_offsets(rows.count)[:-1], find_run_starts(rows.key)
    offsets = totals - np.repeat(totals[starts], np.diff(starts, append=len(rows)))
    yield RoutedRows(
        OccurrenceOffsets(rows.key, offsets).where(offsets > 0).to_columns(), rows.chunk_group[offsets > 0]
    )


def attach_occurrence_offsets(group: ChunkGroup, partition: Partition) -> ChunkGroup:
    return replace(group, occurrence_offsets=partition.read_rows(OccurrenceOffsets))
