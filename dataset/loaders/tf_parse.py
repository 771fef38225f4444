"""`tf.io.parse_example`, with a fast path for the masks of long records.

TensorFlow's parser reads one varint at a time, and in a long record half of them are masks and segment ids. Each of
those is a single byte that equals its value, so they can be sliced from the serialized record.
"""

import itertools
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..codec.wire_format import INT64_LIST, encode_feature_header

_MIN_FAST_PATH_LENGTH = 512
"""For fewer tokens than this, locating a mask takes longer than parsing it."""


def parse_records(records: tf.Tensor, spec: Mapping[str, Any], mask_names: Container[str]) -> dict[str, Any]:
    """Parses `records` by `spec`, which is in the stored order. The features in `mask_names` may be int32."""

    def is_long_mask(name: str) -> bool:
        return name in mask_names and sum(getattr(spec[name], "shape", [])) >= _MIN_FAST_PATH_LENGTH

    masks = {name: spec[name] for name in itertools.takewhile(is_long_mask, list(spec)[1:])}
    parsed: dict[str, Any] = tf.io.parse_example(records, {name: spec[name] for name in spec if name not in masks})
    return parsed | _slice_masks(records, masks) if masks else parsed


def _slice_masks(records: tf.Tensor, masks: Mapping[str, tf.io.FixedLenFeature]) -> dict[str, tf.Tensor]:
    """Returns `masks`, which follow the first feature. Falls back to the parser if a value takes several bytes."""
    headers = [np.frombuffer(encode_feature_header(name, INT64_LIST, *masks[name].shape), np.uint8) for name in masks]
    sizes = [size for name, header in zip(masks, headers, strict=True) for size in (len(header), *masks[name].shape)]
    starts = tf.minimum(_find_first_feature_end(records), tf.strings.length(records))
    substrings = tf.strings.substr(records, starts, tf.fill(tf.shape(records), sum(sizes)))
    parts = tf.split(tf.io.decode_raw(substrings, tf.uint8, fixed_length=sum(sizes)), sizes, axis=1)
    are_single_bytes = tf.reduce_all(tf.concat(parts[::2], axis=1) == np.concatenate(headers))
    sliced = {name: tf.cast(part, tf.int32) for name, part in zip(masks, parts[1::2], strict=True)}

    def parse_masks() -> dict[str, tf.Tensor]:
        return {name: tf.cast(values, tf.int32) for name, values in tf.io.parse_example(records, masks).items()}

    result: dict[str, tf.Tensor] = tf.cond(are_single_bytes, lambda: sliced, parse_masks)
    return result


def _find_first_feature_end(records: tf.Tensor) -> tf.Tensor:
    """Returns a byte offset for each record, which starts with four varints: tag, size, tag, first feature's size."""
    prefix = tf.cast(tf.io.decode_raw(records, tf.uint8, fixed_length=12), tf.int32)
    varint_index = tf.cumsum(tf.cast(prefix < 128, tf.int32), axis=1, exclusive=True)
    is_size_byte = tf.cast(varint_index == 3, tf.int32)
    septets = tf.bitwise.left_shift(prefix % 128 * is_size_byte, 7 * tf.cumsum(is_size_byte, axis=1, exclusive=True))
    return tf.reduce_sum(tf.cast(varint_index <= 3, tf.int32) + septets, axis=1)
