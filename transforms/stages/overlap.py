"""Counts what the held-out splits have in common with train, and finds each split's most repeated text."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...dataset.manifest import RepeatedText
from ...dataset.ragged import Array, find_run_starts
from ..columns import TypedColumns
from ..config.sections import TRAIN
from ..hashing import hash_64, mix_keys
from ..runtime.config import Config
from .elements import Partition, RoutedRows
from .hash_lookup import compute_hash_destinations, count_distinct, is_in_sorted, list_splits, sum_by_key
from .row_loader import ChunkGroupRows, RowDecoder
from .statistics import FrequentGroup, OverlapStats

_MIN_DECODED_FRACTION = 0.02
"""A text is decoded for the summary if it makes up this fraction of a chunk group's rows in its split."""
_MAX_DECODED_TOKENS = 50
_TRAIN = 0


@dataclass(frozen=True)
class OverlapHashes(TypedColumns):
    """Each distinct hash leaves a chunk group once, with its count, so a frequent text burdens no worker."""

    hash: Array
    row_count: Array
    split: Array


@dataclass(frozen=True)
class TextHashes(TypedColumns):
    """One text of `row_count` equal pairs. For train only the hash is significant."""

    hash: Array
    row_count: Array
    split: Array
    pair_number: Array
    """The number of the first of those rows. It identifies them when both of their texts are in train."""


def list_overlap_hashes(
    kept: ChunkGroupRows, row_count: int, decode_row: RowDecoder
) -> tuple[RoutedRows, OverlapStats]:
    """Return the twin hashes of `kept` for an input of `row_count` rows, and the text of each frequent one."""
    twin_hashes, parts, stats = kept.rows.metadata.twin_hash, [], OverlapStats()
    for split in list_splits(kept.split):
        hashes, counts = count_distinct(twin_hashes[kept.split == split])
        parts.append(OverlapHashes(hashes, counts.astype(np.uint32), np.full(len(hashes), split, np.uint8)))
        if counts.max() > max(1, _MIN_DECODED_FRACTION * counts.sum()):
            frequent_hash = hashes[counts.argmax()]
            row = int(np.argmax(twin_hashes == frequent_hash))
            stats.texts.add((int(frequent_hash), decode_row(kept, row, _MAX_DECODED_TOKENS)))
    rows = OverlapHashes.concatenate(parts)
    return RoutedRows(rows.to_columns(), compute_hash_destinations(rows.hash, row_count)), stats


def count_overlap(partition: Partition, config: Config) -> Iterator[OverlapStats]:
    rows, stats = partition.read_rows(OverlapHashes), OverlapStats()
    train_hashes = np.zeros(0, np.uint64)
    for split in list_splits(rows.split):
        in_split = rows.where(rows.split == split)
        hashes, counts = sum_by_key(in_split.hash, in_split.row_count)
        if counts.max() > 1:
            stats.frequent_texts.append(FrequentGroup(int(counts.max()), int(hashes[counts.argmax()]), split))
        if config.splits[split] == TRAIN:
            train_hashes = hashes
        else:
            stats.twin_rows[split] = int(counts[is_in_sorted(hashes, train_hashes)].sum())
    yield stats


def counts_shared_texts(config: Config) -> bool:
    return config.task.has_text_pairs and config.splits[0] == TRAIN and len(config.splits) > 1


def list_text_hashes(kept: ChunkGroupRows, row_count: int) -> RoutedRows | None:
    """Return the hashes of the single texts in the pairs of `kept`, or None if the rows are not pairs."""
    if (text_hashes := kept.rows.metadata.text_hashes) is None:
        return None
    train_hashes, _ = count_distinct(text_hashes.take(kept.split == _TRAIN).values)
    zeros = np.zeros(len(train_hashes), np.uint8)
    train = TextHashes(train_hashes, zeros.astype(np.uint32), zeros, zeros.astype(np.int64))

    held_out = np.flatnonzero(kept.split != _TRAIN)
    pair_keys = mix_keys(hash_64(text_hashes.take(held_out).to_binary()), kept.split[held_out])
    order = np.argsort(pair_keys)
    starts = find_run_starts(pair_keys[order])
    pairs, pair_counts = held_out[order[starts]], np.diff(starts, append=len(order)).astype(np.uint32)
    hashes = text_hashes.take(pairs)
    columns = (
        np.repeat(values, hashes.lengths) for values in (pair_counts, kept.split[pairs], kept.origin.number[pairs])
    )
    rows = TextHashes.concatenate([train, TextHashes(hashes.values, *columns)])
    return RoutedRows(rows.to_columns(), compute_hash_destinations(rows.hash, row_count))


def find_shared_texts(partition: Partition, row_count: int) -> Iterator[RoutedRows]:
    """Send the held-out pairs that have a text in train to where a pair's two texts meet."""
    rows = partition.read_rows(TextHashes)
    held_out = rows.where(rows.split != _TRAIN)
    held_out = held_out.take(np.argsort(held_out.hash))  # A binary search is faster for sorted queries.
    shared = held_out.where(is_in_sorted(held_out.hash, np.sort(rows.hash[rows.split == _TRAIN])))
    yield RoutedRows(shared.to_columns(), compute_hash_destinations(mix_keys(shared.pair_number), row_count))


def count_shared_texts(partition: Partition) -> Iterator[OverlapStats]:
    rows, stats = partition.read_rows(TextHashes), OverlapStats()
    pairs = rows.take(np.unique(rows.pair_number, return_index=True)[1])
    for split in list_splits(pairs.split):
        stats.shared_text_rows[split] = int(pairs.row_count[pairs.split == split].sum())
    yield stats


def find_most_repeated(stats: OverlapStats, split: int) -> RepeatedText | None:
    text_by_hash = dict(sorted(stats.texts))
    candidates = [
        (group.row_count, text_by_hash[group.group_hash])
        for group in stats.frequent_texts
        if group.split == split and group.group_hash in text_by_hash
    ]
    return RepeatedText(rows=max(candidates)[0], text=max(candidates)[1]) if candidates else None
