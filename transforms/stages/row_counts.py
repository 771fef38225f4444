"""Counts a chunk group's rows by source, outcome, split, length and label, once their outcome is final."""

from collections import Counter

import numpy as np

from ...dataset.manifest import MIXTURE_RULE
from ...dataset.ragged import Ragged
from ...dataset.reporting.lengths import compute_length_bins
from ..config.sections import TRAIN
from ..labels import count_labels
from ..tokenizer.tokenizer import Tokenizer
from .elements import ChunkGroup, RowPlan
from .hash_lookup import count_distinct, list_splits
from .row_loader import ChunkGroupRows, DroppedFileRow, LoadedChunkGroup, RowLoader
from .statistics import ShuffleStats, SourceStats


def compute_source_stats(
    loaded: LoadedChunkGroup, duplicates: list[DroppedFileRow], plan: RowPlan, loader: RowLoader
) -> SourceStats:
    """Count the outcomes that were decided after tokenization."""
    stats, names = SourceStats(), loader.config.source_names
    for file_index, row in duplicates:
        stats.add_dropped_rows(loader.files[file_index].source, row.outcome, row.rule)
    if loaded.unsampled:
        for source, row_count in zip(*count_distinct(loader.get_sources(loaded.unsampled)), strict=True):
            stats.add_dropped_rows(names[source], "filtered", MIXTURE_RULE, int(row_count))
    if kept := loaded.kept:
        sources = loader.get_sources(kept.origin)
        is_train = (kept.split == 0) & (loader.config.splits[0] == TRAIN)
        token_counts = kept.rows.metadata.count_tokens(loader.config.task.max_length) * loader.count_uses(kept, plan)
        for source in list_splits(sources):
            in_source = sources == source
            stats.rows_by_outcome[names[source], "kept"] = int(in_source.sum())
            stats.train_rows[names[source]] = int((in_source & is_train).sum())
            stats.train_tokens[names[source]] = int(token_counts.sum(where=in_source & is_train))
    return stats


def count_unknown_tokens(rows: ChunkGroupRows, tokenizer: Tokenizer) -> ShuffleStats:
    if (unknown_id := tokenizer.spec.unknown_id) is None:
        return ShuffleStats()
    ids = rows.rows.task_columns["ids"]
    unknown_rows = np.searchsorted(ids.offsets, np.flatnonzero(ids.values == unknown_id), "right") - 1
    return ShuffleStats(unknown_tokens=Counter(dict(enumerate(np.bincount(rows.split[unknown_rows]).tolist()))))


def compute_shuffle_stats(group: ChunkGroup, loaded: LoadedChunkGroup, plan: RowPlan) -> ShuffleStats:
    stats = ShuffleStats(rows_read=sum(location.summary.row_count for location in group.chunks))
    stats.twin_rows.update(loaded.twins.split.tolist() if loaded.twins else [])
    if (kept := loaded.kept) is None:
        return stats
    metadata = kept.rows.metadata
    for split in list_splits(kept.split):
        in_split = kept.split == split
        stats.kept_rows[split] = int(in_split.sum())
        stats.truncated_rows[split] = int(metadata.is_truncated[in_split].sum())
        lengths, counts = count_distinct(compute_length_bins(metadata.length[in_split]))
        stats.rows_by_length.update(
            {(split, int(length)): int(count) for length, count in zip(lengths, counts, strict=True)}
        )
        if (label_ids := metadata.label) is not None:
            in_labels = label_ids.take(in_split) if isinstance(label_ids, Ragged) else label_ids[in_split]
            label_counts = count_labels(in_labels, plan.labels.names)
            stats.label_counts.update({(split, label): count for label, count in label_counts.items()})
    return stats
