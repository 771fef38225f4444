"""The bytes of a serialized `tf.train.Example` around its values, which the decoders expect to find."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..ragged import Array, Ragged, to_arrow_indices

# Protobuf tags of length-delimited fields. Field 1 also holds a map's key, a list's values and `Example.features`.
FIELD_1, FIELD_2 = b"\x0a", b"\x12"
BYTES_LIST, FLOAT_LIST, INT64_LIST = b"\x0a", b"\x12", b"\x1a"


@functools.lru_cache(maxsize=1 << 15)
def encode_feature_header(name: str, list_tag: bytes, size: int) -> bytes:
    """Return the bytes that precede the `size` bytes of values of the feature `name`, whose type is `list_tag`."""
    header = (
        FIELD_1 + encode_varint(size) if size and list_tag != BYTES_LIST else b""
    )  # Numbers are packed in one field.
    header = list_tag + encode_varint(len(header) + size) + header
    header = (
        FIELD_1
        + encode_varint(len(name.encode()))
        + name.encode()
        + FIELD_2
        + encode_varint(len(header) + size)
        + header
    )
    return FIELD_1 + encode_varint(len(header) + size) + header


def encode_varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def map_distinct_sizes(encode: Callable[[int], bytes], sizes: Array) -> pa.LargeBinaryArray:
    """Return `[encode(size) for size in sizes]`, calling `encode` once for each distinct size."""
    if len(sizes) and sizes.min() == sizes.max():  # As with a mask's header, or a full record's padding.
        row = encode(int(sizes[0]))
        return Ragged(np.frombuffer(row * len(sizes), np.uint8), np.arange(len(sizes) + 1) * len(row)).to_binary()
    distinct = to_arrow_indices(sizes).dictionary_encode()
    encoded = [encode(size) for size in distinct.dictionary.to_pylist()]
    table = Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), np.fromiter(map(len, encoded), np.int64))
    return table.to_binary().take(distinct.indices)
