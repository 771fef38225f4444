"""Counts the characters, lines and paragraphs of texts."""

from typing import NamedTuple

import numpy as np

from ....dataset.kernels import Input, Output, kernel, subroutine
from ....dataset.kernels.intrinsics import count_trailing_zeros, load_uint64, match_64_bytes, multiply_and_fold
from ....dataset.ragged import Array
from .text_ranges import TextRanges

SENTENCE_TERMINALS = ".!?‼‽⁇⁈⁉。｡．！？﹒﹖﹗։؟۔।॥။።፧។"


def _pack_characters(characters: str) -> Array:
    """Return the UTF-8 bytes of each of `characters` as one integer, as `_is_one_of` compares them."""
    return np.array([int.from_bytes(character.encode(), "little") for character in characters], np.int64)


_TERMINALS = _pack_characters(SENTENCE_TERMINALS)
_SPACES = _pack_characters("".join(filter(str.isspace, map(chr, range(0x3001)))))
_BULLETS = _pack_characters("•-")
_ELLIPSIS, _THREE_PERIODS = (int.from_bytes(ellipsis.encode(), "little") for ellipsis in ("…", "..."))
_LINE_FEED, _NUMBER_SIGN, _PERIOD = b"\n#."
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class CharacterCounts(NamedTuple):
    """Each field has one count for each text."""

    characters: Array
    line_breaks: Array
    hashes: Array
    ellipses: Array


class LineCounts(NamedTuple):
    """Each field has one count of lines for each text."""

    total: Array
    non_blank: Array
    bulleted: Array
    with_ellipsis: Array
    punctuated: Array
    short: Array


class DuplicateCounts(NamedTuple):
    """Each field has one count for each text. A segment is a line or a paragraph."""

    segments: Array
    duplicates: Array
    duplicate_characters: Array
    non_blank_duplicate_characters: Array


def count_characters(texts: TextRanges) -> CharacterCounts:
    counts = np.empty((len(texts), len(CharacterCounts._fields)), np.int64)
    _count_character_kinds(texts.data, texts.starts, texts.stops, counts.ravel())
    return CharacterCounts(*counts.T)


def count_lines(texts: TextRanges, short_line_length: int) -> LineCounts:
    counts = np.zeros((len(texts), len(LineCounts._fields)), np.int64)
    _count_line_kinds(texts.data, texts.starts, texts.stops, short_line_length, counts.ravel())
    return LineCounts(*counts.T)


