"""Splits English texts into words and punctuation marks.

The filters' default thresholds were chosen for spaCy's English tokens, so this follows its conventions. A chunk, the
text between two spaces, loses its prefixes and suffixes, and the rest is split at infixes unless it is a URL. The
words of `curation/words.py` do not serve here, because the rules count punctuation and distinguish case.
"""

import functools
import string
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ....dataset.kernels import Input, Output, kernel, subroutine
from ....dataset.kernels.intrinsics import count_trailing_zeros, load_uint64, multiply_and_fold
from ....dataset.ragged import Array
from .lines import SENTENCE_TERMINALS
from .text_ranges import TextRanges

# A character's properties are one integer: its ASCII code in the low byte, then its size in UTF-8, then these flags.
_ASCII_MASK, _SIZE_SHIFT, _SIZE_MASK = 0xFF, 8, 7
_SPACE, _LETTER, _LOWERCASE, _UPPERCASE, _DIGIT = (1 << bit for bit in range(11, 16))
_PUNCTUATION, _QUOTE, _HYPHEN, _CURRENCY, _OPERATOR, _SEPARATOR = (1 << bit for bit in range(16, 22))
_PREFIX, _SUFFIX, _INFIX, _BEFORE_PERIOD, _PATH_START, _WORD_START = (1 << bit for bit in range(22, 28))
_MAX_CODE_POINT = 0x20000
"""A Han character. It represents all higher code points, most of which are Han too."""

_PERIOD, _APOSTROPHE, _COMMA, _PLUS, _MINUS, _COLON, _SLASH, _AT, _UNDERSCORE = b".',+-:/@_"
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ONES = np.uint64(0x0101010101010101)


def _pack_strings(strings: str) -> Array:
    """Return each of the space-separated ASCII `strings` as one integer, as `_is_listed` compares them."""
    return np.array([int.from_bytes(item.encode()) for item in strings.split()], np.int64)


_MAX_PACKED_LENGTH = 6
_INDIVISIBLE_WORDS = _pack_strings(
    "Mr. Mrs. Ms. Dr. Prof. Jr. St. Mt. Gen. Gov. Rep. Rev. Sen. Inc. Ltd. Co. co. Corp. Bros. Ph.D. e.g. i.e. vs. "
    "E.g. I.e. a.m. p.m. Jan. Feb. Mar. Apr. Jun. Jul. Aug. Sep. Sept. Oct. Nov. Dec. Calif. Fla. Mass. "
    "'s '' and/or C++ :) :-) :)) :( :-( ;) ;-) :D :P :p :/ =) <3 (: ): "
    + " ".join(f"{letter}." for letter in string.ascii_lowercase)
)
_CONTRACTIONS = _pack_strings("n't 'll 're 've 'd 'm")
_UNITS = _pack_strings("km m cm mm nm ha yd in ft kg g mg t lb oz mph kb KB mb MB gb GB tb TB K M G T am pm")
_STOP_WORDS = "the be to of and that have with"


@dataclass(frozen=True)
class Words:
    """The words of some texts. A punctuation mark is a word too."""

    hashes: Array
    lengths: Array
    """The length of each word in characters."""
    offsets: Array
    """The index of each text's first word, and then the number of words."""
    alphabetic_counts: Array
    """For each text, the number of words that contain a letter."""
    non_punctuation_counts: Array
    non_punctuation_lengths: Array
    """For each text, the total length of the words that are not only punctuation."""

    @property
    def counts(self) -> Array:
        return np.diff(self.offsets)


def split_words(texts: TextRanges) -> Words:
    hashes, lengths = np.empty(len(texts.data), np.uint32), np.empty(len(texts.data), np.uint32)
    offsets, totals = np.zeros(len(texts) + 1, np.int64), np.empty(3 * len(texts), np.int64)
    chunk = np.empty(texts.max_size + 1, np.int32)
    _split_words(texts.data, texts.starts, texts.stops, _compute_properties(), chunk, hashes, lengths, offsets, totals)
    return Words(hashes[: offsets[-1]], lengths[: offsets[-1]], offsets, *totals.reshape(-1, 3).T)


def count_stop_words(words: Words, is_skipped: Array) -> Array:
    """Return the number of distinct stop words in each text, or 0 where `is_skipped` is true."""
    counts = np.zeros(len(is_skipped), np.int64)
    _count_present_hashes(words.hashes, words.offsets, np.flatnonzero(~is_skipped), _hash_stop_words(), counts)
    return counts


@functools.cache
def _hash_stop_words() -> Array:
    return split_words(TextRanges.from_arrow(pa.array([_STOP_WORDS], pa.large_string()))).hashes


