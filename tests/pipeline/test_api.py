"""`build` with objects, and the public transforms."""

import json
from pathlib import Path

import apache_beam as beam
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from support.builds import (
    build_files,
    build_rows,
    create_small_vocabulary,
    load_reference_tokenizer,
    make_config,
    make_rows,
    read_split,
    read_split_in_input_order,
)

from tokenbeam.dataset import ConfigError, Dataset
from tokenbeam.pipeline import Tokenize, WriteDataset

ROWS = make_rows(60)
UNSPLIT = {"split": "none"}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    records = read_split_in_input_order(build_rows(tmp_path_factory.mktemp("files"), ROWS, UNSPLIT))
    assert len(records) == len(ROWS)
    return records


@pytest.mark.parametrize(
    "make_table",
    [
        lambda rows: pd.DataFrame(rows, index=range(99, 39, -1)),
        pytest.param(pa.Table.from_pylist, marks=pytest.mark.slow),
        pytest.param(list, marks=pytest.mark.slow),
    ],
)
def test_table_gives_same_records_as_file(tmp_path, expected, make_table):
    dataset = build_files(tmp_path, make_table(ROWS), UNSPLIT)
    assert read_split_in_input_order(dataset) == expected
    assert build_files(tmp_path, make_table(ROWS), UNSPLIT) == dataset
    assert build_files(tmp_path, make_table(ROWS[::-1]), UNSPLIT) != dataset


def test_dataframe_with_numbers_and_missing_values(tmp_path):
    frame = pd.DataFrame(
        {0: ["good", 7, None, float("nan")], 1: pd.Categorical(["b", "a", "a", "a"]), "other": [{}, [], 1, "x"]}
    )
    dataset = build_files(tmp_path, frame, UNSPLIT | {"task.text": 0, "task.label": 1})
    assert (dataset.manifest.rows.kept, dataset.manifest.rows.empty) == (2, 2)
    assert [record["label_ids"] for record in read_split_in_input_order(dataset)] == [1, 0]


def test_dataset_dict_keeps_splits_label_names_and_selection(tmp_path, expected):
    import datasets

    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["pos", "neg"])})
    train = datasets.Dataset.from_list(ROWS, features)
    test = datasets.Dataset.from_dict({"text": ["good"], "label": [-1]}, features)
    dataset = build_files(tmp_path, datasets.DatasetDict(train=train.select(range(59, 9, -1)), test=test))
    assert dataset.labels == ["pos", "neg"]
    assert [(record["input_ids"], 1 - record["label_ids"]) for record in read_split_in_input_order(dataset)] == [
        (record["input_ids"], record["label_ids"]) for record in expected[:9:-1]
    ]
    assert [record["label_ids"] for record in read_split(dataset, "test")] == [-1]


@pytest.mark.slow
def test_tokenizer_object_keeps_added_tokens(tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    tokenizer.add_tokens(["tokenbeam"])
    dataset = build_rows(tmp_path, [{"text": "I like TokenBeam", "label": 1}], UNSPLIT | {"tokenizer": tokenizer})
    assert (
        read_split(dataset)[0]["input_ids"][:5]
        == tokenizer("I like TokenBeam")["input_ids"]
        == [101, 1045, 2066, 30522, 102]
    )
    assert len(AutoTokenizer.from_pretrained(f"{dataset.path}/tokenizer")) == 30523


def test_rejects_object_that_is_not_a_table(tmp_path):
    with pytest.raises(ConfigError, match="cannot be converted to a table"):
        build_files(tmp_path, object())


def test_write_dataset_in_user_pipeline(tmp_path, expected):
    config = make_config(tmp_path, None, {"dedup": "exact"})
    del config["input"]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        train = pipeline | "Train" >> beam.Create(ROWS + ROWS[:5]) | beam.Map(lambda row: beam.Row(**row))
        version_directory = {"train": train, "test": pipeline | "Test" >> beam.Create(["good", "bad"])} | WriteDataset(
            config
        )
        assert_that(
            version_directory | beam.Map(lambda directory: str(Path(directory).parent)),
            equal_to([str(tmp_path / "out")]),
        )
    dataset = Dataset.open(tmp_path / "out")

    def normalize_records(records):
        return sorted(json.dumps(record | {"example_id": 0}, sort_keys=True) for record in records)

    assert normalize_records(read_split(dataset)) == normalize_records(expected)
    assert (dataset.manifest.rows.duplicate, dataset.split("test").records) == (5, 2)
    assert not list((tmp_path / "out/.work").glob("runs/*/input/*"))


@pytest.mark.slow
def test_write_dataset_splits_one_collection(tmp_path):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = (
            pipeline
            | beam.Create([row | {"image": b"\xff", 7: None} for row in ROWS])
            | WriteDataset(make_config(tmp_path, None, {"tokenizer": create_small_vocabulary()}))
        )
    from_file = build_rows(tmp_path / "file", ROWS)
    assert [split.rows for split in Dataset.open(tmp_path / "out").manifest.splits.values()] == [
        split.rows for split in from_file.manifest.splits.values()
    ]


def test_tokenize_adds_transformers_ids():
    tokenizer, texts = load_reference_tokenizer("FacebookAI/roberta-base"), ["Hello, world", "", " naïve </s> 東京"]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create([{"body": text} for text in texts]) | Tokenize(tokenizer, text="body")
        assert_that(rows, equal_to([{"body": text, "input_ids": tokenizer(text)["input_ids"]} for text in texts]))


def test_dict_rows_may_have_different_keys(tmp_path):
    rows = [{"text": "good", "label": "a", "extra": {}}, {"text": 7, "label": "b", "more": "bad"}]
    dataset = build_files(tmp_path, rows, UNSPLIT | {"task.text": ["text", "more"]})
    assert [sum(record["input_mask"]) for record in read_split_in_input_order(dataset)] == [3, 4]


@pytest.mark.slow
def test_joins_field_that_only_last_row_has(tmp_path):
    rows = [*make_rows(30_000), {"text": "good", "more": "bad", "label": "pos"}]
    dataset = build_rows(tmp_path, rows, UNSPLIT | {"task.text": ["text", "more"], "output.shuffle": False})
    assert sum(read_split(dataset)[-1]["input_mask"]) == 4
