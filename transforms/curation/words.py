"""Splits texts into normalized words, on which decontamination and MinHash compare rows.

A word is a run of letters and digits, without case, accents or compatibility forms: `ﬁancée`, `FIANCEE` and `ｆiancee`
are equal. Invisible characters, such as a soft hyphen, are deleted, and all other characters separate words. In a
script without spaces, each character is a word.
"""

import re
import threading
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.kernels.intrinsics import (
    count_trailing_zeros,
    load_uint64,
    match_64_bytes,
    multiply_and_fold,
    store_uint64,
)
from ...dataset.ragged import Array, Ragged
from ..columns import view_bytes

PADDING_BYTES = 64
"""A kernel may access this many bytes after the end of a buffer of normalized text."""

IDEOGRAPHS = (
    "\u3005-\u3007\u3021-\u303c\u3400-\u9fff\ua000-\ua4cf\uf900-\ufaff\U00017000-\U00018dff\U00020000-\U0003ffff"
)
"""Han, Yi and Tangut, as the ranges of a regular expression's character class."""
KANA = "\u3040-\u312f\u31a0-\u31ff\U0001aff0-\U0001b2ff"
"""Hiragana, katakana and Bopomofo."""
SOUTHEAST_ASIAN_LETTERS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf"
"""Thai, Lao, Myanmar, Khmer, the Tai scripts, Buginese, Balinese and Javanese."""

