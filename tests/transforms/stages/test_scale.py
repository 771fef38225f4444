"""Plans 10 TB in 100,000 files that are only names and sizes. `docs/scale.md` quotes the figures."""

import pickle
from collections import Counter, defaultdict

import pytest
from support.builds import make_config

from tokenbeam.pipeline.config import load_config
from tokenbeam.pipeline.launcher import compute_bucket_count
from tokenbeam.transforms.readers.base import BLOCK_BYTES, FileRange, ReadOptions, SourceFile
from tokenbeam.transforms.stages import partition
from tokenbeam.transforms.stages.elements import ChunkGroup, ChunkSummary
from tokenbeam.transforms.stages.hash_lookup import ROWS_PER_PARTITION
from tokenbeam.transforms.stages.plan import group_chunks, plan_rows
from tokenbeam.transforms.stages.shard_planning import plan_shards
from tokenbeam.transforms.stages.statistics import BuildStats, TokenizeStats, WeightStats

FILE_COUNT, FILE_BYTES, RANGES_PER_FILE, ROWS_PER_RANGE = 100_000, 12 * 8_333_333, 12, 2000
RANGE_BYTES = FILE_BYTES // RANGES_PER_FILE
WEIGHTS_PER_RANGE = [1_996_000, 2000, 2000]


def summarize_range(input_range):
    file_index, range_index, range_count, file_range, *_ = input_range
    sizes = {"stored_bytes": RANGE_BYTES, "row_count": ROWS_PER_RANGE, "line_count": ROWS_PER_RANGE}
    others = {"is_last": True, "title_row_count": 0, "memory_bytes": 4 * 10**6, "bad_rows": []}
    return ChunkSummary(file_index, range_index, 0, range_count, file_range.start, **sizes, **others)


@pytest.mark.slow
def test_planning_ten_terabytes_passes_only_small_elements(tmp_path, monkeypatch):
    names = [f"{index:06}.jsonl" for index in range(FILE_COUNT)]
    files = [SourceFile(f"gs://corpus/{name}", name, None, FILE_BYTES, "1", "jsonl", None, "1") for name in names]
    config = load_config(
        make_config(tmp_path, "gs://corpus", {"task": {"type": "causal_lm", "max_length": 2048}})
    ).config
    starts = range(0, FILE_BYTES, RANGE_BYTES)
    monkeypatch.setattr(
        partition,
        "_divide_file",
        lambda file, *_: [FileRange(file, RANGE_BYTES, start, start + RANGE_BYTES) for start in starts],
    )

    ranges_by_file_group = defaultdict(list)
    for batch in partition.batch_files(files, BLOCK_BYTES):
        for input_range in partition.divide_files(batch, files, lambda _: ReadOptions(config.input, []), None, ""):
            ranges_by_file_group[input_range.file_group].append(input_range)
    row_count = FILE_COUNT * RANGES_PER_FILE * ROWS_PER_RANGE
    stats = BuildStats(TokenizeStats(Counter({None: row_count}), tokenized_bytes=FILE_COUNT * FILE_BYTES))
    unit_sizes, group_sizes, weights = [], [], WeightStats()
    for file_group, ranges in ranges_by_file_group.items():
        units = list(partition.pack_work_units(file_group, ranges, BLOCK_BYTES))
        unit_sizes += [len(pickle.dumps(unit)) for unit in units]
        summaries = [summarize_range(input_range) for unit in units for input_range in unit.ranges]
        for result in group_chunks(file_group, summaries, files, BLOCK_BYTES):
            if isinstance(result, ChunkGroup):
                group_sizes.append(len(pickle.dumps(result)))
                weights.weights_by_chunk_group[result.id] = [
                    weight * len(result.chunks) for weight in WEIGHTS_PER_RANGE
                ]
            else:
                stats.add(result)
    row_plan, shard_plan = (
        plan_rows(stats, files, config, [], []),
        plan_shards(BuildStats(weights), config, lambda: 5.9),
    )

    assert (len(unit_sizes), len(group_sizes)) == (16_504, 300_000)
    assert max(map(len, ranges_by_file_group.values())) == 1024 * RANGES_PER_FILE
    assert max(unit_sizes) < 5000
    assert max(group_sizes) < 1000
    assert len(pickle.dumps(row_plan)) < 2000
    assert len(pickle.dumps(shard_plan)) < 10**7
    assert shard_plan.shard_counts.tolist() == [78_510, 79, 79]
    assert (row_plan.row_count, row_plan.first_row_by_file_group[1]) == (row_count, 1024 * 12 * ROWS_PER_RANGE)
    assert (compute_bucket_count(files, None), 1 + row_count // ROWS_PER_PARTITION) == (387, 1145)
