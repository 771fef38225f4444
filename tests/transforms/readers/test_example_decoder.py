import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenbeam.transforms.readers.example_decoder import decode_example_columns


def make_feature_strategy(kind, values):
    return st.just({}) | st.lists(values, max_size=3).map(lambda value: {kind: {"value": value}})


FEATURES = {
    "text": make_feature_strategy("bytes_list", st.binary(max_size=200)),
    "meta/é": make_feature_strategy("float_list", st.floats(width=32, allow_nan=False)),
    "label": make_feature_strategy("int64_list", st.integers(-(2**63), 2**63 - 1)),
}


def serialize_example(features):
    import tensorflow as tf

    return tf.train.Example(features={"feature": features}).SerializeToString()


@given(st.lists(st.fixed_dictionaries({}, optional=FEATURES), min_size=1, max_size=6))
def test_columns_equal_tfx_bsl_columns(examples):
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    records = list(map(serialize_example, examples))
    expected = ExamplesToRecordBatchDecoder().DecodeBatch(records)
    assert decode_example_columns(records) == dict(zip(expected.schema.names, expected.columns, strict=True))


def test_inconsistent_feature_kind_is_rejected():
    records = [serialize_example({"label": {kind: {"value": [1]}}}) for kind in ("int64_list", "float_list")]
    with pytest.raises(ValueError, match="'label' is int64_list in one record and float_list in another"):
        decode_example_columns(records)


def test_invalid_record_is_rejected():
    with pytest.raises(ValueError, match=r"tensorflow\.Example"):
        decode_example_columns([b"\x0a\x05ab"])
