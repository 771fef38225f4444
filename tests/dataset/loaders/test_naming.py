"""Names and labels for each task. Every split here has one record, so the second row of a batch is padding."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import synthetic_datasets

from tokenbeam.dataset import ConfigError
from tokenbeam.dataset.codec.tfrecord import unframe_records
from tokenbeam.dataset.features import Role

IGNORED = -100
ENCODED = {"input_ids": [5, 6, 7, 0], "input_mask": [1, 1, 1, 0], "segment_ids": [0, 0, 1, 0]}
PACKED = {"input_ids": [5, 6, 7, 8], "input_mask": [1] * 4, "segment_ids": [1, 1, 2, 2], "positions": [0, 1, 0, 1]}
MASKED = {"masked_lm_positions": [0, 2, 0], "masked_lm_ids": [11, 12, 0], "masked_lm_weights": [1.0, 1.0, 0.0]}
SEQ2SEQ = {
    "encoder_input_tokens": [5, 1, 0],
    "encoder_input_mask": [1, 1, 0],
    "decoder_target_tokens": [6, 1, 0],
    "decoder_input_tokens": [0, 6, 1],
    "decoder_loss_weights": [1, 1, 0],
}


@pytest.fixture(autouse=True)
def plain_tf_reader(monkeypatch):
    """Replaces the graph of the global order, which is slow to create. Parsing and conversion are unchanged."""

    def read_batches(schedule, spec, padding_record, batch_size, step_bounds):
        [shard] = schedule.split.shards
        [record], _ = unframe_records(Path(schedule.options.version_directory, shard.path).read_bytes(), 0)
        return tf.data.Dataset.from_tensors([record, *[padding_record] * (batch_size - 1)])

    monkeypatch.setattr("tokenbeam.dataset.loaders.tf_order.read_batches", read_batches)


@pytest.fixture
def write_record(tmp_path):
    def write_record(task, record, split="dev"):
        return synthetic_datasets.write_dataset(
            tmp_path, {split: {name: np.array([row]) for name, row in record.items()}}, task=task
        )

    return write_record


@pytest.mark.parametrize("loader", ["numpy", "torch", "tf_data"])
@pytest.mark.parametrize(
    ("task", "record", "expected"),
    [
        (
            "classification",
            ENCODED | {"label_ids": 0},
            {
                "labels": [0, IGNORED],
                "attention_mask": [[1, 1, 1, 0], [0] * 4],
                "token_type_ids": [[0, 0, 1, 0], [0] * 4],
            },
        ),
        ("classification", ENCODED | {"label_ids": -1}, {"labels": [IGNORED, IGNORED], "label_ids": None}),
        ("regression", ENCODED | {"label_ids": -1.5}, {"labels": [-1.5], "input_ids": [[5, 6, 7, 0]]}),
        ("encode", ENCODED, {"labels": None, "input_mask": None}),
        (
            "token_classification",
            ENCODED | {"label_ids": [-1, 0, 2, -1]},
            {"labels": [[IGNORED, 0, 2, IGNORED], [IGNORED] * 4]},
        ),
        ("causal_lm", {"input_ids": [5, 0, 0], "input_mask": [1, 1, 0]}, {"labels": [[5, 0, IGNORED], [IGNORED] * 3]}),
        (
            "causal_lm",
            PACKED,
            {
                "labels": [[IGNORED, 6, IGNORED, 8], [IGNORED] * 4],
                "position_ids": [[0, 1, 0, 1], [0] * 4],
                "token_type_ids": None,
            },
        ),
        ("chat", PACKED | {"loss_mask": [0, 0, 0, 1]}, {"labels": [[IGNORED, IGNORED, IGNORED, 8], [IGNORED] * 4]}),
        ("causal_lm", PACKED, {"attention_mask": None, "use_cache": False, "segment_ids": [[1, 1, 2, 2], [0] * 4]}),
        (
            "masked_lm",
            ENCODED | MASKED | {"next_sentence_labels": [1]},
            {
                "labels": [[11, IGNORED, 12, IGNORED], [IGNORED] * 4],
                "next_sentence_label": [1, IGNORED],
                "masked_lm_ids": None,
            },
        ),
        (
            "question_answering",
            ENCODED | {"start_positions": 0, "end_positions": 2},
            {"start_positions": [0, 4], "end_positions": [2, 4]},
        ),
        (
            "seq2seq",
            SEQ2SEQ,
            {
                "input_ids": [[5, 1, 0], [0] * 3],
                "attention_mask": [[1, 1, 0], [0] * 3],
                "labels": [[6, 1, IGNORED], [IGNORED] * 3],
            },
        ),
    ],
)
def test_huggingface_labels_and_names(write_record, loader, task, record, expected):
    [batch] = getattr(write_record(task, record), loader)("dev", 2, names="huggingface")
    assert {name: synthetic_datasets.convert_to_lists(batch).get(name) for name in expected} == expected


@pytest.mark.parametrize("loader", ["numpy", "torch", "tf_data"])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("model_garden", {"input_word_ids", "input_mask", "input_type_ids", "label_ids", "is_real_example"}),
        ({"label_ids": "y", "is_real_example": "real"}, {"input_ids", "input_mask", "segment_ids", "y", "real"}),
    ],
)
def test_features_are_renamed(write_record, loader, names, expected):
    [batch] = getattr(write_record("classification", ENCODED | {"label_ids": 2}), loader)("dev", 2, names=names)
    assert set(batch) == expected


@pytest.mark.parametrize(
    ("task", "record", "split", "label", "weight"),
    [
        ("classification", ENCODED | {"label_ids": 2}, "dev", [2], [1]),
        ("classification", ENCODED | {"label_ids": 2, "weight": 0.5}, "dev", [2], [0.5]),
        ("classification", ENCODED | {"label_ids": -1}, "test", [0], [0]),
        ("regression", ENCODED | {"label_ids": -1.0}, "dev", [-1], [1]),
        ("regression", ENCODED | {"label_ids": -1.0}, "test", [0], [0]),
        ("my_task:Custom", ENCODED | {"label_ids": -1.0}, "train", [-1], [1]),
        ("causal_lm", PACKED, "dev", [[6, 0, 8, 0]], [[2, 0, 2, 0]]),
        ("masked_lm", ENCODED | MASKED, "dev", [[11, 12, 0]], [[1.5, 1.5, 0]]),
        ("seq2seq", SEQ2SEQ, "dev", [[6, 1, 0]], [[1.5, 1.5, 0]]),
        ("question_answering", ENCODED | {"start_positions": 1, "end_positions": 2}, "dev", [[1], [2]], [[1], [1]]),
    ],
)
def test_keras_labels_and_weights(write_record, task, record, split, label, weight):
    data = write_record(task, record, split)
    data.split(split).labelled = split == "dev"  # A custom task need not set it.
    [(features, *actual)] = data.tf_data(split, 2, keras=True)
    assert [np.asarray(values).tolist() for values in actual] == [label, weight]
    assert not features.keys() & {"label_ids", "masked_lm_ids", "start_positions", "weight", "is_real_example"}


def test_keras_requires_labels(write_record):
    with pytest.raises(ConfigError, match="the task 'encode' has none"):
        write_record("encode", ENCODED).tf_data("dev", 2, keras=True)


def set_roles(data, **roles):
    for name, role in roles.items():
        data.manifest.features[name].role = role
    return data


def test_features_without_task_role_are_passed_through(write_record):
    data = set_roles(write_record("classification", ENCODED | {"label_ids": 2, "weight": 72.5}), weight=Role.OTHER)
    [(features, _, weight)] = data.tf_data("dev", 2, keras=True)
    assert (features["weight"].numpy().tolist(), weight.numpy().tolist()) == ([72.5], [1])
    [batch] = set_roles(data, label_ids=Role.OTHER).numpy("dev", 2, names="huggingface")
    assert "labels" not in batch and batch["label_ids"].tolist() == [2, 0]


@pytest.mark.parametrize("loader", ["numpy", "tf_data"])
def test_declared_roles_apply_to_any_feature_names(write_record, loader):
    data = write_record("my_task:Custom", {"ids": [5, 6, 0], "valid": [1, 1, 0], "is_real_example": 0})
    set_roles(data, ids=Role.CAUSAL_TOKENS, valid=Role.TOKEN_MASK, is_real_example=Role.OTHER)
    [batch] = getattr(data, loader)("dev", 2, names="huggingface")
    assert synthetic_datasets.convert_to_lists(batch) == {
        "input_ids": [[5, 6, 0], [0] * 3],
        "attention_mask": [[1, 1, 0], [0] * 3],
        "labels": [[5, 6, IGNORED], [IGNORED] * 3],
        "is_real_example": [0, 0],
        "is_real_example_": [1, 0],
    }


@pytest.mark.parametrize("name", ["labels", "attention_mask"])
def test_carried_column_cannot_replace_model_argument(write_record, name):
    data = write_record("classification", ENCODED | {"label_ids": 2, name: 7})
    with pytest.raises(ConfigError, match=f"same name, '{name}'. Rename the carried column"):
        data.numpy("dev", 2, names="huggingface")
