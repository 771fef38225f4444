"""Runs the stages of `dedup: near` without Beam, on rows that are lists of integers in place of words."""

import functools
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.builds import make_config
from tokenbeam.dataset.ragged import Ragged
from tokenbeam.pipeline.config import load_config
from tokenbeam.transforms.columns import Columns
from tokenbeam.transforms.curation.minhash import compute_signatures
from tokenbeam.transforms.hashing import hash_128, mix_keys
from tokenbeam.transforms.labels import ChunkLabels, LabelList
from tokenbeam.transforms.readers.base import SourceFile
from tokenbeam.transforms.runtime.token_chunk import RowMetadata, TokenChunk, TokenizedRows
from tokenbeam.transforms.stages import deduplicate, exchange, near_duplicates
from tokenbeam.transforms.stages.elements import (
    ChunkGroup,
    ChunkLocation,
    ChunkSummary,
    Partition,
    RetainedRows,
    RowPlan,
)
from tokenbeam.transforms.stages.row_loader import RowLoader


class Result(NamedTuple):
    kept_rows: dict[int, int]
    """For the index of each dropped row, that of the row that it names."""
    match_counts: dict[int, int]
    entry_counts: Counter
    """The number of entries that each hash partition got, by the name of the step and the partition."""


def list_shingles(words):
    return {tuple(words[start : start + 5]) for start in range(max(len(words) - 4, 1))}


def compute_jaccard(first_words, second_words):
    first, second = list_shingles(first_words), list_shingles(second_words)
    return len(first & second) / len(first | second)


def sign_rows(rows):
    words = Ragged.from_lists(rows, np.uint64)
    return compute_signatures(Ragged(mix_keys(words.values), words.offsets), np.zeros(len(rows), np.uint64))


def deduplicate_rows(rows, group_size, *, held_out_count=0, threshold=0.8, reverses_blocks=False):
    """Deduplicate `rows`, of which the first `held_out_count` are test rows. Each chunk group is one file."""
    starts = sorted({*range(0, len(rows), group_size), held_out_count} - {len(rows)})
    files = [
        SourceFile(f"{start}", f"{start}", "test" if start < held_out_count else "train", 1, "", "jsonl", None)
        for start in starts
    ]
    bounds = list(zip(starts, [*starts[1:], len(rows)], strict=True))
    chunks = {file: _make_chunk(rows[start:stop]) for file, (start, stop) in zip(files, bounds, strict=True)}
    loader = RowLoader(_make_config(threshold), files, lambda chunk_id, _: chunks[chunk_id.file])
    plan = RowPlan(len(rows), {0: 0}, {"test": 0, "train": held_out_count}, LabelList([], []), frozenset(), frozenset())
    groups = [
        ChunkGroup(index, 0, [ChunkLocation(ChunkSummary(index, 0, 0, 1, 0, 0, True, 0, 0, 0, 0, []), 0, start, 0)])
        for index, start in enumerate(starts)
    ]
    entry_counts = Counter()

    def run_exchanges(name, results, answer):
        """Return each chunk group among `results` with the partition of its replies."""
        entries, replies, groups = defaultdict(list), defaultdict(list), []
        for result in results:
            if isinstance(result, ChunkGroup):
                groups.append(result)
            else:
                add_blocks(replies if isinstance(result, RetainedRows) else entries, result)
        for destination, blocks in entries.items():
            for result in answer(partition := Partition(destination, blocks)):
                add_blocks(replies, result)
            entry_counts[name, destination] = partition.rows_read
        return [(group, Partition(group.id, replies[group.id])) for group in groups]

    def add_blocks(blocks, routed):
        for destination, data in exchange.partition_rows(routed, None):
            blocks[destination].insert(0 if reverses_blocks else len(blocks[destination]), data)

    results = [result for group in groups for result in deduplicate.hash_contents(group, plan, loader)]
    groups = [
        deduplicate.attach_duplicates(group, partition) if partition.blocks else group
        for group, partition in run_exchanges("Exact", results, deduplicate.find_duplicates)
    ]
    results = [
        result
        for group in groups
        for result in near_duplicates.send_first_band_keys(near_duplicates.GroupState(group, plan, loader))
    ]
    for step in near_duplicates.list_steps():
        results = [
            result
            for group, partition in run_exchanges(step.name, results, step.answer)
            for result in step.receive(near_duplicates.GroupState(group, plan, loader).receive(partition))
        ]
    kept_rows, match_counts = {}, {}
    for duplicates in filter(None, (group.duplicates for group in results)):
        numbers = duplicates.number.tolist()
        kept_numbers = np.array(starts)[duplicates.kept_file_index] + duplicates.kept_position - 1
        assert len({*numbers, *kept_rows}) == len(numbers) + len(kept_rows)
        kept_rows.update(zip(numbers, kept_numbers.tolist(), strict=True))
        match_counts.update(zip(numbers, duplicates.match_count.tolist(), strict=True))
    return Result(kept_rows, match_counts, entry_counts)


@functools.cache
def _make_config(threshold):
    overrides = {"dedup": {"type": "near", "threshold": threshold}, "split": "none"}
    return load_config(make_config(Path("unused"), {"test": "test.jsonl", "train": "train.jsonl"}, overrides)).config


def _make_chunk(rows):
    index, (high, low) = np.arange(len(rows)), hash_128(Ragged.from_lists(rows, np.uint64).to_binary())
    metadata = RowMetadata(
        index,
        position=index + 1,
        length=index,
        is_truncated=index < 0,
        weight=index,
        group_hash=high,
        twin_hash=high,
        content_hash_high=high,
        content_hash_low=low,
        signature=Ragged.from_matrix(sign_rows(rows)),
    )
    return TokenChunk(TokenizedRows(metadata, Columns(), Columns()), [], ChunkLabels(), len(rows), 0, 0, 0, True)
