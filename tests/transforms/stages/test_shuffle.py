import gzip
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.builds import (
    build_files,
    build_rows,
    make_rows,
    read_shard_bytes,
    read_split,
    read_split_in_input_order,
    write_jsonl,
)

from tokenbeam.dataset.verify import verify_version
from tokenbeam.transforms.stages import exchange

PACKED = {"task": {"type": "causal_lm", "max_length": 24}, "split.ratios": {"train": 0.9, "dev": 0.1}}
THREADS = ["--direct_num_workers=3", "--direct_running_mode=multi_threading"]


def write_input(directory, count=1500, files=5):
    rows = make_rows(count)
    for part in range(files):
        write_jsonl(directory / "in" / f"{part}.jsonl", rows[part * count // files : (part + 1) * count // files])
    return str(directory / "in")


@pytest.mark.parametrize(
    "overrides", [{}, PACKED, {"output.shuffle": False}, {"task": {"type": "masked_lm", "max_length": 16}}]
)
def test_bytes_are_independent_of_workers_passes_and_block_size(tmp_path, overrides, request):
    files, overrides = write_input(tmp_path), overrides | {"output.shards": 4}
    expected = read_shard_bytes(build_files(tmp_path / "one", files, overrides))
    request.getfixturevalue("small_blocks")
    request.getfixturevalue("monkeypatch").setattr("tokenbeam.transforms.stages.shard_planning.SHARD_BYTES", 10**9)
    assert (
        read_shard_bytes(
            build_files(tmp_path / "threads", files, overrides, [*THREADS, "--experiments=tokenbeam_fan_out=3"])
        )
        == expected
    )


def test_worker_processes_write_the_same_bytes(tmp_path):
    files = write_input(tmp_path)
    processes = build_files(
        tmp_path / "two words", files, {}, ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    )
    assert read_shard_bytes(processes) == read_shard_bytes(build_files(tmp_path / "one", files))


def test_bytes_depend_on_seed_but_not_input_directory(tmp_path):
    files = write_input(tmp_path, 200)
    expected = read_shard_bytes(build_files(tmp_path / "a", files, {"split": "none"}))
    moved = str(shutil.copytree(files, tmp_path / "else" / "where"))
    assert read_shard_bytes(build_files(tmp_path / "b", moved, {"split": "none"})) == expected
    assert read_shard_bytes(build_files(tmp_path / "b", moved, {"split": "none", "seed": 1})) != expected


def test_shuffle_is_global(tmp_path):
    dataset = build_files(tmp_path, write_input(tmp_path, 4000), {"split": "none", "output.shards": 8})
    ids = np.array([record["example_id"] for record in read_split(dataset)])
    assert abs(np.corrcoef(ids, np.arange(4000))[0, 1]) < 0.05
    assert abs(np.corrcoef(ids[1:], ids[:-1])[0, 1]) < 0.05
    assert all(430 < shard.records < 570 for shard in dataset.split("train").shards)


def test_unshuffled_output_keeps_input_order(tmp_path, small_blocks):
    dataset = build_files(tmp_path, write_input(tmp_path, files=7), {"output.shuffle": False})
    for name, split in dataset.manifest.splits.items():
        assert read_split(dataset, name) == read_split_in_input_order(dataset, name)
        assert np.ptp([shard.records for shard in split.shards]) <= 1
    assert len(dataset.split("train").shards) > 1


def test_shards_have_the_planned_size_and_fit_the_hosts(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenbeam.transforms.stages.shard_planning.SHARD_BYTES", 1_800_000)
    dataset = build_rows(tmp_path, make_rows(40_000), {"output.hosts": 3, "task.max_length": 128, "split": "none"})
    sizes = [shard.bytes for shard in dataset.split("train").shards]
    assert len(sizes) % 3 == 0
    assert min(sizes) > 1_000_000
    assert max(sizes) < 2_000_000


def test_every_host_has_a_shard_even_with_few_rows(tmp_path):
    dataset = build_rows(tmp_path, make_rows(3), {"output.hosts": 8, "split": "none"})
    assert [Path(shard.path).name for shard in dataset.manifest.shards] == [
        f"train-{index:05}-of-00008.tfrecord" for index in range(8)
    ]
    assert (len(read_split(dataset)), verify_version(dataset)) == (3, [])


def test_gzip_holds_the_same_records(tmp_path):
    uncompressed = read_shard_bytes(build_rows(tmp_path, make_rows(300)))
    compressed = read_shard_bytes(build_rows(tmp_path, make_rows(300), {"output.compression": "gzip"}))
    assert {path.removesuffix(".gz"): gzip.decompress(data) for path, data in compressed.items()} == uncompressed


def test_shard_written_in_windows_has_same_bytes(tmp_path, monkeypatch):
    files = write_input(tmp_path)
    expected = read_shard_bytes(build_files(tmp_path / "a", files, {"output.shards": 3}))
    monkeypatch.setattr("tokenbeam.transforms.stages.write.WINDOW_BYTES", 2000)
    assert read_shard_bytes(build_files(tmp_path / "b", files, {"output.shards": 3})) == expected


def test_frequent_text_causes_no_large_block_or_hot_key(tmp_path, small_blocks, monkeypatch):
    sizes, by_key, partition_rows = [], Counter(), exchange.partition_rows

    def record_blocks(routed, shuffle_directory):
        by_key.update((tuple(routed.rows.columns), key) for key in routed.destinations.tolist())
        for block in partition_rows(routed, shuffle_directory):
            sizes.append(len(block.data) if isinstance(block.data, bytes) else block.data.size)
            yield block

    monkeypatch.setattr(exchange, "partition_rows", record_blocks)
    monkeypatch.setattr(exchange, "MAX_BLOCK_BYTES", 1000)
    rows = [row if index % 10 else {"text": "good", "label": "pos"} for index, row in enumerate(make_rows(6000))]
    build_rows(tmp_path, rows, {"split.ratios": {"train": 0.01, "dev": 0.98, "test": 0.01}})
    assert max(by_key.values()) < 400  # The one text has 600 rows.
    assert max(sizes) < 3000
