"""Extracts the string values from JSON text, so that a parser, which copies them byte by byte, need not read them."""

import numpy as np
import pyarrow as pa

from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.kernels.intrinsics import count_trailing_zeros, load_uint64, store_uint64
from ...dataset.ragged import Array, Ragged

_QUOTE, _BACKSLASH, _COLON, _SPACE, _TAB, _CR, _LETTER_U, _ZERO = b'"\\: \t\ru0'
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[[*b'"\\/bfnrt']] = [*b'"\\/\b\f\n\r\t']
_HEX_VALUES = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 for byte in range(256)])
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_INDEX_DIGITS = 8


def extract_strings(data: bytes) -> tuple[Array, pa.LargeStringArray] | None:
    """Return the UTF-8 `data` with each string value replaced by its index, and those strings, unescaped.

    `{"a": "x"}` gives `{"a": "00000000"}` and `["x"]`. Return None if a string is invalid or has a lone surrogate.
    """
    if len(data) >= 2 * 10**_INDEX_DIGITS:
        return None
    text = np.frombuffer(data, np.uint8)
    # Only the pages that are written take memory.
    structure, strings = np.empty(len(text) * (2 + _INDEX_DIGITS) // 2, np.uint8), np.empty(len(text) + 8, np.uint8)
    offsets = np.empty(len(text) // 2 + 1, np.int64)
    structure_size, count = _extract_strings(text, structure, strings, offsets)
    if structure_size < 0:
        return None
    values = Ragged(strings[: offsets[count]], offsets[: count + 1])
    return structure[:structure_size], values.to_binary().view(pa.large_string())


@kernel
def _extract_strings(
    text: Input[np.uint8], structure: Output[np.uint8], strings: Output[np.uint8], offsets: Output[np.int64]
) -> tuple[int, int]:
    position = size = count = offsets[0] = 0
    while position < len(text):
        structure[size] = text[position]
        position, size = position + 1, size + 1
        if text[position - 1] != _QUOTE:
            continue
        stop, string_stop = _unescape_string(text, position, strings, offsets[count])
        if stop < 0:
            return -1, 0
        following = stop + 1
        while following < len(text) and text[following] in (_SPACE, _TAB, _CR):
            following += 1
        if following < len(text) and text[following] == _COLON:  # A key stays as it is.
            for index in range(position, stop):
                structure[size] = text[index]
                size += 1
        else:
            remainder = np.uint32(count)
            for index in range(_INDEX_DIGITS - 1, -1, -1):
                structure[size + index] = _ZERO + remainder % np.uint32(10)
                remainder = np.uint32(remainder // np.uint32(10))
            size, count = size + _INDEX_DIGITS, count + 1
            offsets[count] = string_stop
        structure[size] = _QUOTE
        position, size = stop + 1, size + 1
    return size, count


@subroutine
def _unescape_string(text: Array, position: int, output: Array, size: int) -> tuple[int, int]:
    """Append the string at `position` to `output`. Return the index of its closing quote, or -1, and the new `size`."""
    while position < len(text):
        if position + 8 <= len(text):
            word = load_uint64(text, position)
            store_uint64(output, size, word)
            matches = _find_below(word, _SPACE) | _find_below(word ^ _ONES * np.uint64(_QUOTE), 1)
            matches |= _find_below(word ^ _ONES * np.uint64(_BACKSLASH), 1)
            if not matches:
                position, size = position + 8, size + 8
                continue
            literal_count = count_trailing_zeros(matches) >> 3
            position, size = position + literal_count, size + literal_count
        byte = text[position]
        if byte == _QUOTE:
            return position, size
        if byte < _SPACE or (byte == _BACKSLASH and position + 1 == len(text)):
            break
        if byte != _BACKSLASH or _UNESCAPED[text[position + 1]]:
            output[size] = _UNESCAPED[text[position + 1]] if byte == _BACKSLASH else byte
            position, size = position + 1 + (byte == _BACKSLASH), size + 1
            continue
        code, position = _parse_code_unit(text, position), position + 6
        low = _parse_code_unit(text, position) if 0xD800 <= code < 0xDC00 else 0
        if 0xDC00 <= low < 0xE000:
            code, position = 0x10000 + (code - 0xD800 << 10) + low - 0xDC00, position + 6
        if code < 0 or 0xD800 <= code < 0xE000:
            break
        size = _write_utf8(code, output, size)
    return -1, size


@subroutine
def _find_below(word: np.uint64, limit: int) -> np.uint64:
    """Return a mask whose lowest set bit is in the first byte of `word` that is below `limit`."""
    return (word - _ONES * np.uint64(limit)) & ~word & _HIGH_BITS


@subroutine
def _parse_code_unit(text: Array, position: int) -> int:
    """Return the value of the `\\uXXXX` at `position`, or a negative number if there is none."""
    if position + 6 > len(text) or text[position] != _BACKSLASH or text[position + 1] != _LETTER_U:
        return -1
    code = 0
    for index in range(position + 2, position + 6):
        code = code << 4 | _HEX_VALUES[text[index]]
    return code


@subroutine
def _write_utf8(code: int, output: Array, size: int) -> int:
    extra_count = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    output[size] = code >> 6 * extra_count | (0xFF80 >> extra_count & 0xFF if extra_count else 0)
    for index in range(extra_count):
        output[size + 1 + index] = 0x80 | code >> 6 * (extra_count - 1 - index) & 0x3F
    return size + 1 + extra_count
