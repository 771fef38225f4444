"""Shapes and corrupt records. test_example_encoder.py tests decoding of what protobuf writes."""

import numpy as np
import pytest
import tensorflow as tf
from support import synthetic_datasets

from tokenbeam.dataset.codec.example_decoder import decode_examples
from tokenbeam.dataset.codec.example_encoder import encode_examples
from tokenbeam.dataset.codec.tfrecord import CorruptRecordError
from tokenbeam.dataset.features import Feature
from tokenbeam.dataset.ragged import Ragged

FEATURES = {"a": Feature(shape=[2]), "b": Feature()}
A, B = np.array([[1, 2], [300, 4]]), np.array([6, 7])


@pytest.mark.parametrize("count", [0, 1, 2])
def test_fixed_shapes_decode_to_arrays(count):
    decoded = decode_examples(encode_examples({"a": A, "b": B}).to_pylist()[:count], FEATURES)
    np.testing.assert_array_equal(decoded["a"], A[:count])
    np.testing.assert_array_equal(decoded["b"], B[:count])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": A}, "'b' is missing"),
        ({"a": A, "c": B}, "'b' is missing"),
        ({"b": B, "a": A}, "'a' is missing, out of order"),
        ({"a": A, "b": B / 2}, "'b' is .* of another type"),
        ({"a": A[:, :1], "b": B}, "'a' has 1 values, not 2"),
        ({"a": A, "b": B, "c": B}, "a feature that the manifest does not list"),
    ],
)
def test_feature_mismatch_raises(columns, message):
    with pytest.raises(CorruptRecordError, match=message):
        decode_examples(encode_examples(columns).to_pylist(), FEATURES)


@pytest.mark.parametrize("record", [b"", b"\n", b"plain text", b"\n" + b"\xff" * 20])
def test_non_example_record_raises(record):
    with pytest.raises(CorruptRecordError, match=r"not a tf\.train\.Example"):
        decode_examples([record], FEATURES)


def test_bit_flip_raises_or_matches_protobuf():
    columns = synthetic_datasets.make_mixed_columns()
    del columns["input_mask"], columns["segment_ids"]
    features = {name: synthetic_datasets.infer_feature(column) for name, column in columns.items()}
    valid_record, other_record, _ = encode_examples(columns).to_pylist()
    accepted_count = 0
    for offset in range(len(valid_record)):
        for bit in 1, 128:
            changed = valid_record[:offset] + bytes([valid_record[offset] ^ bit]) + valid_record[offset + 1 :]
            try:
                decoded = decode_examples([other_record, changed], features)
            except CorruptRecordError:
                continue
            accepted_count += 1
            expected = tf.train.Example.FromString(changed).features.feature
            for name in "input_ids", "user", "clicks":
                actual = decoded[name].to_lists()[1] if isinstance(decoded[name], Ragged) else decoded[name][1]
                assert np.ravel(actual).tolist() == list(expected[name].int64_list.value)
    assert 0 < accepted_count < len(valid_record)


@pytest.mark.parametrize("chunk_bytes", [1, 2, 3, 7, 16])
def test_varints_and_rows_may_span_chunks(monkeypatch, chunk_bytes):
    monkeypatch.setattr("tokenbeam.dataset.codec.example_decoder._VARINT_CHUNK_BYTES", chunk_bytes)
    rows = [[], [1, 300, -1], [], [], [2**63 - 1, 70_000, 0, -(2**63)], [5] * 20, [128], []]
    records = encode_examples({"ids": Ragged.from_lists(rows, np.int64)}).to_pylist()
    decoded = decode_examples(records, {"ids": Feature(dtype="int64", shape=None)})["ids"]
    assert [row.tolist() for row in np.split(decoded.values, decoded.offsets[1:-1])] == rows
