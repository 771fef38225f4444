"""Decodes a batch of serialized `tf.train.Example`s to columns. It is the inverse of `example_encoder`.

This is not a general protobuf parser. It requires the features to be in the manifest's order, so that all records are
parsed in lockstep, one feature at a time.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import format_value
from ..features import Feature
from ..ragged import Array, Ragged, compute_offsets
from .tfrecord import CorruptRecordError
from .wire_format import BYTES_LIST, FIELD_1, FLOAT_LIST, INT64_LIST, encode_feature_header, map_distinct_sizes

_LIST_TAGS = {"int64": INT64_LIST, "float32": FLOAT_LIST, "string": BYTES_LIST}
_TRAILING_PADDING = bytes(8)
"""Appended to the data, so that reading a corrupt size near its end stays within bounds."""
_VARINT_CHUNK_BYTES = 128 << 10
"""The temporary arrays for this many bytes of varints fit the L2 cache."""
_MAX_VARINT_BYTES = 16
"""The most bytes that `_decode_varint_at_each_byte` combines into one value."""

# glibc returns memory to the kernel once the free heap exceeds twice the largest block freed so far. That would happen
# after every batch, and the page faults would take as long as the decoding. Freeing a large block raises the threshold.
np.empty(16 << 20, np.uint8)


def decode_examples(records: list[bytes], features: Mapping[str, Feature]) -> dict[str, Array | Ragged]:
    """Return an array of shape (records, *shape) for each of `features`, or a Ragged for a variable-length one.

    Integers have a dtype that holds all their values, which may be narrower than int64. Strings are `str` objects.
    """
    data = np.frombuffer(b"".join([*records, _TRAILING_PADDING]), np.uint8)
    bounds = compute_offsets(np.fromiter(map(len, records), np.int64, len(records)))
    try:
        cursor, ends = _find_field_bounds(data, bounds[:-1], bounds[1:])
    except CorruptRecordError:
        raise CorruptRecordError("a record is not a tf.train.Example") from None
    columns = {}
    for name, feature in features.items():
        try:
            payload, cursor = _extract_payloads(data, cursor, ends, name, _LIST_TAGS[feature.dtype])
            columns[name] = _reshape_rows(_DECODERS[feature.dtype](payload), feature.shape)
        except CorruptRecordError as error:
            raise CorruptRecordError(f"a record's feature {format_value(name)} {error}") from None
    if (cursor != bounds[1:]).any():
        raise CorruptRecordError("a record has a feature that the manifest does not list")
    return columns


def _find_field_bounds(data: Array, starts: Array, limits: Array) -> tuple[Array, Array]:
    """Return the content bounds of the field at each of `starts`, which must be field 1 and end within `limits`."""
    content_starts, sizes, has_continuation = starts + 1, np.zeros_like(starts), np.ones(len(starts), bool)
    for shift in range(0, 35, 7):  # The size is a varint of at most five bytes.
        byte = data.take(content_starts) * has_continuation
        sizes |= (byte & 127).astype(np.int64) << shift
        content_starts += has_continuation
        if not (has_continuation := byte >= 128).any():
            break
    ends = content_starts + sizes
    if ((data.take(starts) != ord(FIELD_1)) | (ends > limits) | has_continuation).any():
        raise CorruptRecordError("is missing or malformed")
    return content_starts, ends


def _extract_payloads(data: Array, starts: Array, limits: Array, name: str, list_tag: bytes) -> tuple[Ragged, Array]:
    """Return the encoded values of the feature `name` at each of `starts`, and the offset of the feature's end."""
    _, ends = _find_field_bounds(data, starts, limits)
    sizes, get_header = ends - starts, functools.partial(_encode_header_for_total_size, name, list_tag)
    if len(sizes) and sizes.min() == sizes.max():  # As with masks and most labels. A matrix is faster to slice.
        rows = sliding_window_view(data, sizes[0])
        expected = np.frombuffer(get_header(int(sizes[0])), np.uint8)
        actual, payload = rows[starts, : len(expected)], Ragged.from_matrix(rows[starts, len(expected) :])
    else:
        headers = Ragged.from_binary(map_distinct_sizes(get_header, sizes))
        boundaries = np.stack([starts, starts + headers.lengths, ends], axis=1).ravel()
        # Three segments for each record: the header, the values, and the bytes up to the next record's header.
        segments = Ragged(data, np.append(boundaries, len(data)))
        expected, header_indices = headers.values, np.arange(0, len(boundaries), 3)
        actual, payload = segments.take(header_indices).values, segments.take(header_indices + 1)
    if (actual != expected).any():
        raise CorruptRecordError("is missing, out of order or of another type")
    return payload, ends


