"""`Dataset.locate_records`, and matching the output of Keras's `predict` to the input's rows."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from support import synthetic_datasets
from support.builds import CHECKOUT, build_files, make_rows

from tokenbeam.dataset import ConfigError, Dataset


def write_csv(path, seed, row_count):
    """Write rows among which some are dropped, span two lines, or follow a blank line."""
    frame = pd.DataFrame(make_rows(row_count, seed), columns=["text", "label"])
    frame.loc[1::7, "text"] = ""
    frame.loc[2::7, "text"] += "\nfine"
    path.parent.mkdir(exist_ok=True)
    path.write_text(frame.to_csv(index=False).replace("pos\n", "pos\n\n", 1))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reviews")
    for seed, (name, row_count) in enumerate({"z/a": 40, "z/b": 25, "t/a": 9, "t/b": 0, "t/c": 1, "t/d": 16}.items()):
        write_csv(directory / f"{name}.csv", seed, row_count)
    files = {"train": f"{directory}/z", "test": f"{directory}/t"}
    return build_files(directory, files, {"split.ratios": {"train": 0.7, "dev": 0.3}, "output.shards": 3})


def read_source_texts(rows):
    frames = {path: pd.read_csv(path) for path in set(rows["file"])}
    return [frames[path]["text"][row] for path, row in zip(rows["file"], rows["row"], strict=True)]


def assert_rows_match_records(data):
    for name, split in data.manifest.splits.items():
        rows, records = data.locate_records(name), data.head(name, split.records)
        assert rows["example_id"].tolist() == records["example_id"].tolist() != sorted(rows["example_id"])
        assert data.encode(read_source_texts(rows))["input_ids"].tolist() == records["input_ids"].tolist()


def test_rows_of_given_and_divided_splits(data, monkeypatch):
    monkeypatch.setattr("tokenbeam.dataset.source_rows._TOKENS_PER_READ", 200)
    assert_rows_match_records(data)


def test_rows_of_several_sources(tmp_path):
    for seed, name in enumerate("abcd"):
        write_csv(tmp_path / f"{name}.csv", seed, 10 + seed)
    sources = {
        "web": {"files": {"train": f"{tmp_path}/d.csv", "test": f"{tmp_path}/c.csv"}},
        "books": {"files": {"train": f"{tmp_path}/b.csv", "test": f"{tmp_path}/a.csv"}},
    }
    assert_rows_match_records(build_files(tmp_path, None, {"input": {"sources": sources}}))


def test_keras_predictions_match_their_source_rows(data):
    inputs = {name: keras.Input((32,), dtype="int32", name=name) for name in ("input_ids", "input_mask", "segment_ids")}
    embeddings = keras.layers.Embedding(data.manifest.tokenizer.vocab_size, 4)(inputs["input_ids"])
    model = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(embeddings, mask=inputs["input_mask"]))
    expected = model.predict(data.encode(read_source_texts(data.locate_records("train"))), verbose=0)
    assert len(np.unique(expected.round(5), axis=0)) == len(expected)
    assert len(expected) % 11, "the last batch must be a partial one"

    predictions = model.predict(data.tf_data("train", 11, shuffle=False, keras=True), verbose=0)
    np.testing.assert_allclose(predictions, expected, atol=1e-6)
    with pytest.warns(UserWarning, match="structure of `inputs`"):  # A task without labels has no `keras=True`.
        predictions = model.predict(data.tf_data("train", 11, shuffle=False), verbose=0)
    np.testing.assert_allclose(predictions[: len(expected)], expected, atol=1e-6)


@pytest.mark.slow
def test_padding_rows_follow_the_predictions_under_a_keras_distribution(data):
    code = """
import json, sys, keras
from tokenbeam.dataset import Dataset
keras.distribution.set_distribution(keras.distribution.DataParallel())
class Identity(keras.Model):
    def call(self, features):
        return features["input_ids"]
batches = Dataset.open(sys.argv[1]).tf_data("test", 8, keras=True)
print(json.dumps(Identity().predict(batches, verbose=0).tolist()))
"""
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    output = subprocess.check_output([sys.executable, "-c", code, data.path], env=environment, text=True)
    predictions = json.loads(output.splitlines()[-1])
    expected = data.encode(read_source_texts(data.locate_records("test")))["input_ids"].tolist()
    assert len(predictions) > len(expected)
    assert predictions[: len(expected)] == expected


def test_released_version_has_no_row_counts():
    data = Dataset.open(CHECKOUT / "tests/dataset/released/format-1")
    rows = data.locate_records("dev")
    assert rows["row"].tolist() == data.head("dev", 100)["example_id"].tolist()
    assert set(rows["file"]) == {"/data/rows.jsonl"}
    data.manifest.inputs *= 2
    with pytest.raises(ConfigError, match="does not record the row count"):
        data.locate_records("dev")


def test_task_without_example_ids_is_refused(tmp_path):
    data = synthetic_datasets.write_dataset(tmp_path, {"train": {"input_ids": np.ones((2, 4), int)}}, task="causal_lm")
    with pytest.raises(ConfigError, match="have no example_id"):
        data.locate_records("train")
