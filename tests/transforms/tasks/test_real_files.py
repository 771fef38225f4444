"""Builds public data, reads it with TensorFlow and tf.Transform's feature spec, and compares it with transformers."""

import csv
import json
from collections import Counter

import numpy as np
import pytest
from support.builds import build_files, load_reference_tokenizer
from support.tokenization import BERT, GPT2, MULTILINGUAL, ROBERTA

from tokenbeam.dataset.native_libraries import preload_triton

pytestmark = pytest.mark.slow


def parse_split(data, *splits):
    preload_triton()  # Later tests in this process import PyTorch's models.
    import tensorflow as tf
    import tensorflow_transform as tft

    spec = tft.TFTransformOutput(data.path).transformed_feature_spec()
    assert all(isinstance(feature, tf.io.FixedLenFeature) for feature in spec.values())
    paths = [f"{data.path}/{shard.path}" for split in splits for shard in data.split(split).shards]
    [batch] = tf.data.TFRecordDataset(paths).batch(1 << 20)
    return {name: values.numpy() for name, values in tf.io.parse_example(batch, spec).items()}


def read_table(path, **options):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **options))


def assert_equal(actual, name, length, labels, *texts):
    options = {"truncation": True, "padding": "max_length", "return_token_type_ids": True, "return_tensors": "np"}
    expected = load_reference_tokenizer(name)(*texts, max_length=length, **options)
    order = np.argsort(actual["example_id"])
    names = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}
    for feature_name, reference_name in names.items():
        np.testing.assert_array_equal(actual[feature_name][order], expected[reference_name])
    np.testing.assert_array_equal(actual["label_ids"][order], np.array(labels, actual["label_ids"].dtype))


@pytest.mark.parametrize(
    ("directory", "name", "text", "label", "min_label"),
    [("google_play", BERT, "content", "score", 1), ("chinese", MULTILINGUAL, "review", "label", 0)],
)
def test_reviews(tmp_path, real_data, directory, name, text, label, min_label):
    rows = [row for path in sorted((real_data / "reviews" / directory).iterdir()) for row in read_table(path)]
    keys = {"tokenizer": load_reference_tokenizer(name), "task.text": text, "task.label": label, "task.max_length": 64}
    data = build_files(tmp_path, str(real_data / "reviews" / directory), keys)
    actual = parse_split(data, "train", "dev", "test")
    kept_indices = sorted(actual["example_id"].tolist())
    kept_rows = [rows[index] for index in kept_indices]
    labels = [int(row[label]) - min_label for row in kept_rows]
    assert_equal(actual, name, 64, labels, [row[text] for row in kept_rows])

    # The only missing rows are twins: held-out rows whose token ids are in another split.
    ids = load_reference_tokenizer(name)([row[text] for row in rows], max_length=64, truncation=True)["input_ids"]
    assert {tuple(ids[index]) for index in kept_indices} == set(map(tuple, ids))
    assert len(set(kept_indices)) == len(rows) - data.manifest.rows.duplicate


@pytest.mark.parametrize(
    ("directory", "name", "task", "sizes"),
    [
        ("MRPC", BERT, {"text": "#1 String", "text_pair": "#2 String", "label": "Quality"}, [3668, 408, 1725]),
        (
            "STS-B",
            ROBERTA,
            {"type": "regression", "text": "sentence1", "text_pair": "sentence2", "label": "score"},
            [5749, 1500, 1379],
        ),
    ],
)
def test_glue_without_preset(tmp_path, real_data, directory, name, task, sizes):
    files = {split: str(real_data / f"glue/{directory}/{split}.tsv") for split in ("train", "dev", "test")}
    keys = {"tokenizer": load_reference_tokenizer(name), "task": {"type": "classification", "max_length": 48, **task}}
    data = build_files(tmp_path, files, keys)
    for (split, path), size in zip(files.items(), sizes, strict=True):
        rows = read_table(path, delimiter="\t", quoting=csv.QUOTE_NONE)
        assert len(rows) == size
        labels = [float(row.get(task["label"], -1)) for row in rows]
        texts = ([row[task[key]] for row in rows] for key in ("text", "text_pair"))
        assert_equal(parse_split(data, split), name, 48, labels, *texts)


@pytest.mark.parametrize("packing", ["best_fit", "concat", "none"])
def test_documents(tmp_path, real_data, packing):
    path, eos = real_data / "documents/c4_demo.jsonl", load_reference_tokenizer(GPT2).eos_token_id
    texts = [json.loads(line)["text"] for line in path.read_bytes().splitlines()]
    expected = [(*ids, eos) for ids in load_reference_tokenizer(GPT2)(texts, verbose=False)["input_ids"]]
    task = {"type": "causal_lm", "max_length": 512, "packing": packing}
    # Shuffled `concat` records cannot be joined back into documents.
    keys = {
        "tokenizer": load_reference_tokenizer(GPT2),
        "task": task,
        "output.shuffle": packing != "concat",
    }
    actual = parse_split(build_files(tmp_path, {"train": str(path)}, keys), "train")
    is_real = actual["input_mask"] == 1
    tokens = actual["input_ids"][is_real]
    if packing == "concat":
        starts = np.flatnonzero(tokens == eos)[:-1] + 1
    else:
        positions = actual["positions"][is_real] if packing == "best_fit" else np.nonzero(is_real)[1]
        starts = np.flatnonzero(positions == 0)[1:]
        expected = [ids[start : start + 512] for ids in expected for start in range(0, len(ids), 512)]
    assert Counter(tuple(piece.tolist()) for piece in np.split(tokens, starts)) == Counter(expected)
