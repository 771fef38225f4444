"""Other libraries open a version through its metadata files, without tokenbeam."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tensorflow_transform as tft
from support import synthetic_datasets

from tokenbeam.dataset.metadata.tft import read_features

UNUSUAL_LABELS = [["a b", "é", "007"], ["two\nlines", " b", ""], ["a\u2028b", "b", "c"]]


def test_tf_transform_parses_the_shards_with_the_schema(tmp_path):
    columns = synthetic_datasets.make_mixed_columns()
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns})
    output = tft.TFTransformOutput(data.path)
    spec = output.transformed_feature_spec()
    assert spec["input_ids"] == tf.io.FixedLenFeature([8], tf.int64)
    assert spec["score"] == tf.io.FixedLenFeature([], tf.float32)
    assert spec["text"] == tf.io.FixedLenFeature([], tf.string)
    assert spec["clicks"] == tf.io.VarLenFeature(tf.int64)
    assert {name: (feature.dtype, feature.shape) for name, feature in read_features(data.path).items()} == {
        name: (feature.dtype, feature.shape) for name, feature in data.manifest.features.items()
    }

    [records] = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{data.path}/train/*")).batch(3)
    np.testing.assert_array_equal(tf.io.parse_example(records, spec)["input_ids"], columns["input_ids"])
    domain = output.transformed_domains()["label_ids"]
    assert (domain.min, domain.max, domain.is_categorical) == (0, 2, True)
    assert output.num_buckets_for_transformed_feature("label_ids") == 3


@pytest.mark.parametrize("labels", UNUSUAL_LABELS)
def test_tf_transform_reads_labels_unchanged(tmp_path, labels):
    output = tft.TFTransformOutput(
        synthetic_datasets.write_dataset(
            tmp_path, {"train": synthetic_datasets.make_classification_columns(3)}, labels=labels
        ).path
    )
    assert [label.decode() for label in output.vocabulary_by_name("label_ids")] == labels
    assert output.vocabulary_size_by_name("label_ids") == 3


def test_tfds_reads_every_kind_of_feature(tmp_path):
    columns = synthetic_datasets.make_mixed_columns() | {"label_ids": np.array([2, -1, 0])}
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns, "dev_matched": columns}, shards=[2, 1])
    builder = tfds.builder_from_directory(data.path)
    assert builder.info.features["label_ids"].names == data.labels
    assert {name: split.num_examples for name, split in builder.info.splits.items()} == {"train": 3, "dev_matched": 3}

    rows = sorted(tfds.as_numpy(builder.as_dataset(split="dev_matched")), key=lambda row: row["example_id"])
    for name in "input_ids", "label_ids", "user", "score":
        np.testing.assert_array_equal([row[name] for row in rows], columns[name])
    assert [row["clicks"].tolist() for row in rows] == [[1, 300], [], [5]]
    assert [row["text"].decode() for row in rows] == columns["text"].to_pylist()
    assert [int(row["example_id"]) for row in builder.as_dataset(split="train[2:]")] == [2]


def test_tfds_reads_a_label_for_each_token(tmp_path):
    columns = synthetic_datasets.make_classification_columns(2, length=3) | {
        "label_ids": np.array([[-1, 2, 0], [1, -1, -1]])
    }
    builder = tfds.builder_from_directory(
        synthetic_datasets.write_dataset(tmp_path, {"train": columns}, task="token_classification").path
    )
    assert builder.info.features["label_ids"].names == ["bad", "fair", "good"]
    assert [row["label_ids"].numpy().tolist() for row in builder.as_dataset(split="train")] == [[-1, 2, 0], [1, -1, -1]]


def test_tfds_skips_empty_shards_and_splits(tmp_path):
    synthetic_datasets.write_dataset(
        tmp_path / "shard", {"train": synthetic_datasets.make_classification_columns(3)}, shards=[2, 0, 1]
    )
    synthetic_datasets.write_dataset(
        tmp_path / "split",
        {
            "train": synthetic_datasets.make_classification_columns(3),
            "dev": synthetic_datasets.make_classification_columns(0),
        },
    )
    for name in "shard", "split":
        assert len(list(tfds.builder_from_directory(tmp_path / name).as_dataset(split="all"))) == 3


@pytest.mark.parametrize(
    ("labels", "names"),
    [(UNUSUAL_LABELS[0], UNUSUAL_LABELS[0]), *((labels, list("012")) for labels in UNUSUAL_LABELS[1:])],
)
def test_tfds_uses_ids_for_labels_it_would_alter(tmp_path, labels, names):
    data = synthetic_datasets.write_dataset(
        tmp_path, {"train": synthetic_datasets.make_classification_columns(3)}, labels=labels
    )
    assert tfds.builder_from_directory(data.path).info.features["label_ids"].names == names


def test_model_garden_metadata_has_sizes_and_task_fields(tmp_path):
    sizes = {"train": 5, "dev_matched": 3, "dev_mismatched": 2}
    synthetic_datasets.write_dataset(
        tmp_path, {name: synthetic_datasets.make_classification_columns(size) for name, size in sizes.items()}
    )
    assert json.loads((tmp_path / "input_meta_data").read_text()) == {
        "processor_type": "classification",
        "task_type": "bert_classification",
        "max_seq_length": 8,
        "num_labels": 3,
        "eval_data_size": 3,
        **{f"{name}_data_size": size for name, size in sizes.items()},
    }


@pytest.mark.parametrize(
    ("task", "split", "label_ids", "expected_min"),
    [
        ("classification", "dev", [2], 0),
        ("classification", "test", [-1], -1),
        ("token_classification", "dev", [[-1, 2] * 4], -1),
    ],
)
def test_label_domain_covers_stored_values(tmp_path, task, split, label_ids, expected_min):
    data = synthetic_datasets.write_dataset(
        tmp_path,
        {split: synthetic_datasets.make_classification_columns(1) | {"label_ids": np.array(label_ids)}},
        task=task,
    )
    domain = tft.TFTransformOutput(data.path).transformed_domains()["label_ids"]
    assert (domain.min, domain.max) == (expected_min, 2)
