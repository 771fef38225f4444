"""Encodes a batch of columns as serialized `tf.train.Example`s: protobuf's bytes, with features in the given order."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..kernels import Input, Output, kernel, subroutine
from ..kernels.intrinsics import copy_elements, store_uint64
from ..ragged import Array, Padded, Ragged, compute_offsets, join_bytes
from .wire_format import BYTES_LIST, FIELD_1, FLOAT_LIST, INT64_LIST, encode_varint, map_distinct_sizes

type Column = Array | Ragged | Padded | pa.Array
"""Per record: a number (1-D array), numbers (2-D array, Ragged or Padded), or a string or list of them (Arrow)."""

_FIELD_1, _FIELD_2 = 0x0A, 0x12
_MAX_VARINT_BYTES = {np.dtype(np.uint16): 3, np.dtype(np.uint32): 5, np.dtype(np.int64): 10}


class _Payload(NamedTuple):
    """Record i has row i of `values`, and then the first `padding_sizes[i]` bytes of `padding`."""

    list_tag: bytes
    values: Ragged
    padding_sizes: Array
    padding: bytes = b""


def encode_examples(columns: Mapping[str, Column]) -> pa.LargeBinaryArray:
    payloads = {name.encode(): _encode_payload(column) for name, column in columns.items()}
    if len(row_counts := {len(payload.values) for payload in payloads.values()}) != 1:
        raise ValueError(f"All features must have the same number of rows, but they have {sorted(row_counts)}.")

    def write_features(records: Array, positions: Array) -> None:
        for name, (list_tag, values, padding_sizes, padding) in payloads.items():
            key = np.frombuffer(FIELD_1 + encode_varint(len(name)) + name, np.uint8)
            content = values.values, values.offsets, np.frombuffer(padding, np.uint8), padding_sizes
            _write_feature(key, ord(list_tag), list_tag != BYTES_LIST, *content, records, positions)

    sizes = np.zeros(row_counts.pop(), np.int64)
    write_features(np.empty(0, np.uint8), sizes)
    header_sizes = 2 + np.searchsorted(1 << np.arange(7, 63, 7), sizes, "right")
    offsets = compute_offsets(header_sizes + sizes)
    records = np.empty(offsets[-1], np.uint8)
    _write_record_headers(sizes, offsets, records)
    write_features(records, offsets[:-1] + header_sizes)
    return Ragged(records, offsets).to_binary()


def _encode_payload(column: Column) -> _Payload:
    if isinstance(column, Padded):
        payload = _encode_payload(column.rows)
        fill = struct.pack("<f", column.fill) if payload.list_tag == FLOAT_LIST else encode_varint(column.fill)
        if (max_length := column.rows.lengths.max(initial=0)) > column.width:
            raise ValueError(f"A row of {max_length} values cannot be padded to {column.width}.")
        padding_sizes = (column.width - column.rows.lengths.astype(np.int64)) * len(fill)
        return payload._replace(padding_sizes=padding_sizes, padding=fill * column.width)
    if isinstance(column, pa.Array):
        list_tag, values = BYTES_LIST, _encode_strings(column)
    else:
        rows = column if isinstance(column, Ragged) else Ragged.from_matrix(column)
        rows = Ragged(rows.values, rows.offsets.astype(np.int64, copy=False))
        if rows.values.ndim != 1 or rows.offsets[0] or rows.offsets[-1] > len(rows.values) or (rows.lengths < 0).any():
            raise ValueError("The offsets of a Ragged must ascend from 0 to the number of its values.")
        if rows.values.dtype.kind == "f":
            list_tag, values = FLOAT_LIST, Ragged(rows.values.astype("<f4").view(np.uint8), 4 * rows.offsets)
        else:
            list_tag, values = INT64_LIST, encode_integers(rows)
    return _Payload(list_tag, values, np.zeros(len(values), np.int64))


def _encode_strings(column: pa.Array) -> Ragged:
    """Encode `column`, with a null as an empty string or list. Arrow would propagate a null to the whole record."""
    if pa.types.is_nested(column.type):
        fields, counts = _encode_strings(column.flatten()), pc.list_value_length(column).fill_null(0).to_numpy()
        return Ragged(fields.values, fields.offsets[compute_offsets(counts)])
    strings = column.cast(pa.large_binary()).fill_null(b"")
    headers = map_distinct_sizes(lambda size: FIELD_1 + encode_varint(size), Ragged.from_binary(strings).lengths)
    return Ragged.from_binary(join_bytes([headers, strings]))


def encode_integers(rows: Ragged) -> Ragged:
    """Return the varints of each of `rows`."""
    values: Array = rows.values.view(np.uint8) if rows.values.dtype == bool else rows.values
    if values.dtype == np.uint8 and values.max(initial=0) < 128:  # Masks and segment ids are their own varints.
        return Ragged(values, rows.offsets)
    values = values if values.dtype in _MAX_VARINT_BYTES else values.astype(np.int64)
    varints = np.empty(len(values) * _MAX_VARINT_BYTES[values.dtype] + 8, np.uint8)
    offsets = np.zeros(len(rows) + 1, np.int64)
    _write_varints(values, rows.offsets, varints, offsets)
    return Ragged(varints[: offsets[-1]], offsets)


@kernel
def _write_varints(
    values: Input[np.uint16 | np.uint32 | np.int64],
    offsets: Input[np.int64],
    varints: Output[np.uint8],
    varint_offsets: Output[np.int64],
) -> None:
    position = 0
    for row in range(len(offsets) - 1):
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            value = np.int64(values[index])
            if value >> 21:
                position = _write_varint(varints, position, value)
            else:  # A token id. A branch on its size would be unpredictable.
                has_second, has_third = int(value >= 1 << 7), int(value >= 1 << 14)
                septets = value & 0x7F | value << 1 & 0x7F00 | value << 2 & 0x7F0000
                store_uint64(varints, position, septets | has_second << 7 | has_third << 15)
                position += 1 + has_second + has_third
        varint_offsets[row + 1] = position


@kernel
def _write_record_headers(sizes: Input[np.int64], offsets: Input[np.int64], records: Output[np.uint8]) -> None:
    for row in range(len(sizes)):
        _write_field_header(records, offsets[row], _FIELD_1, sizes[row])


@kernel
def _write_feature(
    key: Input[np.uint8],
    list_tag: int,
    is_packed: bool,
    values: Input[np.uint8],
    offsets: Input[np.int64],
    padding: Input[np.uint8],
    padding_sizes: Input[np.int64],
    records: Output[np.uint8],
    positions: Output[np.int64],
) -> None:
    """Write one map entry at each of `positions`, and advance them. If `records` is empty, only advance them."""
    for row in range(len(positions)):
        value_size = offsets[row + 1] - offsets[row]
        payload_size = value_size + padding_sizes[row]
        has_packed_field = is_packed and payload_size > 0
        list_size = _compute_field_size(payload_size) if has_packed_field else payload_size
        feature_size = _compute_field_size(list_size)
        entry_size = len(key) + _compute_field_size(feature_size)
        if len(records):
            position = _write_field_header(records, positions[row], _FIELD_1, entry_size)
            copy_elements(key, 0, records, position, len(key))
            position = _write_field_header(records, position + len(key), _FIELD_2, feature_size)
            position = _write_field_header(records, position, list_tag, list_size)
            if has_packed_field:
                position = _write_field_header(records, position, _FIELD_1, payload_size)
            copy_elements(values, offsets[row], records, position, value_size)
            copy_elements(padding, 0, records, position + value_size, padding_sizes[row])
        positions[row] += _compute_field_size(entry_size)


@subroutine
def _compute_field_size(content_size: int) -> int:
    """Return `content_size` plus the size of a field's tag and length."""
    field_size, remainder = content_size + 2, content_size >> 7
    while remainder:
        field_size, remainder = field_size + 1, remainder >> 7
    return field_size


@subroutine
def _write_field_header(output: Array, position: int, tag: int, content_size: int) -> int:
    output[np.uint64(position)] = tag
    return _write_varint(output, position + 1, content_size)


@subroutine
def _write_varint(output: Array, position: int, value: int | np.int64) -> int:
    """Write `value` in two's complement, and return the position after it."""
    remainder = np.uint64(value)
    while remainder >= np.uint64(128):
        output[np.uint64(position)] = remainder | np.uint64(128)
        position, remainder = position + 1, remainder >> np.uint64(7)
    output[np.uint64(position)] = remainder
    return position + 1
