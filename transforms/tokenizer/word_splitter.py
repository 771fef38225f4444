"""Cuts UTF-8 texts into words, where a boundary table allows it."""

import numpy as np

from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.kernels.intrinsics import count_trailing_zeros, load_uint64
from ...dataset.ragged import Array, Ragged
from .word_boundaries import compute_character_classes

_SPACE = ord(" ")
_NON_ASCII_BITS = np.uint64(0x8080808080808080)


def split_words(texts: Ragged, boundary_table: Array) -> tuple[Array, Array]:
    """Return the byte offsets of the words in `texts`, and the word offsets of the texts."""
    word_offsets, row_offsets = np.empty(len(texts.values) + 1, np.int32), np.zeros(len(texts) + 1, np.int64)
    table = boundary_table.T.ravel().view(np.uint8)  # Two ASCII bytes, read as one number, are its index.
    _split_words(texts.values, texts.offsets, table, compute_character_classes(), word_offsets, row_offsets)
    return word_offsets[: row_offsets[-1] + 1], row_offsets


@kernel
def _split_words(
    text: Input[np.uint8],
    text_offsets: Input[np.int64],
    table: Input[np.uint8],
    classes: Input[np.uint8],
    word_offsets: Output[np.int32],
    row_offsets: Output[np.int64],
) -> None:
    """Examine 64 bytes at a time. Their boundaries are the bits of a mask, which avoids a branch for each byte."""
    count = 0
    for row in range(len(text_offsets) - 1):
        start, stop = text_offsets[row], text_offsets[row + 1]
        word_offsets[count] = start
        count += start < stop
        for position in range(start + 1, stop, 64):
            size = min(stop - position, 64)
            if position + 72 <= len(text) and _is_ascii(text, position):
                boundaries = _find_ascii_boundaries(text, position, size, table)
            else:
                boundaries = _find_boundaries(text, position, size, table, classes)
            while boundaries:
                word_offsets[np.uint64(count)] = boundary = position + count_trailing_zeros(boundaries)
                count += _is_allowed_in_context(text, boundary, stop)
                boundaries &= boundaries - np.uint64(1)
        row_offsets[row + 1] = count
    word_offsets[count] = len(text)


@subroutine
def _is_allowed_in_context(text: Array, boundary: int, stop: int) -> bool:
    """Return False for a space after whitespace, unless a letter follows, to which the space then belongs."""
    if text[np.uint64(boundary - 1)] > _SPACE or text[np.uint64(boundary)] != _SPACE:
        return True
    return bool(boundary + 1 < stop and 0x61 <= text[np.uint64(boundary + 1)] | 0x20 <= 0x7A)


@subroutine
def _is_ascii(text: Array, start: int) -> bool:
    """Return whether the 64 bytes from `start`, and the one before, are ASCII."""
    all_bits = load_uint64(text, start - 1)
    for offset in range(0, 64, 8):
        all_bits |= load_uint64(text, start + offset)
    return bool(all_bits & _NON_ASCII_BITS == 0)


@subroutine
def _find_ascii_boundaries(text: Array, start: int, size: int, table: Array) -> np.uint64:
    boundaries = np.uint64(0)
    for offset in range(0, 64 if size > 16 else 16, 16):
        flags = np.uint64(0)
        for index in range(15, -1, -1):
            flags = flags * np.uint64(2) + table[load_uint64(text, start + offset + index - 1) & np.uint64(0xFFFF)]
        boundaries |= flags << np.uint64(offset)
    return boundaries & ~np.uint64(0) >> np.uint64(64 - size)


@subroutine
def _find_boundaries(text: Array, start: int, size: int, table: Array, classes: Array) -> np.uint64:
    position = start - 1
    while position and text[position] & 0xC0 == 0x80:
        position -= 1
    previous, boundaries = _decode_class(text, position, classes), np.uint64(0)
    for offset in range(size):
        if text[np.uint64(start + offset)] & 0xC0 != 0x80:
            current = _decode_class(text, start + offset, classes)
            boundaries |= np.uint64(table[np.uint64(current << 8 | previous)]) << np.uint64(offset)
            previous = current
    return boundaries


@subroutine
def _decode_class(text: Array, position: int, classes: Array) -> int:
    """Return the class of the character at `position`. The last of `classes` is for the code points from U+10000."""
    lead = int(text[np.uint64(position)])
    if lead < 0x80:
        return lead
    if lead >= 0xF0 or position + 1 + (lead >= 0xE0) >= len(text):
        return int(classes[-1])
    code = (lead & 0x1F) << 6 | text[np.uint64(position + 1)] & 0x3F
    return int(classes[np.uint64(code if lead < 0xE0 else code << 6 | text[np.uint64(position + 2)] & 0x3F)])
