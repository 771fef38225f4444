"""The encoder and the decoder, against protobuf and TensorFlow."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from support import synthetic_datasets

from tokenbeam.dataset.codec.example_decoder import decode_examples
from tokenbeam.dataset.codec.example_encoder import encode_examples
from tokenbeam.dataset.features import Feature
from tokenbeam.dataset.ragged import Padded, Ragged

INTEGERS = [st.integers(0, 1), st.integers(0, 2**14), st.integers(-100, 2**20), st.integers(-(2**63), 2**63 - 1)]
VALUES = st.sampled_from(
    [
        *(("int64", values) for values in INTEGERS),
        ("float32", st.floats(width=32, allow_nan=False)),
        ("string", st.text()),
    ]
)


@st.composite
def draw_table(draw):
    """Draw a dict that maps each feature name to `(dtype, rows)`."""
    count, table = draw(st.integers(0, 4)), {}
    for name in draw(st.lists(st.text(min_size=1), min_size=1, max_size=3, unique=True)):
        dtype, values = draw(VALUES)
        table[name] = dtype, draw(st.lists(st.lists(values, max_size=4), min_size=count, max_size=count))
    return table


def make_column(dtype, rows):
    return pa.array(rows, pa.list_(pa.string())) if dtype == "string" else Ragged.from_lists(rows, dtype)


def encode_with_protobuf(row):
    """Serialize `row`, a dict of `(dtype, values)`, one entry at a time because a protobuf map is unordered."""
    entries = b""
    for name, (dtype, values) in row.items():
        kind = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}[dtype]
        values = [value.encode() for value in values] if dtype == "string" else values
        entries += tf.train.Features(feature={name: {kind: {"value": values}}}).SerializeToString()
    return tf.train.BytesList(value=[entries]).SerializeToString()  # Field 1, as is Example.features.


def add_varint_boundary_examples(test):
    """Adds rows at which each of a record's nested sizes takes one more byte."""
    for low, high in (100, 130), (16_350, 16_390):
        rows = {
            "a": ("int64", [[1] * n for n in range(low, high)]),
            "b": ("string", [["x" * n] for n in range(low, high)]),
        }
        test = example(rows)(test)
    return test


@given(draw_table())
@add_varint_boundary_examples
def test_encoding_matches_protobuf_and_round_trips(table):
    records = encode_examples({name: make_column(*content) for name, content in table.items()}).to_pylist()
    count = len(next(iter(table.values()))[1])
    rows = [{name: (dtype, rows[index]) for name, (dtype, rows) in table.items()} for index in range(count)]
    assert records == [encode_with_protobuf(row) for row in rows]

    decoded = decode_examples(records, {name: Feature(dtype=dtype, shape=None) for name, (dtype, _) in table.items()})
    assert {name: (table[name][0], ragged.to_lists()) for name, ragged in decoded.items()} == table


def test_tensorflow_parses_every_kind_of_column():
    columns = synthetic_datasets.make_mixed_columns()
    spec = {
        name: tf.io.RaggedFeature(tf.as_dtype(feature.dtype))
        if feature.shape is None
        else tf.io.FixedLenFeature(feature.shape, feature.dtype)
        for name, feature in zip(columns, map(synthetic_datasets.infer_feature, columns.values()), strict=True)
    }
    parsed = tf.io.parse_example(encode_examples(columns).to_pylist(), spec)
    for name in "input_ids", "input_mask", "label_ids", "user", "score":
        np.testing.assert_array_equal(parsed[name], columns[name])
    assert parsed["text"].numpy().tolist() == ["naïve".encode(), b"", b"x" * 300]
    assert parsed["clicks"].to_list() == [[1, 300], [], [5]]
    assert parsed["tags"].to_list() == [[b"a", b""], [], [b"b"]]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.uint64])
def test_encoding_is_independent_of_integer_dtype(dtype):
    values = np.array(
        [[False, True]] if dtype is bool else [[np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**62)]], dtype
    )
    assert encode_examples({"a": values}).to_pylist() == [encode_with_protobuf({"a": ("int64", values[0].astype(int))})]


@pytest.mark.parametrize(("dtype", "fill"), [(np.uint16, 0), (np.int32, 50256), (np.int32, -1), (np.float32, 0)])
def test_padded_rows_encode_like_dense_matrix(dtype, fill):
    rows = Ragged.from_lists([[1, 300, 2], [], [5]], dtype)
    assert encode_examples({"a": Padded(rows, 3, fill)}) == encode_examples({"a": rows.to_dense(3, fill)})


def test_row_longer_than_width_raises():
    with pytest.raises(ValueError, match="3 values cannot be padded to 2"):
        encode_examples({"a": Padded(Ragged.from_lists([[1, 2, 3]], np.int32), 2)})


def test_nulls_are_empty_and_slices_are_respected():
    nulls = {"text": pa.array(["cut", None, "a"])[1:], "tags": pa.array([["cut"], None, ["a", None]])[1:]}
    assert encode_examples(nulls) == encode_examples({"text": pa.array(["", "a"]), "tags": pa.array([[], ["a", ""]])})
