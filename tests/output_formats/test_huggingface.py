"""Parquet versions in Hugging Face `datasets` and in TRL."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import synthetic_datasets
from support.builds import CHECKOUT, build_files, build_rows, make_rows, read_split

LABELS = ["no", "1.0", 'a: "b" #c', "---\n", "naïve 😀\x85\u2028"]


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return lambda data, **options: datasets.load_dataset(data.path, cache_dir=str(tmp_path / "cache"), **options)


@pytest.mark.parametrize("streaming", [False, True])
def test_load_dataset_gives_the_splits_and_label_names(tmp_path, load_dataset, streaming):
    columns = synthetic_datasets.make_mixed_columns()
    splits = dict.fromkeys(["train", "dev", "dev_matched", "holdout"], columns)
    data = synthetic_datasets.write_dataset(tmp_path / "v", splits, shards=[0, 2, 1], labels=LABELS, format="parquet")
    loaded = load_dataset(data, streaming=streaming)
    assert list(loaded) == list(splits)
    assert loaded["dev"].features["label_ids"].names == LABELS
    rows = list(loaded["holdout"])
    assert [list(row) for row in rows] == [list(columns)] * 3
    assert [row["input_ids"] for row in rows] == columns["input_ids"].tolist()
    assert [row["user"] for row in rows] == columns["user"].tolist()
    assert [row["tags"] for row in rows] == columns["tags"].to_pylist()


def test_load_dataset_gives_a_label_for_each_token_and_omits_an_empty_split(tmp_path, load_dataset):
    columns = {"input_ids": np.array([[5, 6, 7]]), "label_ids": np.array([[-1, 2, 0]])}
    splits = {"train": columns, "dev": {name: column[:0] for name, column in columns.items()}}
    data = synthetic_datasets.write_dataset(tmp_path / "v", splits, task="token_classification", format="parquet")
    loaded = load_dataset(data)
    assert list(loaded) == ["train"]
    assert loaded["train"].features["label_ids"].feature.names == data.labels
    assert loaded["train"][0]["label_ids"] == [-1, 2, 0]


def test_load_dataset_refuses_the_directory_of_all_versions(tmp_path, load_dataset):
    data = build_rows(tmp_path, make_rows(20), {"output.format": "parquet", "split": "none"})
    assert len(load_dataset(data)["train"]) == 20
    with pytest.raises(FileNotFoundError, match="PASS-THE-VERSION-DIRECTORY"):
        load_dataset(dataclasses.replace(data, path=str(tmp_path / "out")))


@pytest.mark.slow
def test_sft_trainer_loss_equals_that_of_separate_documents(tmp_path):
    """The trainer has a process of its own, because PyTorch's compiler cannot be imported after TensorFlow."""
    documents = {}
    for task, file_name in {"causal_lm": "articles.jsonl", "chat": "conversations.jsonl"}.items():
        files = {"train": str(CHECKOUT / "configs/samples" / file_name)}
        keys = {"tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct", "task": {"type": task, "max_length": 256}}
        packed = build_files(tmp_path / task, files, keys | {"output.format": "parquet"})
        separate = build_files(tmp_path / task, files, keys | {"task.packing": "none", "task.pad": False})
        assert 1 < packed.split("train").records <= 8 < separate.split("train").records  # One batch holds 8.
        documents[packed.path] = read_split(separate)

    (tmp_path / "documents.json").write_text(json.dumps(documents))
    command = [sys.executable, "-P", Path(__file__).with_name("train_trl.py"), tmp_path / "documents.json", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert process.returncode == 0, process.stderr[-3000:]
    actual, expected = zip(*json.loads((tmp_path / "losses.json").read_text()), strict=True)
    assert len(actual) == 2 and actual == pytest.approx(expected, rel=1e-5)
