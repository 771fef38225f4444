"""Decodes serialized `tf.train.Example` records of unknown schema into Arrow columns, without TensorFlow."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_VALUE_TYPES = {"bytes_list": pa.large_binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


def decode_example_columns(records: Sequence[bytes]) -> dict[str, pa.Array]:
    """Returns one list array per feature name, with one element per record in `records`.

    An element is null if its record has no such feature, or if the feature has no kind.

    Raises:
        ValueError: If a record is not a `tf.train.Example`, or a feature's kind differs between records.
    """
    from google.protobuf.message import DecodeError

    parse_example = _create_example_class().FromString
    kinds: dict[str, str] = {}
    values: defaultdict[str, list[Any]] = defaultdict(list)
    lengths: defaultdict[str, list[int]] = defaultdict(lambda: [-1] * len(records))  # -1 marks a null element.
    for index, record in enumerate(records):
        try:
            features = parse_example(record).features.feature
        except DecodeError as error:
            raise ValueError(str(error)) from error
        for name in features:
            feature, feature_lengths = features[name], lengths[name]
            if (kind := feature.WhichOneof("kind")) is None:
                continue
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"feature {name!r} is {kinds[name]} in one record and {kind} in another")
            record_values = getattr(feature, kind).value[:]
            feature_lengths[index] = len(record_values)
            values[name] += record_values
    return {
        name: _create_list_array(pa.array(values[name], _VALUE_TYPES[kinds[name]]), lengths[name])
        if name in kinds
        else pa.nulls(len(records))
        for name in lengths
    }


def _create_list_array(values: pa.Array, lengths: list[int]) -> pa.Array:
    """Partitions `values` into lists of the given `lengths`. A negative length produces a null."""
    signed_lengths = np.array(lengths, np.int64)
    offsets = np.concatenate([[0], np.cumsum(signed_lengths.clip(min=0))])
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(signed_lengths < 0))


@functools.cache
def _create_example_class() -> Any:
    """Returns the message class of TensorFlow's `example.proto`.

    The descriptors are in a private pool, so they cannot conflict with TensorFlow's own.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_type = descriptor_pb2.FieldDescriptorProto
    repeated = field_type.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tensorflow", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind, list_name, value_type in [
        (1, "bytes_list", "BytesList", field_type.TYPE_BYTES),
        (2, "float_list", "FloatList", field_type.TYPE_FLOAT),
        (3, "int64_list", "Int64List", field_type.TYPE_INT64),
    ]:
        file.message_type.add(name=list_name).field.add(name="value", number=1, type=value_type, label=repeated)
        feature.field.add(name=kind, number=number, type_name=list_name, oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field_type.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Feature")
    features.field.add(name="feature", number=1, type_name="FeatureEntry", label=repeated)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("tensorflow.Example"))
