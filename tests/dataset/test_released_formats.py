"""A dataset that a release wrote opens in every later release. The files in `released/` are never regenerated."""

from pathlib import Path

import pytest
from support.builds import build_files, read_shard_bytes, read_split

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.verify import verify_version
from tokenbeam.pipeline.cli import run_command

RELEASED = Path(__file__).with_name("released")
FORMAT_VERSIONS = sorted(int(path.name.removeprefix("format-")) for path in RELEASED.glob("format-*"))


@pytest.mark.parametrize("format_version", FORMAT_VERSIONS)
def test_released_dataset_verifies_and_loads(format_version):
    data = Dataset.open(RELEASED / f"format-{format_version}")
    assert (data.manifest.format_version, data.labels, verify_version(data)) == (format_version, ["neg", "pos"], [])
    loaded = [
        row
        for name in data.manifest.splits
        for batch in data.numpy(name, batch_size=7)
        for row in batch["example_id"][batch["is_real_example"] == 1]
    ]
    assert sorted(loaded) == list(range(40))
    assert [
        run_command([command, str(RELEASED / f"format-{format_version}")]) for command in ("inspect", "versions")
    ] == [0, 0]


def test_rebuild_matches_released_shard_bytes(tmp_path):
    released = Dataset.open(RELEASED / "format-1")
    keys = {"tokenizer": f"{released.path}/tokenizer", "task.max_length": 16, "output.hosts": 2}
    rebuilt = build_files(tmp_path, str(RELEASED / "rows.jsonl"), keys)
    assert read_split(rebuilt, "dev") == read_split(released, "dev") != []
    assert read_shard_bytes(rebuilt) == read_shard_bytes(released)
