"""Stable hashes. They decide splits and order, so changing one changes users' datasets."""

import re
import unicodedata

import numpy as np
import orjson
import pyarrow as pa
import xxhash

from ..dataset.kernels import Input, Output, kernel
from ..dataset.ragged import Array, Ragged
from .columns import view_bytes
from .xxh3 import hash_rows

_LOWERCASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_IS_NOT_SPACE = np.array([byte > 127 or not chr(byte).isspace() for byte in range(256)], np.uint8)
_NON_ASCII_SPACE = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")


def compute_digest(*values: object) -> str:
    """Return a hexadecimal digest of `values`, which must be serializable as JSON."""
    return xxhash.xxh3_128_hexdigest(orjson.dumps(values, option=orjson.OPT_SORT_KEYS))


def hash_name(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogateescape"))


def hash_64(rows: pa.Array) -> Array:
    """Return the 64-bit hash of each of `rows`, a column of text or bytes."""
    return hash_rows(view_bytes(rows))


def hash_128(rows: pa.Array) -> tuple[Array, Array]:
    halves = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, view_bytes(rows).iter_bytes())), "<u8")
    return halves[0::2].copy(), halves[1::2].copy()


def hash_folded(texts: pa.Array) -> Array:
    """Return `hash_64` of `texts`, ignoring case and whitespace, so that `Good  app` equals `good app`."""
    hashes, is_ascii = _hash_folded_ascii(texts)
    if not is_ascii.all():
        other_texts = texts.take(np.flatnonzero(~is_ascii)).cast(pa.large_string()).to_pylist()
        folded = [_NON_ASCII_SPACE.sub("", unicodedata.normalize("NFC", text).casefold()) for text in other_texts]
        hashes[~is_ascii] = _hash_folded_ascii(pa.array(folded, pa.large_string()))[0]
    return hashes


def _hash_folded_ascii(texts: pa.Array) -> tuple[Array, Array]:
    """Return `hash_64` of `texts` without ASCII case and whitespace, and a mask of the texts that are ASCII."""
    text = view_bytes(texts)
    values, offsets, is_ascii = np.empty_like(text.values), np.zeros(len(text) + 1, np.int64), np.empty(len(text), bool)
    _fold_ascii(text.values, text.offsets, values, offsets, is_ascii)
    return hash_64(Ragged(values[: offsets[-1]], offsets).to_binary()), is_ascii


@kernel
def _fold_ascii(
    text: Input[np.uint8],
    offsets: Input[np.int64],
    folded: Output[np.uint8],
    folded_offsets: Output[np.int64],
    is_ascii: Output[np.bool],
) -> None:
    count = np.uint64(0)
    for row in range(len(is_ascii)):
        all_bits = 0
        for position in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            byte = text[position]
            folded[count] = _LOWERCASE[byte]
            count += _IS_NOT_SPACE[byte]
            all_bits |= byte
        folded_offsets[row + 1], is_ascii[row] = count, all_bits < 128


def mix_keys(*keys: Array | int) -> Array:
    """Return a pseudorandom uint64 for each combination of the broadcast `keys`, with one SplitMix64 round per key."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = (state ^ np.asarray(key).astype(np.uint64, copy=False)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state


def to_unit_interval(keys: Array) -> Array:
    """Map the uint64 `keys` to floats in [0, 1)."""
    return (keys >> 11) * 2.0**-53


def compute_partition_index(keys: Array, count: Array | int) -> Array:
    """Divide the uint64 range into `count` equal intervals, and return the interval index of each of `keys`."""
    indices: Array = ((keys >> 32) * np.asarray(count, np.uint64) >> 32).astype(np.int64)
    return indices
