import json
import re

import pytest
from support.builds import build_files, make_rows, write_jsonl

from tokenbeam.pipeline.cli import run_command


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    directory = tmp_path_factory.mktemp("diff")
    files = directory / "in"
    for seed, name in enumerate(["same", "edited", "gone", "moved"]):
        write_jsonl(files / f"{name}.jsonl", make_rows(20, seed))
    old = build_files(directory, str(files), {"split": "none"})
    write_jsonl(files / "edited.jsonl", make_rows(25, 1))
    write_jsonl(files / "new.jsonl", [{"text": "good " * 50, "label": "meh"}] * 30)
    (files / "gone.jsonl").unlink()
    (files / "moved.jsonl").rename(files / "renamed.jsonl")
    keys = {"split": "none", "task.max_length": 40, "task.labels": ["neg", "pos", "meh"]}
    return old.path, build_files(directory, str(files), keys).path


def test_json_reports_files_config_rows_labels_and_lengths(versions, capsys):
    assert run_command(["diff", *versions, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {
        change_type: [path.rpartition("/")[2] for path in paths] for change_type, paths in result["files"].items()
    } == {
        "added": ["new.jsonl"],
        "removed": ["gone.jsonl"],
        "changed": ["edited.jsonl"],
        "renamed": ["renamed.jsonl"],
    }
    assert result["config"] == {
        "task.max_length": {"old": 32, "new": 40},
        "task.labels": {"old": None, "new": ["neg", "pos", "meh"]},
    }
    assert result["features"]["input_ids"] == {"old": "int64 [32]", "new": "int64 [40]"}
    assert result["rows"] == {name: {"old": 80, "new": 95} for name in ("read", "kept", "in train")}
    assert result["label_ids"] == {"meh": {"old": None, "new": 2}}
    assert next(iter(result["labels"].items())) == ("meh", {"old": None, "new": 30})
    assert result["lengths"]["longest"]["new"] == 52
    assert result["lengths"]["truncated"] == {"old": 0, "new": pytest.approx(30 / 95, abs=1e-4)}
    assert not result["same_shards"]


def test_text_output(versions, capsys):
    assert run_command(["diff", *versions]) == 0
    output = re.sub(" +", " ", capsys.readouterr().out)
    for expected in (
        "1 file removed",
        "task.max_length: 32 → 40",
        "kept 80 95 +15 (+18.8%)",
        "truncated 0% 31.6% +31.58",
    ):
        assert expected in output


def test_latest_version_equals_its_dataset(versions, capsys):
    assert run_command(["diff", versions[1], versions[1].rpartition("/")[0]]) == 0
    assert capsys.readouterr().out.splitlines()[2:] == ["", "The shards are the same, byte for byte."]
