import json
import re

import pytest
from support import adversarial_text
from support.builds import CHECKOUT, build_rows, make_rows, read_split

from tokenbeam.pipeline.cli import run_command


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = [row | {"other": "very good"} for row in make_rows(60)]
    return build_rows(tmp_path_factory.mktemp("inspect"), rows, {"task.text_pair": "other"})


def test_shows_splits_features_labels_and_records(dataset, capsys):
    assert run_command(["inspect", dataset.path, "--split", "dev", "-n", "2"]) == 0
    output, dev, first = capsys.readouterr().out, dataset.split("dev"), read_split(dataset, "dev")[0]
    assert re.search(rf"^dev +{dev.rows} +{dev.records} ", output, re.MULTILINE)
    assert re.search(r"^input_ids +int64 \[32]$", output, re.MULTILINE)
    assert re.search(rf"^pos +1 +{dataset.split('train').label_counts['pos']} ", output, re.MULTILINE)
    assert re.findall(r"^dev (\d)  label_ids", output, re.MULTILINE) == ["0", "1"]
    assert f"segment 1  very good [SEP] ‹{first['input_mask'].count(0)} padding›" in output


def test_json_contains_stored_records(dataset, capsys):
    assert run_command(["inspect", dataset.path, "--json", "-n", "1000"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert len(result["records"]) == dataset.split("train").records > 0
    assert [record["features"] for record in result["records"]] == read_split(dataset)
    assert result["records"][0]["text"]["segment 1"] == "very good [SEP]"
    assert result["labels"] == ["neg", "pos"]


def test_zero_records_and_unknown_split(dataset, capsys):
    assert run_command(["inspect", dataset.path, "-n", "0"]) == 0
    assert "[CLS]" not in capsys.readouterr().out
    assert run_command(["inspect", dataset.path, "--split", "deb"]) == 2
    assert "Did you mean 'dev'?" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["inspect", "diff", "build"])
def test_output_escapes_control_characters(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    old, new, config, _ = adversarial_text.build_adversarial_versions()
    arguments = {"inspect": [new.path], "diff": [old.path, new.path], "build": [str(config), "--dry-run"]}
    capsys.readouterr()
    assert run_command([command, *arguments[command]]) == 0
    output = "".join(capsys.readouterr())
    assert not adversarial_text.FORBIDDEN & set(output)
    assert r"\x1b[2J" in output
    assert "\nforged" not in output
    assert command == "diff" or f"tokens  {adversarial_text.MARKUP}" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "pattern"),
    [
        ("causal_lm", r"document 2 .*<\|endoftext\|>"),
        ("chat", r"assistant↵\n +⟦.*<\|im_end\|>⟧"),
        ("classification", r"label_ids: 4 \('5'\)"),
        ("encode", r"title: Tides"),
        ("masked_lm", r"⟦\[MASK]→\w+⟧"),
        ("question_answering", r"⟦gluten⟧"),
        ("regression", r"segment 1  the train departed"),
        ("seq2seq", r"encoder  summarize: .*\n  target   .*</s> ‹\d+ padding›"),
        ("token_classification", r"⟦Oslo→B-PLACE⟧"),
    ],
)
def test_inspect_and_dry_run_support_every_task(task, pattern, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "2000")
    build = ["build", f"{CHECKOUT}/configs/{task}.yaml", "--set", f"output.path={tmp_path}", "--json"]
    assert run_command([*build, "--dry-run"]) == 0
    expected = json.loads(capsys.readouterr().out)["expected"]["train"]
    assert run_command(build) == 0
    train = json.loads(capsys.readouterr().out)["splits"]["train"]
    assert (expected["rows"], expected["records"]) == (train["rows"], pytest.approx(train["records"], rel=0.25))
    assert run_command(["inspect", str(tmp_path), "-n", "100"]) == 0
    assert re.search(pattern, capsys.readouterr().out)


def test_version_without_records(tmp_path, capsys):
    dataset = build_rows(
        tmp_path,
        [{"text": "", "label": "a"}],
        {"gates": {"min_train_rows": 0, "max_dropped": None}, "task.labels": ["a"]},
    )
    assert run_command(["inspect", dataset.path]) == 0
    assert "! The split train is empty." in capsys.readouterr().out


def test_compressed_variable_length_records(tmp_path, capsys):
    keys = {"task": {"type": "causal_lm", "max_length": 16, "packing": "none", "pad": False}, "split": "none"}
    dataset = build_rows(tmp_path, [{"text": "the app is not very good"}], keys | {"output.compression": "gzip"})
    assert run_command(["inspect", dataset.path]) == 0
    assert "tokens  [CLS] the app is not very good [SEP]\n" in capsys.readouterr().out