@functools.cache
def _compute_properties() -> Array:
    """Return the properties of each code point up to `_MAX_CODE_POINT`."""
    codes = np.arange(_MAX_CODE_POINT + 1, dtype=np.int32)
    characters = codes.view("U1")
    is_letter = np.strings.isalpha(characters)
    properties = np.where(codes < 0x80, codes, 0) | np.digitize(codes, [0, 0x80, 0x800, 0x10000]) << _SIZE_SHIFT
    properties[ord("’")] |= _APOSTROPHE
    properties[np.strings.isspace(characters)] |= _SPACE
    properties[is_letter] |= _LETTER
    # A letter of a script without case counts as both cases.
    properties[is_letter & ~np.strings.isupper(characters)] |= _LOWERCASE | _BEFORE_PERIOD
    properties[is_letter & ~np.strings.islower(characters)] |= _UPPERCASE
    symbols = "".join(other for other in map(chr, codes[~is_letter].tolist()) if unicodedata.category(other) == "So")
    controls = "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0)]))
    for flags, members in [
        (_DIGIT | _BEFORE_PERIOD, string.digits),
        (_PREFIX | _SUFFIX | _BEFORE_PERIOD, ",:;!?¿¡()[]{}<>_#*&·…。？！，、；：～।،؟۔؛"),
        (_PREFIX | _SUFFIX | _BEFORE_PERIOD | _QUOTE, "'\"`´‘’‚“”„«»,「」『』（）〔〕【】《》〈〉"),
        (_PREFIX | _SUFFIX | _INFIX, symbols + "…"),
        (_PREFIX | _SUFFIX | _HYPHEN, "–—"),
        (_PREFIX | _CURRENCY, "$£¥฿%" + "".join(map(chr, range(0x20A0, 0x20C0)))),
        (_PREFIX, "§="),
        (_BEFORE_PERIOD, "%²-+|"),
        (_PATH_START, "/?#"),
        (_HYPHEN, "-~"),
        (_OPERATOR, "+-*^"),
        (_SEPARATOR, ":<>=/"),
        (_PUNCTUATION, string.punctuation + SENTENCE_TERMINALS + controls),
        (_PUNCTUATION, "–—…´’“”„«»、，：；％～（）「」【】《》〈〉━►"),
    ]:
        properties[[ord(member) for member in members]] |= flags
    return np.asarray(properties, np.int32)


@kernel
def _split_words(
    text: Input[np.uint8],
    starts: Input[np.int64],
    stops: Input[np.int64],
    properties: Input[np.int32],
    chunk: Output[np.int32],
    hashes: Output[np.uint32],
    lengths: Output[np.uint32],
    offsets: Output[np.int64],
    totals: Output[np.int64],
) -> None:
    """Write each word's hash and length, and three `totals` for each row, in the order of the fields of `Words`."""
    count = 0
    for row in range(len(starts)):
        position, stop = starts[row], stops[row]
        alphabetic_count = non_punctuation_count = non_punctuation_length = 0
        while position < stop:
            letter_count = _count_ascii_letters(text, position, stop)
            next_byte = text[np.uint64(position + letter_count)]
            if next_byte == 0x20 or next_byte == 0x0A:  # Most chunks are one word, or empty.
                hashes[np.uint64(count)] = _hash_bytes(text, position, letter_count)
                lengths[np.uint64(count)] = letter_count
                count += letter_count > 0
                alphabetic_count += letter_count > 0
                non_punctuation_count += letter_count > 0
                non_punctuation_length += letter_count
                position += letter_count + 1
                continue
            chunk_length, chunk_stop = _decode_chunk(text, position, stop, properties, chunk)
            _mark_word_starts(chunk, chunk_length, letter_count)
            index: Any = np.int64(0)  # With a literal, Numba would compile the subroutine twice.
            while index < chunk_length:
                length, size, is_alphabetic, is_punctuation = _measure_word(chunk, index)
                hashes[np.uint64(count)], lengths[np.uint64(count)] = _hash_bytes(text, position, size), length
                count, index, position = count + 1, index + length, position + size
                alphabetic_count += is_alphabetic
                non_punctuation_count += not is_punctuation
                non_punctuation_length += 0 if is_punctuation else length
            position = chunk_stop
        offsets[row + 1] = count
        totals[3 * row], totals[3 * row + 1] = alphabetic_count, non_punctuation_count
        totals[3 * row + 2] = non_punctuation_length


