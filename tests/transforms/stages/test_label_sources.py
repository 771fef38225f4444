"""Class names, placeholders and numbers: the ways in which a file's labels can be misread."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.builds import (
    build_files,
    build_rows,
    make_rows,
    read_split_assignments,
    read_split_in_input_order,
    write_jsonl,
)

from tokenbeam.dataset import ConfigError, TokenbeamError

STARS = ["1", "2", "3", "4", "5"]
UNSPLIT = {"split": "none"}
MAPS = """
def clean_text(row):
    return row | {"text": row["text"].upper(), "label": int(row["label"])}

def binarize(row):
    return row | {"label": int(row["label"] >= 3)}

def add_one(row):
    return row | {"label": row["label"] + 1}
"""


def write_class_parquet(path, class_names, class_numbers):
    table = pa.table({"text": [f"app {index}" for index in range(len(class_numbers))], "label": class_numbers})
    features = {"label": {"_type": "ClassLabel", "names": class_names}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    return str(path)


def read_labels(dataset, split="train"):
    return [dataset.labels[record["label_ids"]] for record in read_split_in_input_order(dataset, split)]


def read_values(dataset, name="label_ids", split="train"):
    return [record[name] for record in read_split_in_input_order(dataset, split)]


@pytest.fixture
def map_functions(tmp_path, monkeypatch):
    (tmp_path / "class_maps.py").write_text(MAPS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"task.labels": [5, 4, 3, 2, 1]}, STARS),
        ({"task.labels": [0, 1, 2, 3, 4]}, ["0", "1", "2", "3", "4"]),
        ({"task.label": 1}, STARS),
        ({"task.label": "LABEL"}, STARS),
        ({"input.map": "class_maps:clean_text"}, STARS),
        ({"input.map": "class_maps:binarize"}, ["0", "0", "0", "1", "1"]),
        ({"input.map": "class_maps:add_one", "task.labels": STARS}, STARS),
    ],
)
def test_class_numbers_get_the_right_names(tmp_path, map_functions, keys, expected):
    path = write_class_parquet(tmp_path / "rows.parquet", STARS, [0, 1, 2, 3, 4])
    assert read_labels(build_files(tmp_path, path, UNSPLIT | keys)) == expected


def test_class_numbers_remapped_in_only_some_files_are_refused(tmp_path, map_functions):
    files = [write_class_parquet(tmp_path / f"{number}.parquet", STARS, [number]) for number in (0, 4)]
    with pytest.raises(TokenbeamError, match=r"input\.map changes the class numbers"):
        build_files(tmp_path, files, UNSPLIT | {"input.map": "class_maps:binarize"})


def test_withheld_class_number_is_not_the_class_named_minus_one(tmp_path):
    names = ["-1", "0", "1"]
    train = write_class_parquet(tmp_path / "train.parquet", names, [0, 1, 2])
    dataset = build_files(
        tmp_path, {"train": train, "test": write_class_parquet(tmp_path / "t.parquet", names, [-1, 0])}
    )
    assert (read_labels(dataset), read_values(dataset, split="test")) == (names, [-1, 0])


def test_regression_is_labelled_unless_all_held_out_values_are_placeholders(tmp_path):
    files = {"train": write_class_parquet(tmp_path / "train.parquet", STARS, [0, 4])}
    for split, labels in {"dev": [-1, 0.5], "test": [-1, -1.0]}.items():
        files[split] = write_jsonl(tmp_path / f"{split}.jsonl", [{"text": "good", "label": label} for label in labels])
    dataset = build_files(tmp_path, files, {"task.type": "regression", "dedup": "exact"})
    assert dataset.labels == []
    assert [(split.labelled, split.rows) for split in dataset.manifest.splits.values()] == [
        (True, 2),
        (True, 2),
        (False, 2),
    ]


def test_dedup_keeps_rows_whose_label_is_withheld(tmp_path):
    test_rows = [{"text": "good", "label": label} for label in (-1, -1, "pos", "pos")]
    files = {
        "train": write_jsonl(tmp_path / "a.jsonl", make_rows(9)),
        "test": write_jsonl(tmp_path / "b.jsonl", test_rows),
    }
    assert read_values(build_files(tmp_path, files, {"dedup": "exact"}), "example_id", "test") == [0, 1, 2]


@pytest.mark.parametrize("labels", [[0, 1], ["neg", "pos"], [1, 2]])
def test_minus_one_in_train_needs_a_label_list(tmp_path, labels):
    rows = [{"text": f"app {index}", "label": label} for index, label in enumerate([*labels, -1])]
    with pytest.raises(TokenbeamError, match=r"(?s)label -1 occurs 1 times in train.*task\.labels"):
        build_rows(tmp_path, rows, UNSPLIT)
    assert read_values(build_rows(tmp_path, rows, UNSPLIT | {"task.labels": labels, "input.max_bad_rows": 1})) == [0, 1]
    assert read_values(build_rows(tmp_path, rows, UNSPLIT | {"task.labels": [*labels, -1]})) == [0, 1, 2]


@pytest.mark.parametrize("name", ["lable", "labels"])
def test_misspelt_label_column_in_a_test_split_is_refused(tmp_path, name):
    test = write_jsonl(tmp_path / "b.jsonl", [{"text": "good", name: "pos"}])
    with pytest.raises(ConfigError, match=rf"b\.jsonl.*no column 'label'.*'{name}'"):
        build_files(tmp_path, {"train": write_jsonl(tmp_path / "a.jsonl", make_rows(9)), "test": test})


@pytest.mark.parametrize("name", ["prices.tsv", "prices.csv"])
def test_decimal_mark_is_decided_for_the_whole_file(tmp_path, small_blocks, name):
    delimiter = "\t" if name.endswith("tsv") else ";"
    prices = ["950", "250.000"] * 400 + ["1.250.000"]
    lines = [f"text{delimiter}label", *(f"app {index}{delimiter}{price}" for index, price in enumerate(prices))]
    (tmp_path / name).write_text("\n".join(lines))
    dataset = build_files(tmp_path, str(tmp_path / name), UNSPLIT | {"task.type": "regression"})
    assert read_values(dataset) == [950, 250_000] * 400 + [1_250_000]


def test_carried_float_that_float32_would_corrupt_needs_a_type(tmp_path):
    rows = [row | {"user": 31_415_926_501.0 + index} for index, row in enumerate(make_rows(3))]
    with pytest.raises(TokenbeamError, match=r"line 1: its 'user', 31415926501, would become .* \{user: int64\}"):
        build_rows(tmp_path, rows, UNSPLIT | {"task.carry": ["user"]})
    dataset = build_rows(tmp_path, rows, UNSPLIT | {"task.carry": {"user": "int64"}})
    assert read_values(dataset, "user") == [row["user"] for row in rows]


def test_group_key_is_the_same_as_integer_float_and_text(tmp_path):
    for index, dtype in enumerate([pa.int64(), pa.float64(), pa.string()]):
        users = pa.array(range(10**15, 10**15 + 50)).cast(dtype)
        table = pa.Table.from_pylist(make_rows(50, seed=index)).append_column("user", users)
        pq.write_table(table, tmp_path / f"{index}.parquet")
    splits = read_split_assignments(build_files(tmp_path, f"{tmp_path}/*.parquet", {"split.group_by": "user"}))
    assert splits == {index: splits[index % 50] for index in range(150)}
    assert len(set(splits.values())) == 3
