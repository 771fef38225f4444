import numpy as np
import pytest
import tensorflow as tf
from support import synthetic_datasets

from tokenbeam.dataset.codec.example_encoder import encode_examples
from tokenbeam.dataset.loaders import tf_parse


@pytest.mark.parametrize("length", [512, 7000])  # The first feature's size takes two bytes, or up to three.
@pytest.mark.parametrize(("segment_count", "parse_count"), [(128, 1), (300, 2)])
def test_long_masks_are_sliced_unless_a_value_takes_two_bytes(monkeypatch, length, segment_count, parse_count):
    columns = synthetic_datasets.make_classification_columns(6, length)
    columns["segment_ids"][3] = np.arange(length) % segment_count
    spec = {name: tf.io.FixedLenFeature(column.shape[1:], tf.int64) for name, column in columns.items()}
    calls, parse_example = [], tf.io.parse_example
    monkeypatch.setattr(tf.io, "parse_example", lambda *arguments: calls.append(arguments) or parse_example(*arguments))
    parsed = tf_parse.parse_records(
        tf.constant(encode_examples(columns).to_pylist()), spec, ["input_mask", "segment_ids"]
    )
    assert synthetic_datasets.convert_to_lists(parsed) == synthetic_datasets.convert_to_lists(columns)
    assert len(calls) == parse_count and "input_mask" not in calls[0][1]


def test_long_records_match_numpy_and_have_static_shapes(tmp_path):
    columns = synthetic_datasets.make_classification_columns(7, 600)
    columns["segment_ids"][3] = np.arange(600)
    data = synthetic_datasets.write_dataset(tmp_path, {"dev": columns})
    dataset = data.tf_data("dev", 2, as_stored=["segment_ids"])
    assert dataset.element_spec["input_mask"] == tf.TensorSpec([2, 600], tf.int32)
    assert dataset.element_spec["segment_ids"] == tf.TensorSpec([2, 600], tf.int64)
    assert list(map(synthetic_datasets.convert_to_lists, dataset)) == list(
        map(synthetic_datasets.convert_to_lists, data.numpy("dev", 2))
    )