@subroutine
def _count_ascii_letters(text: Array, start: int, stop: int) -> int:
    """Return the number of consecutive ASCII letters at `start`, testing the 8 bytes of an integer at once."""
    position = start
    while True:
        block = load_uint64(text, position)
        lowercase = (block | _ONES * np.uint64(0x20)) & _ONES * np.uint64(0x7F)
        is_from_a, is_after_z = lowercase + _ONES * np.uint64(0x80 - 0x61), lowercase + _ONES * np.uint64(0x80 - 0x7B)
        letter_count = count_trailing_zeros((block | ~is_from_a | is_after_z) & _ONES * np.uint64(0x80)) >> 3
        position += letter_count
        if letter_count < 8 or position >= stop:
            return (position if position < stop else stop) - start


@subroutine
def _hash_bytes(text: Array, start: int, size: int) -> np.uint32:
    state = np.uint64(size)
    while size >= 8:
        state = multiply_and_fold(state ^ load_uint64(text, start), _HASH_MULTIPLIER)
        start, size = start + 8, size - 8
    tail = load_uint64(text, start) & (np.uint64(1) << np.uint64(8 * size)) - np.uint64(1)
    return np.uint32(multiply_and_fold(state ^ tail << np.uint64(8), _HASH_MULTIPLIER))


@subroutine
def _decode_chunk(text: Array, position: int, stop: int, properties: Array, chunk: Array) -> tuple[int, int]:
    """Fill `chunk` with the properties of the characters up to a space. Return their count and the next position."""
    length = 0
    while position < stop:
        code, size = int(text[np.uint64(position)]), 1
        if code >= 0x80:
            size = 2 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x7F >> size
            for offset in range(1, size):
                code = code << 6 | text[np.uint64(position + offset)] & 0x3F
        character = properties[np.uint64(code if code < _MAX_CODE_POINT else _MAX_CODE_POINT)]
        position += size
        if character & _SPACE:
            break
        chunk[np.uint64(length)] = character
        length += 1
    chunk[np.uint64(length)] = _WORD_START
    return length, position


@subroutine
def _measure_word(chunk: Array, start: int) -> tuple[int, int, bool, bool]:
    """Return a word's length in characters and in bytes, whether it has a letter, and whether it is all punctuation."""
    index, size, any_flags, all_flags = start, 0, 0, -1
    while True:
        character = chunk[np.uint64(index)]
        size += character >> _SIZE_SHIFT & _SIZE_MASK
        any_flags, all_flags, index = any_flags | character, all_flags & character, index + 1
        if chunk[np.uint64(index)] & _WORD_START:
            return index - start, size, any_flags & _LETTER != 0, all_flags & _PUNCTUATION != 0


@subroutine
def _mark_word_starts(chunk: Array, length: int, letter_count: int) -> None:
    """Flag the characters of `chunk` that start a word. Its first `letter_count` characters are letters."""
    start: Any = np.int64(0)
    stop = length
    while stop - start > 1 and stop > letter_count:
        prefix_length = _match_prefix(chunk, start, stop)
        suffix_length = 0 if prefix_length else _match_suffix(chunk, start, stop)
        if prefix_length + suffix_length == 0:
            _mark_infixes(chunk, start, stop)
            return
        if _is_listed(chunk, start, stop, _INDIVISIBLE_WORDS):
            return
        start, stop = start + prefix_length, stop - suffix_length
        chunk[np.uint64(start)] |= _WORD_START
        chunk[np.uint64(stop)] |= _WORD_START


@subroutine
def _match_prefix(chunk: Array, start: int, stop: int) -> int:
    """Return the length of the prefix of `chunk[start:stop]`, which has at least 2 characters, or 0."""
    first = chunk[np.uint64(start)]
    if first & _PREFIX or (first & _ASCII_MASK == _PLUS and not chunk[np.uint64(start + 1)] & _DIGIT):
        return 1
    period_count = _count_periods(chunk, start, stop)
    return period_count if period_count > 1 else 0


@subroutine
def _match_suffix(chunk: Array, start: int, stop: int) -> int:
    """Return the length of the suffix of `chunk[start:stop]`, which has at least 2 characters, or 0."""
    last, previous = chunk[np.uint64(stop - 1)], chunk[np.uint64(stop - 2)]
    if last & _SUFFIX or (previous & _DIGIT and (last & _CURRENCY or last & _ASCII_MASK == _PLUS)):
        return 1
    if last & _ASCII_MASK == _PERIOD:
        period_count = _count_periods(chunk, stop - 1, start - 1)
        is_after_capitals = stop - start > 2 and previous & chunk[np.uint64(stop - 3)] & _UPPERCASE != 0
        return period_count if period_count > 1 or previous & _BEFORE_PERIOD or is_after_capitals else 0
    if previous & _ASCII_MASK == _APOSTROPHE and last & _ASCII_MASK | 0x20 == 0x73:  # 's or 'S
        return 2
    for position in range(stop - 1, stop - 4, -1):
        if position <= start:
            break
        is_after_digit = chunk[np.uint64(position - 1)] & _DIGIT
        if _is_listed(chunk, position, stop, _UNITS if is_after_digit else _CONTRACTIONS):
            return stop - position
    return 0