@functools.lru_cache(maxsize=1 << 15)
def _encode_header_for_total_size(name: str, list_tag: bytes, total_size: int) -> bytes:
    """Return the header of the feature `name`, given the `total_size` of its header and values in bytes."""
    size = max(0, total_size - len(encode_feature_header(name, list_tag, total_size)))
    while len(header := encode_feature_header(name, list_tag, size)) + size < total_size:
        size += 1
    if len(header) + size != total_size:
        raise CorruptRecordError("is missing, out of order or of another type")
    return header


def _reshape_rows(rows: Ragged, shape: list[int] | None) -> Array | Ragged:
    if shape is None:
        return rows
    if (invalid_lengths := rows.lengths[rows.lengths != math.prod(shape)]).size:
        raise CorruptRecordError(f"has {invalid_lengths[0]:,} values, not {math.prod(shape):,}")
    return rows.values.reshape(len(rows), *shape)


def _decode_integers(payload: Ragged) -> Ragged:
    data = payload.values
    if data.max(initial=0) < 128:  # Masks and segment ids are their own varints.
        return payload
    is_varint_start = np.concatenate([[True], data < 128])
    if not is_varint_start[payload.offsets].all():
        raise CorruptRecordError("ends in the middle of a number")
    parts, offsets, value_count = [], np.empty_like(payload.offsets), 0
    for chunk_start in range(0, len(data), _VARINT_CHUNK_BYTES):
        chunk_stop = min(chunk_start + _VARINT_CHUNK_BYTES, len(data))
        starts = np.flatnonzero(is_varint_start[chunk_start:chunk_stop])
        parts.append(_decode_varint_at_each_byte(data[chunk_start : chunk_stop + _MAX_VARINT_BYTES]).take(starts))
        rows = slice(*np.searchsorted(payload.offsets, [chunk_start, chunk_stop + 1]))
        offsets[rows] = value_count + np.searchsorted(starts, payload.offsets[rows] - chunk_start)
        value_count += len(starts)
    return Ragged(np.concatenate(parts), offsets)


def _decode_varint_at_each_byte(data: Array) -> Array:
    """Return, for each of the n bytes of `data`, the value of a varint that starts there.

    Locating the actual starts first is slower. Each iteration doubles the number of bytes decoded for each value, and
    `has_continuation` marks the values that have further bytes.
    """
    values, has_continuation = data & 127, data >= 128
    for step, dtype in (1, np.uint16), (2, np.int32), (4, np.int64), (8, np.int64):
        widened: Array = np.zeros(len(data), dtype)
        np.multiply(values[step:], has_continuation[: len(values[step:])], out=widened[:-step])
        widened <<= 7 * step
        widened |= values
        values, has_continuation = widened, has_continuation[:-step] & has_continuation[step:]
        if not has_continuation.any():
            return values
    raise CorruptRecordError("has a number of more than 64 bits")


def _decode_floats(payload: Ragged) -> Ragged:
    if (payload.offsets % 4).any():
        raise CorruptRecordError("ends in the middle of a number")
    return Ragged(payload.values.view("<f4"), payload.offsets // 4)


def _decode_strings(payload: Ragged) -> Ragged:
    """Decode `payload`, in which each string is a field. Each iteration reads the next string of every record."""
    data = np.concatenate([payload.values, np.frombuffer(_TRAILING_PADDING, np.uint8)])
    cursor, limits, boundaries = payload.offsets[:-1], payload.offsets[1:], [np.empty((0, 2), np.int64)]
    while (has_remaining := cursor < limits).any():
        limits = limits[has_remaining]
        content_starts, cursor = _find_field_bounds(data, cursor[has_remaining], limits)
        boundaries.append(np.stack([content_starts, cursor], axis=1))
    bounds_by_string, raw = np.sort(np.concatenate(boundaries), axis=0), data.tobytes()
    texts = [raw[begin:end].decode(errors="surrogateescape") for begin, end in bounds_by_string.tolist()]
    return Ragged(np.array(texts, object), np.searchsorted(bounds_by_string[:, 1], payload.offsets, "right"))


_DECODERS = {"int64": _decode_integers, "float32": _decode_floats, "string": _decode_strings}