_UNSPACED_CHARACTER = re.compile(f"[{IDEOGRAPHS}{KANA}{SOUTHEAST_ASIAN_LETTERS}]")
_INVISIBLE_CHARACTER = re.compile(
    "[\u034f\u0640\u115f\u1160\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
"""Variation selectors, fillers and the Arabic tatweel, which Unicode classifies as marks or letters."""
_PUNCTUATION_LETTER = re.compile("[\u02b9-\u02ff]")
"""Modifier letters that are typed as apostrophes and quotation marks."""

_SPACE = 32
_PAGE_SIZE = 128
_LENGTH_BITS = 6
_ONES = np.uint64(0x0101010101010101)
_NON_ASCII_BITS = np.uint64(0x8080808080808080)
_HASH_SEED = np.uint64(0xA0761D6478BD642F)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Words:
    """The normalized words of some texts. Word i is `characters[boundaries[i]:boundaries[i + 1]]`."""

    hashes: Ragged
    """For each text, the uint64 hash of each of its words."""
    characters: Array
    """The UTF-8 bytes of all words of all texts without separators, followed by `PADDING_BYTES` arbitrary bytes."""
    boundaries: Array

    def __len__(self) -> int:
        return len(self.hashes)

    def to_arrow(self) -> pa.LargeStringArray:
        """Return the words of all texts as one flat array, without copying."""
        return Ragged(self.characters, self.boundaries).to_binary().view(pa.large_string())


def split_words(texts: pa.LargeStringArray) -> Words:
    """Return the normalized words of each of `texts`."""
    normalized, text_offsets = _normalize_texts(view_bytes(texts))
    max_word_count = text_offsets[-1] // 2  # A space follows each word. The unused pages are never touched.
    hashes, boundaries = np.empty(max_word_count, np.uint64), np.empty(max_word_count + 1, np.int64)
    characters, word_offsets = np.empty(text_offsets[-1] + PADDING_BYTES, np.uint8), np.zeros_like(text_offsets)
    _split_at_spaces(normalized, text_offsets, characters, boundaries, hashes, word_offsets)
    word_count = word_offsets[-1]
    return Words(
        Ragged(hashes[:word_count], word_offsets),
        characters[: boundaries[word_count] + PADDING_BYTES],
        boundaries[: word_count + 1],
    )


def _normalize_character(character: str) -> str:
    """Return the letters and digits that replace `character`, with a space at each word boundary."""
    decomposed = unicodedata.normalize("NFKD", character)
    parts = []
    for part in unicodedata.normalize("NFKD", decomposed.upper().casefold()):  # upper() maps the dotless ı to I.
        category = unicodedata.category(part)
        # Without the marks that have a combining class, the order of the remaining characters is canonical.
        if category in ("Cf", "Me") or unicodedata.combining(part) or _INVISIBLE_CHARACTER.match(part):
            continue
        if category[0] not in "LMN" or _PUNCTUATION_LETTER.match(part):
            parts.append(" ")
        else:
            parts.append(f" {part} " if _UNSPACED_CHARACTER.match(part) else part)
    return "".join(parts)


class _ReplacementTable:
    """The result of `_normalize_character` for each code point, computed for a page when a text first uses it."""

    def __init__(self) -> None:
        self.entries = np.zeros(1 << 21, np.uint32)
        """For each code point, its replacement's offset in `replacements` and length, or 0 if not yet computed."""
        self.replacements = np.zeros(1 << 22, np.uint8)
        self._size = 1
        self._lock = threading.Lock()

    def add_page(self, code_point: int) -> None:
        first = code_point - code_point % _PAGE_SIZE
        with self._lock:
            if self.entries[code_point]:
                return
            page = Ragged.from_lists(
                [_normalize_character(chr(min(first + index, 0x10FFFF))).encode() for index in range(_PAGE_SIZE)],
                np.uint8,
            )
            # Kernels in other threads read the entries, so the replacements are written first.
            self.replacements[self._size : self._size + len(page.values)] = page.values
            self.entries[first : first + _PAGE_SIZE] = (self._size + page.offsets[:-1]) << _LENGTH_BITS | page.lengths
            self._size += len(page.values)


_TABLE = _ReplacementTable()


def _normalize_texts(texts: Ragged) -> tuple[Array, Array]:
    """Return the bytes and offsets of `texts` after `_normalize_character`, with a space appended to each text."""
    normalized = np.empty(2 * len(texts.values) + len(texts) + 2 * PADDING_BYTES, np.uint8)
    offsets, cursor = np.zeros(len(texts) + 1, np.int64), np.zeros(3, np.int64)
    while True:
        code_point = _replace_characters(
            texts.values, texts.offsets, _TABLE.entries, _TABLE.replacements, normalized, offsets, cursor
        )
        if cursor[0] == len(texts):
            return normalized, offsets
        if code_point:
            _TABLE.add_page(code_point)
        else:
            normalized = np.concatenate([normalized, np.empty_like(normalized)])


@subroutine
def _mask_range(characters: np.uint64, first: int, last: int) -> np.uint64:
    """Return 0xFF in place of each of 8 ASCII `characters` that is from `first` to `last`, and 0 for the others."""
    is_from_first = characters + _ONES * np.uint64(0x80 - first)
    is_after_last = characters + _ONES * np.uint64(0x7F - last)
    return ((is_from_first & ~is_after_last & _NON_ASCII_BITS) >> np.uint64(7)) * np.uint64(0xFF)


@subroutine
def _replace_ascii(characters: np.uint64) -> np.uint64:
    """Apply `_normalize_character` to 8 ASCII `characters`. Digits and lowercase letters have the bit of a space."""
    spaces = _ONES * np.uint64(_SPACE)
    is_kept = _mask_range(characters | spaces, 0x61, 0x7A) | _mask_range(characters, 0x30, 0x39)
    return characters & is_kept | spaces


@kernel
def _replace_characters(
    text: Input[np.uint8],
    offsets: Input[np.int64],
    entries: Input[np.uint32],
    replacements: Input[np.uint8],
    normalized: Output[np.uint8],
    normalized_offsets: Output[np.int64],
    cursor: Output[np.int64],
) -> int:
    """Resume at `cursor`: a row, a position in `text` and one in `normalized`. Return a code point without an entry.

    Return 0 if all rows are done, or if `normalized` is full.
    """
    row, position, size = cursor[0], cursor[1], cursor[2]
    max_size = len(normalized) - 2 * PADDING_BYTES
    missing_code_point = 0
    while row < len(offsets) - 1 and size <= max_size:
        end = offsets[row + 1]
        while position < end and size <= max_size:
            code_point: Any = np.int64(text[np.uint64(position)])
            if code_point < 0x80:
                count, max_count = 0, min(end - position, max_size + PADDING_BYTES - size)
                while count + 8 <= max_count and not load_uint64(text, position + count) & _NON_ASCII_BITS:
                    store_uint64(normalized, size + count, _replace_ascii(load_uint64(text, position + count)))
                    count += 8
                if not count:
                    normalized[np.uint64(size)], count = _replace_ascii(np.uint64(code_point)), 1
                position += count
                size += count
                continue
            width = 2 if code_point < 0xE0 else 3 if code_point < 0xF0 else 4
            if position + width > end:  # Invalid UTF-8 must not cause a read beyond the buffer.
                position = end
                break
            code_point = (code_point & 0x7F >> width) << 6 | text[np.uint64(position + 1)] & 0x3F
            if width > 2:
                code_point = code_point << 6 | text[np.uint64(position + 2)] & 0x3F
                if width > 3:
                    code_point = code_point << 6 | text[np.uint64(position + 3)] & 0x3F
            code_point = max(code_point, 0x80)
            entry = np.int64(entries[np.uint64(code_point)])
            if entry == 0:
                missing_code_point = code_point
                break
            start, length = entry >> _LENGTH_BITS, entry & (1 << _LENGTH_BITS) - 1
            store_uint64(normalized, size, load_uint64(replacements, start))
            index = 8
            while index < length:
                store_uint64(normalized, size + index, load_uint64(replacements, start + index))
                index += 8
            position += width
            size += length
        if position < end:
            break
        normalized[size] = _SPACE
        size += 1
        row += 1
        normalized_offsets[row] = size
    cursor[0], cursor[1], cursor[2] = row, position, size
    return missing_code_point


@kernel
def _split_at_spaces(
    text: Input[np.uint8],
    offsets: Input[np.int64],
    characters: Output[np.uint8],
    boundaries: Output[np.int64],
    hashes: Output[np.uint64],
    word_offsets: Output[np.int64],
) -> None:
    """Copy and hash the words of `text`, each row of which ends with a space."""
    word_count, size, one = np.uint64(0), 0, np.uint64(1)
    boundaries[0] = 0
    for row in range(len(offsets) - 1):
        window, row_end = offsets[row], offsets[row + 1]
        while window < row_end:  # A window of 64 bytes never starts inside a word.
            is_letter = ~match_64_bytes(text, window, np.uint8(_SPACE))
            if row_end - window < 64:
                is_letter &= (one << np.uint64(row_end - window)) - one
            starts, ends = is_letter & ~(is_letter << one), ~is_letter & is_letter << one
            next_window = window + 64
            while starts:
                start, end = window + count_trailing_zeros(starts), window + count_trailing_zeros(ends)
                if not ends:  # The last word continues after the window.
                    while text[np.uint64(end)] != _SPACE:
                        end += 1
                    next_window = end
                starts &= starts - one
                ends &= ends - one
                state = _HASH_SEED
                while end - start > 8:
                    chunk = load_uint64(text, start)
                    store_uint64(characters, size, chunk)
                    state = multiply_and_fold(state ^ chunk, _HASH_MULTIPLIER)
                    start += 8
                    size += 8
                chunk = load_uint64(text, start)
                store_uint64(characters, size, chunk)
                state = multiply_and_fold(state ^ chunk << np.uint64(64 - 8 * (end - start)), _HASH_MULTIPLIER)
                size += end - start
                hashes[word_count] = multiply_and_fold(state, _HASH_SEED)
                word_count += one
                boundaries[word_count] = size
            window = next_window
        word_offsets[row + 1] = word_count