@subroutine
def _mark_infixes(chunk: Array, start: int, stop: int) -> None:
    position, is_first_infix = start + 1, True
    while position < stop:
        is_alphanumeric = chunk[np.uint64(position)] & (_LETTER | _DIGIT)
        infix_length = 0 if is_alphanumeric else _match_infix(chunk, position, stop)
        if infix_length:
            if is_first_infix and (_is_url(chunk, start, stop) or _is_listed(chunk, start, stop, _INDIVISIBLE_WORDS)):
                return
            is_first_infix = False
            chunk[np.uint64(position)] |= _WORD_START
            chunk[np.uint64(position + infix_length)] |= _WORD_START
        position += infix_length or 1


@subroutine
def _match_infix(chunk: Array, position: int, stop: int) -> int:
    """Return the length of the infix at `position`, or 0."""
    previous, current = chunk[np.uint64(position - 1)], chunk[np.uint64(position)]
    following = chunk[np.uint64(position + 1)] if position + 1 < stop else 0
    if current & _INFIX:
        return 1
    if current & _ASCII_MASK == _PERIOD:
        period_count = _count_periods(chunk, position, stop)
        is_sentence_end = previous & (_LOWERCASE | _QUOTE) and following & (_UPPERCASE | _QUOTE)
        return period_count if period_count > 1 or is_sentence_end else 0
    if current & _OPERATOR and previous & _DIGIT and (following & _DIGIT or following & _ASCII_MASK == _MINUS):
        return 1
    if current & _ASCII_MASK == _COMMA:
        return 1 if previous & following & _LETTER else 0
    if current & (_HYPHEN | _SEPARATOR) and previous & (_LETTER | _DIGIT):
        end = position + 1
        while end < stop and end < position + 3 and current & chunk[np.uint64(end)] & _HYPHEN:
            end += 1
        return end - position if end < stop and chunk[np.uint64(end)] & _LETTER else 0
    return 0


@subroutine
def _is_url(chunk: Array, start: int, stop: int) -> bool:
    """Return whether `chunk[start:stop]` has a host name, after any scheme or user name and before any port or path."""
    domain_length, is_valid, position = -1, True, start  # The length of the top-level domain, or -1 outside one.
    while position < stop:
        character = chunk[np.uint64(position)]
        code = character & _ASCII_MASK
        if code == _COLON and position + 2 < stop and chunk[np.uint64(position + 2)] & _ASCII_MASK == _SLASH:
            domain_length, is_valid, position = -1, True, position + 2
        elif code == _AT:
            domain_length, is_valid = -1, True
        elif character & _PATH_START or (code == _COLON and chunk[np.uint64(position + 1)] & _DIGIT):
            break
        elif code == _PERIOD:
            is_valid &= position > start and chunk[np.uint64(position - 1)] & (_LETTER | _DIGIT) != 0
            domain_length = 0
        else:
            is_valid &= character & (_LETTER | _DIGIT | _HYPHEN) != 0 or code == _UNDERSCORE
            domain_length = domain_length + 1 if domain_length >= 0 and character & _LOWERCASE else -1
        position += 1
    return is_valid and domain_length >= 2


@subroutine
def _count_periods(chunk: Array, start: int, stop: int) -> int:
    """Return the number of consecutive periods from `start` towards `stop`, in either direction."""
    position, step = start, 1 if start < stop else -1
    while position != stop and chunk[np.uint64(position)] & _ASCII_MASK == _PERIOD:
        position += step
    return (position - start) * step


@subroutine
def _is_listed(chunk: Array, start: int, stop: int, packed_strings: Array) -> bool:
    if stop - start > _MAX_PACKED_LENGTH:
        return False
    packed, is_listed = 0, False
    for position in range(start, stop):
        packed = packed << 8 | (chunk[np.uint64(position)] & _ASCII_MASK or _ASCII_MASK)
    for index in range(len(packed_strings)):
        is_listed |= packed_strings[index] == packed
    return is_listed


@kernel
def _count_present_hashes(
    hashes: Input[np.uint32],
    offsets: Input[np.int64],
    rows: Input[np.int64],
    targets: Input[np.uint32],
    counts: Output[np.int64],
) -> None:
    """For each of `rows`, count the `targets` that occur among its `hashes`."""
    for row in rows:
        for target in targets:
            position, stop = offsets[row], offsets[row + 1]
            while position < stop and hashes[np.uint64(position)] != target:
                position += 1
            counts[row] += position < stop
