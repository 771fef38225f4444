import json
import re

import pytest
from support.builds import (
    build_files,
    build_rows,
    make_rows,
    read_dropped_rows,
    read_split_in_input_order,
    run_cli,
    write_config,
    write_jsonl,
)

from tokenbeam.dataset import Dataset, TokenbeamError
from tokenbeam.dataset.reporting.findings import list_finding_messages
from tokenbeam.pipeline.config import yaml_file

UNSPLIT = {"split": "none"}


def make_labelled_rows(labels):
    return [{"text": f"app {index}", "label": label} for index, label in enumerate(labels)]


@pytest.mark.parametrize(
    ("input_labels", "labels", "ids"),
    [
        ([10, 9, "-3", 2.5], ["-3", "2.5", "9", "10"], [3, 2, 0, 1]),
        ([1, 1.0, "1.0", " 1 ", 0], ["0", "1"], [1, 1, 1, 1, 0]),
        (["pos", "Pos ", "pos", "NEG"], ["NEG", "pos"], [1, 1, 1, 0]),
        (["NA", "null", "007", "7"], ["007", "7", "NA", "null"], [2, 3, 0, 1]),
        ([True, False, "true"], ["false", "true"], [1, 0, 1]),
    ],
)
def test_labels_are_normalized_and_sorted(tmp_path, input_labels, labels, ids):
    dataset = build_rows(tmp_path, make_labelled_rows(input_labels), UNSPLIT)
    assert (dataset.labels, [record["label_ids"] for record in read_split_in_input_order(dataset)]) == (labels, ids)


def test_label_list_sets_ids_and_distinguishes_case(tmp_path):
    dataset = build_rows(
        tmp_path, make_labelled_rows(["a", "A", "B"]), UNSPLIT | {"task.labels": ["b", "a", "A", "unused"]}
    )
    assert [record["label_ids"] for record in read_split_in_input_order(dataset)] == [1, 2, 0]
    assert dataset.split("train").label_counts == {"b": 1, "a": 1, "A": 1}


def test_unlisted_label_is_a_bad_row(tmp_path):
    overrides = UNSPLIT | {"task.labels": ["a", "b"]}
    with pytest.raises(TokenbeamError, match=r'line 3: its label .-. is not in task.labels.*\["a", "b", "-"\]'):
        build_rows(tmp_path, make_labelled_rows("ab-a"), overrides)
    dataset = build_rows(tmp_path, make_labelled_rows("ab-a"), overrides | {"input.max_bad_rows": 1})
    assert [row["position"] for row in read_dropped_rows(dataset)] == [3]
    assert [record["example_id"] for record in read_split_in_input_order(dataset)] == [0, 1, 3]


def test_label_ids_are_stable_and_new_label_stops_build(tmp_path):
    first = build_rows(tmp_path, make_labelled_rows("bcd"), UNSPLIT)
    without_b = build_rows(tmp_path, make_labelled_rows("ddc"), UNSPLIT)
    assert (without_b.labels, [record["label_ids"] for record in read_split_in_input_order(without_b)]) == (
        first.labels,
        [2, 2, 1],
    )
    with pytest.raises(TokenbeamError, match=r"task\.labels") as error_info:
        build_rows(tmp_path, make_labelled_rows("abc"), UNSPLIT)
    assert Dataset.open(tmp_path / "out") == without_b

    line = re.search("labels: .*", str(error_info.value))[0]
    accepted = build_rows(
        tmp_path, make_labelled_rows("abc"), UNSPLIT | {"task.labels": yaml_file.parse_yaml(line, "")["labels"]}
    )
    assert accepted.labels == ["b", "c", "d", "a"]
    assert accepted.manifest.work.tokenized_bytes == 0


def test_changed_label_column_resets_labels(tmp_path):
    rows = [row | {"stars": index % 3} for index, row in enumerate(make_rows(30))]
    build_rows(tmp_path, rows)
    assert build_rows(tmp_path, rows, {"task.label": "stars", "gates.stable_ids": False}).labels == ["0", "1", "2"]


def test_partly_labelled_split_is_refused(tmp_path):
    tests = [
        write_jsonl(tmp_path / "b.jsonl", make_labelled_rows("ab")),
        write_jsonl(tmp_path / "c.jsonl", [{"text": "bad"}]),
    ]
    with pytest.raises(TokenbeamError, match="'test', 1 rows have no label and 2 have one"):
        build_files(tmp_path, {"train": write_jsonl(tmp_path / "a.jsonl", make_labelled_rows("ab")), "test": tests})


@pytest.mark.parametrize("overrides", [{}, {"task.labels": [0, 1]}])
def test_minus_one_in_test_is_unlabelled_unless_train_has_it(tmp_path, overrides):
    test = write_jsonl(tmp_path / "b.jsonl", make_labelled_rows([-1, -1]))
    dataset = build_files(
        tmp_path, {"train": write_jsonl(tmp_path / "a.jsonl", make_labelled_rows([0, 1])), "test": test}, overrides
    )
    assert (dataset.labels, dataset.split("test").labelled) == (["0", "1"], False)
    assert [record["label_ids"] for record in read_split_in_input_order(dataset, "test")] == [-1, -1]
    signs = build_files(
        tmp_path / "signs", {"train": write_jsonl(tmp_path / "c.jsonl", make_labelled_rows([1, -1])), "test": test}
    )
    assert (signs.labels, signs.split("test").label_counts) == (["-1", "1"], {"-1": 2})


def test_unlabelled_dev_is_reported(tmp_path):
    dev = write_jsonl(tmp_path / "b.jsonl", [{"text": "good", "sentiment": "a"}])
    dataset = build_files(tmp_path, {"train": write_jsonl(tmp_path / "a.jsonl", make_labelled_rows("ab")), "dev": dev})
    assert any(finding.startswith("dev has no labels") for finding in list_finding_messages(dataset.manifest))


def test_dry_run_reports_same_labels_as_build(tmp_path):
    files = {"train": write_jsonl(tmp_path / "a.jsonl", make_labelled_rows([0, 1]))}
    files["test"] = write_jsonl(tmp_path / "b.jsonl", make_labelled_rows([-1, -1]))
    summary = json.loads(run_cli("build", write_config(tmp_path, files), "--dry-run", "--json").stdout)
    assert summary["labels"] == build_files(tmp_path, files).labels == ["0", "1"]


def test_tags_are_merged_by_canonical_value_and_only_from_kept_rows(tmp_path):
    rows = [
        {"tokens": ["a"], "tags": ["dropped", "x"]},
        {"tokens": ["a", "good"], "tags": [" x", "1.0"]},
        {"tokens": ["a", "good"], "tags": ["x", "1"]},
        {"tokens": ["a", "app"], "tags": ["1", "x "]},
    ]
    config = {"task": {"type": "token_classification", "max_length": 4}, "input.max_bad_rows": 1, "dedup": "exact"}
    data = build_rows(tmp_path, rows, config | UNSPLIT)
    assert data.manifest.labels == ["1", "x"]
    assert [list(record["label_ids"]) for record in read_split_in_input_order(data)] == [[-1, 1, 0, -1], [-1, 0, 1, -1]]
