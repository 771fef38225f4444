"""TFRecord framing. Each record is: length (8 bytes), CRC of the length (4), data, CRC of the data (4)."""

import contextlib
import functools
import gzip
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

import google_crc32c
import numpy as np
import pyarrow as pa

from ..kernels import Input, Output, kernel, subroutine
from ..kernels.intrinsics import copy_elements, load_uint64, store_uint64, update_crc32c
from ..ragged import Array, Ragged, compute_offsets

HEADER_BYTES, FOOTER_BYTES = 12, 4
INDEX_DTYPE = np.dtype("<i8")
"""A shard's index file is an array of these: the byte offset of each record, and then the size of the shard."""
CHUNK_BYTES = 1 << 20
"""Bytes read and decoded at a time: enough to amortize NumPy's call overhead, and few enough for the CPU cache."""

_CRC_MASK_DELTA = 0xA282EAD8
_LENGTH = struct.Struct("<Q")


class CorruptRecordError(Exception):
    """A record or its framing is invalid. The caller, which knows the path, converts this to a user-facing error."""


def frame_records(records: pa.LargeBinaryArray) -> memoryview:
    """Return `records` with TFRecord framing. Consecutive results concatenate to a valid file."""
    rows = Ragged.from_binary(records)
    framed = np.empty(len(rows.values) + (HEADER_BYTES + FOOTER_BYTES) * len(rows) + 8, np.uint8)
    _frame_records(rows.values, rows.offsets, framed)
    return framed[:-8].data


@kernel
def _frame_records(records: Input[np.uint8], offsets: Input[np.int64], framed: Output[np.uint8]) -> None:
    """Each CRC is stored as a uint64, whose upper half the next store overwrites."""
    position = 0
    for row in range(len(offsets) - 1):
        size = offsets[row + 1] - offsets[row]
        store_uint64(framed, position, size)
        store_uint64(framed, position + 8, _compute_masked_crc(framed, position, 8))
        copy_elements(records, offsets[row], framed, position + HEADER_BYTES, size)
        position += HEADER_BYTES + size
        store_uint64(framed, position, _compute_masked_crc(framed, position - size, size))
        position += FOOTER_BYTES


@subroutine
def _compute_masked_crc(data: Array, start: int, size: int) -> int:
    """Return the CRC of `size` bytes from `start`. At least 8 bytes of `data` must follow them."""
    crc, tail_size = 0xFFFFFFFF, size & 7
    for position in range(start, start + size - tail_size, 8):
        crc = update_crc32c(crc, load_uint64(data, position))
    if tail_size:  # Zeros before the last bytes leave a CRC state of zero unchanged.
        tail_bits = 8 * tail_size
        tail = (np.int64(load_uint64(data, start + size - tail_size)) ^ crc) << (64 - tail_bits)
        crc = update_crc32c(0, tail) ^ crc >> tail_bits
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF


@functools.lru_cache(maxsize=1 << 14)
def encode_header(size: int) -> bytes:
    length = _LENGTH.pack(size)
    crc = google_crc32c.value(length)
    return length + struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF)


def compute_masked_crcs(chunks: Iterable[bytes]) -> Array:
    crcs = np.fromiter(map(google_crc32c.value, chunks), "<u4")
    masked: Array = (crcs >> 15 | crcs << 17) + np.uint32(_CRC_MASK_DELTA)
    return masked


def read_records(stream: IO[bytes], compression: str = "none") -> Iterator[list[bytes]]:
    """Yield the records of `stream` in chunks, after checking both CRCs of each. `compression` is none or gzip."""
    source = gzip.GzipFile(fileobj=stream, mode="rb") if compression == "gzip" else stream
    remainder, record_count = b"", 0
    try:
        while chunk := source.read(max(CHUNK_BYTES, len(remainder))):
            records, remainder = unframe_records(remainder + chunk, record_count)
            record_count += len(records)
            if records:
                yield records
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise CorruptRecordError(f"it cannot be decompressed ({error})") from None
    if remainder:
        raise CorruptRecordError(f"it ends in the middle of record {record_count:,}")


def unframe_records(data: bytes, first_index: int) -> tuple[list[bytes], bytes]:
    """Return the complete records at the start of `data`, after checking their CRCs, and the remaining bytes.

    `first_index` is the index of the first record in its file, for error messages.
    """
    records, remainder = split_records(data, first_index)
    check_crcs(data, records, first_index)
    return records, remainder


def split_records(data: bytes, first_index: int) -> tuple[list[bytes], bytes]:
    """As `unframe_records`, but leaves `check_crcs` to the caller, which may discard the records."""
    records, start, unpack_length = [], 0, _LENGTH.unpack_from
    with contextlib.suppress(struct.error):  # Raised at the end of the data, which saves a comparison per record.
        max_stop = len(data) - FOOTER_BYTES
        while (stop := start + HEADER_BYTES + unpack_length(data, start)[0]) <= max_stop:
            records.append(data[start + HEADER_BYTES : stop])
            start = stop + FOOTER_BYTES
    remainder = data[start:]
    # Checked now, because a corrupt length would otherwise have the rest of the file read into memory.
    if len(remainder) >= HEADER_BYTES and not remainder.startswith(encode_header(unpack_length(remainder)[0])):
        check_crcs(data, records, first_index)  # The corrupt length may be an earlier one.
        raise CorruptRecordError(f"record {first_index + len(records):,} fails its CRC")
    return records, remainder


def check_crcs(data: bytes, records: list[bytes], first_index: int) -> None:
    """Raise CorruptRecordError if one of the `records` at the start of `data` has an incorrect CRC."""
    if not records:
        return
    sizes = list(map(len, records))
    offsets = compute_offsets(np.array(sizes) + (HEADER_BYTES + FOOTER_BYTES))
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))  # The uint32 at each byte offset.
    header_crcs = np.frombuffer(b"".join(map(encode_header, sizes)), "<u4")[2::3]
    is_corrupt = words[offsets[:-1] + _LENGTH.size] != header_crcs
    is_corrupt |= words[offsets[1:] - FOOTER_BYTES] != compute_masked_crcs(records)
    if is_corrupt.any():
        raise CorruptRecordError(f"record {first_index + is_corrupt.argmax():,} fails its CRC")