def count_duplicates(texts: TextRanges, line_break_counts: Array, *, in_paragraphs: bool) -> DuplicateCounts:
    """Count the lines, or the paragraphs, that equal an earlier one of the same text."""
    counts = np.zeros((len(texts), len(DuplicateCounts._fields)), np.int64)
    # Only the first and the last segment can be empty. A hash table is at most half full.
    table_sizes = 2 * np.minimum(line_break_counts + 1, (texts.stops - texts.starts) // 2 + 2)
    table = np.empty(table_sizes.max(initial=0), np.uint64)
    _count_duplicates(texts.data, texts.starts, texts.stops, in_paragraphs, table_sizes, table, counts.ravel())
    return DuplicateCounts(*counts.T)


@kernel
def _count_character_kinds(
    text: Input[np.uint8], starts: Input[np.int64], stops: Input[np.int64], counts: Output[np.int64]
) -> None:
    """Write the 4 fields of `CharacterCounts` for each row to `counts`."""
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
        counts[4 * row] = _count_characters(text, start, stop)
        counts[4 * row + 1] = _count_bytes(text, start, stop, np.uint8(_LINE_FEED))
        counts[4 * row + 2] = _count_bytes(text, start, stop, np.uint8(_NUMBER_SIGN))
        counts[4 * row + 3] = _count_ellipses(text, start, stop)


@kernel
def _count_line_kinds(
    text: Input[np.uint8],
    starts: Input[np.int64],
    stops: Input[np.int64],
    short_line_length: int,
    counts: Output[np.int64],
) -> None:
    """Add the 6 fields of `LineCounts` for each row to `counts`."""
    for row in range(len(starts)):
        start = starts[row]
        while start < stops[row]:
            stop = _find_line_feed(text, start, stops[row])
            content_start, content_stop = _strip_spaces(text, start, stop)
            counts[6 * row] += 1
            if content_start < content_stop:
                counts[6 * row + 1] += 1
                counts[6 * row + 2] += _is_one_of(text, content_start, _BULLETS)
                counts[6 * row + 3] += content_stop - start >= 3 and _is_ellipsis(text, content_stop - 3)
                counts[6 * row + 4] += _is_one_of(text, _find_previous_character(text, start, stop), _TERMINALS)
                may_be_short = stop - start <= 4 * short_line_length
                counts[6 * row + 5] += may_be_short and _count_characters(text, start, stop) <= short_line_length
            start = stop + 1


@kernel
def _count_duplicates(
    text: Input[np.uint8],
    starts: Input[np.int64],
    stops: Input[np.int64],
    in_paragraphs: bool,
    table_sizes: Input[np.int64],
    table: Output[np.uint64],
    counts: Output[np.int64],
) -> None:
    """Add the 4 fields of `DuplicateCounts` for each row to `counts`."""
    for row in range(len(starts)):
        start, text_stop = starts[row], stops[row]
        if in_paragraphs:
            start, text_stop = _strip_spaces(text, start, text_stop)
        for slot in range(table_sizes[row]):
            table[slot] = 0
        while True:
            stop, next_start = _find_separator(text, start, text_stop, 1 + in_paragraphs)
            counts[4 * row] += 1
            is_only_segment = counts[4 * row] == 1 and stop == text_stop
            if not is_only_segment and not _insert_hash(table, table_sizes[row], _hash_segment(text, start, stop)):
                length = _count_characters(text, start, stop)
                content_start, content_stop = _strip_spaces(text, start, stop)
                counts[4 * row + 1] += 1
                counts[4 * row + 2] += length
                counts[4 * row + 3] += length if content_start < content_stop else 0
            if stop == text_stop:
                break
            start = next_start


@subroutine
def _count_characters(text: Array, start: int, stop: int) -> int:
    count = 0
    for position in range(start, stop):
        count += text[np.uint64(position)] & 0xC0 != 0x80
    return count


@subroutine
def _count_bytes(text: Array, start: int, stop: int, value: np.uint8) -> int:
    count = 0
    for position in range(start, stop, 64):
        matches = match_64_bytes(text, position, value)
        while matches:
            count += position + count_trailing_zeros(matches) < stop
            matches &= matches - np.uint64(1)
    return count


@subroutine
def _count_ellipses(text: Array, start: int, stop: int) -> int:
    count, previous_stop = 0, start
    for position in range(start, stop, 64):
        candidates = match_64_bytes(text, position, np.uint8(_PERIOD))
        candidates &= match_64_bytes(text, position + 1, np.uint8(_PERIOD))
        candidates |= match_64_bytes(text, position + 2, np.uint8(_ELLIPSIS >> 16))  # The last byte of "…".
        while candidates:
            candidate = position + count_trailing_zeros(candidates)
            if previous_stop <= candidate <= stop - 3 and _is_ellipsis(text, candidate):
                count, previous_stop = count + 1, candidate + 3
            candidates &= candidates - np.uint64(1)
    return count


@subroutine
def _is_ellipsis(text: Array, position: int) -> bool:
    three_bytes = np.int64(load_uint64(text, position)) & 0xFFFFFF
    return bool((three_bytes == _ELLIPSIS) | (three_bytes == _THREE_PERIODS))


@subroutine
def _find_line_feed(text: Array, position: int, stop: int) -> int:
    """Return the position of the next line feed, or `stop`."""
    while position < stop:
        offset = count_trailing_zeros(match_64_bytes(text, position, np.uint8(_LINE_FEED)))
        position += offset
        if offset < 64:
            break
    return position if position < stop else stop


@subroutine
def _find_separator(text: Array, position: int, stop: int, min_length: int) -> tuple[int, int]:
    """Return the range of the next run of at least `min_length` line feeds, or an empty range at `stop`."""
    while position < stop:
        position = run_start = _find_line_feed(text, position, stop)
        while position < stop and text[np.uint64(position)] == _LINE_FEED:
            position += 1
        if position - run_start >= min_length:
            return run_start, position
    return stop, stop


@subroutine
def _strip_spaces(text: Array, start: int, stop: int) -> tuple[int, int]:
    while start < stop and _is_one_of(text, start, _SPACES):
        start += _get_character_size(text, start)
    while start < stop:
        last_start = _find_previous_character(text, start, stop)
        if not _is_one_of(text, last_start, _SPACES):
            break
        stop = last_start
    return start, stop


@subroutine
def _find_previous_character(text: Array, start: int, position: int) -> int:
    position -= 1
    while position > start and text[np.uint64(position)] & 0xC0 == 0x80:
        position -= 1
    return position


@subroutine
def _get_character_size(text: Array, position: int) -> int:
    lead = text[np.uint64(position)]
    return int(1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0))


@subroutine
def _is_one_of(text: Array, position: int, packed_characters: Array) -> bool:
    packed = np.int64(load_uint64(text, position)) & (1 << 8 * _get_character_size(text, position)) - 1
    is_found = False
    for index in range(len(packed_characters)):
        is_found |= packed_characters[index] == packed
    return is_found


@subroutine
def _hash_segment(text: Array, start: int, stop: int) -> np.uint64:
    """Return a hash that is not 0."""
    state = np.uint64(stop - start + 1) * _HASH_MULTIPLIER
    for position in range(start, stop, 8):
        excess_size = position + 8 - stop if position + 8 > stop else 0
        state = multiply_and_fold(state ^ load_uint64(text, position) << np.uint64(8 * excess_size), _HASH_MULTIPLIER)
    return state | np.uint64(1)


@subroutine
def _insert_hash(table: Array, table_size: int, value: np.uint64) -> bool:
    """Add `value` to the open-addressing set in `table[:table_size]`, and return whether it is new."""
    slot = int(np.int64((value >> np.uint64(32)) * np.uint64(table_size) >> np.uint64(32)))
    while table[slot] and table[slot] != value:
        slot = slot + 1 if slot + 1 < table_size else 0
    is_new = table[slot] != value
    table[slot] = value
    return bool(is_new)
