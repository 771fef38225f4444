"""CoNLL and CoNLL-U: one word per line, and a blank line after each sentence. The columns are `tokens` and `tags`."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.errors import format_value
from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.ragged import Array, Ragged, compute_offsets
from .base import FileRange, ParsedRows, RawBlock, ReadOptions
from .lines import Lines, is_blank, open_text, to_mask
from .text import find_bad_paragraphs, find_paragraphs, read_paragraph_blocks

_CONLLU_COLUMN_COUNT = 10
_CONLLU_FIRST_WORD = re.compile(rb"(?:[ \t\r]*\n|#.*\n)*+(?:1|1-\d+|0\.1)(?:\t[^\t\n]+){9}[\t\r ]*(?:\n|\Z)")
_CONLLU_NON_WORD = r"^(#|\d+[-.]\d+\t)"
"""A comment, a multiword token's range (`2-3`) or an empty node (`8.1`)."""
_CONLLU_POSITIONS = {"id": 0} | {f"column_{position}": position for position in range(1, 9)} | {"misc": 9}
_CONLLU_ALIASES = {"tokens": 1, "tags": 3, "lemmas": 2, "upos": 3, "xpos": 4, "feats": 5, "head": 6, "deprel": 7}
_TAB, _CR, _SPACE = b"\t\r "
_SPECIAL_FIRST_BYTES = bytes([*range(_SPACE + 1), 0xC2, 0xE1, 0xE2, 0xE3]) + b"#-"
"""The bytes with which Unicode whitespace, a comment or `-DOCSTART-` can start."""


def read(file_range: FileRange, options: ReadOptions) -> Iterator[RawBlock]:
    with open_text(file_range, options) as text:
        is_conllu = "conllu" in file_range.file.name.lower().split(".")[-2:] or bool(
            _CONLLU_FIRST_WORD.match(text.head)
        )
        yield from read_paragraph_blocks(text, partial(_parse, is_conllu=is_conllu))


def _parse(block: Lines, is_conllu: bool) -> ParsedRows:
    lines, bad_lines = block.split_with_endings()
    data = Ragged.from_binary(lines)
    is_word, ignored_lines = _classify_lines(lines, data, is_conllu)
    word_lines = np.flatnonzero(is_word)
    bad_lines = {line: reason for line, reason in bad_lines.items() if is_word[line]}
    cursors, ends = np.empty((2, len(word_lines)), np.int64)
    tab_counts, gap_counts = np.empty((2, len(word_lines)), np.int32)
    _measure_lines(data.values, data.offsets, word_lines, cursors, ends, tab_counts, gap_counts)
    # Where tabs separate the columns, a word may hold a space.
    has_tabs = is_conllu or bool(2 * np.count_nonzero(tab_counts) > len(word_lines))
    separator_counts = tab_counts if has_tabs else gap_counts
    column_count = _CONLLU_COLUMN_COUNT if is_conllu else 1 + int(np.bincount(separator_counts, minlength=1).argmax())
    for index in np.flatnonzero(separator_counts != column_count - 1):
        text = data.values[cursors[index] : ends[index]].tobytes().decode()
        problem = f"the line {format_value(text)} does not have {column_count} columns, as the other lines do."
        bad_lines.setdefault(int(word_lines[index]), problem)

    # An ignored line does not end a sentence, so lines are numbered without those.
    starts, lengths = find_paragraphs(
        word_lines - np.searchsorted(ignored_lines, word_lines) if len(ignored_lines) else word_lines
    )
    sentence_offsets, buffer, columns = compute_offsets(lengths), np.empty_like(data.values), []
    for _ in range(column_count):
        offsets = np.empty(len(word_lines) + 1, np.int64)
        _copy_next_fields(data.values, cursors, ends, has_tabs, buffer, offsets)
        fields = Ragged(buffer[: offsets[-1]].copy(), offsets).to_binary().view(pa.large_string())
        columns.append(pa.LargeListArray.from_arrays(sentence_offsets, fields))
    positions = _CONLLU_POSITIONS | _CONLLU_ALIASES if is_conllu else _get_column_positions(column_count)
    table = pa.table({name: columns[position] for name, position in positions.items()})
    return ParsedRows(
        table, block.first_line_number + word_lines[starts], find_bad_paragraphs(bad_lines, word_lines, starts)
    )


def _classify_lines(lines: pa.Array, data: Ragged, is_conllu: bool) -> tuple[Array, Array]:
    """Return a mask of the `lines` that hold a word, and the indices of those that are ignored. `data` is their bytes.

    The other lines separate sentences. The first byte identifies most word lines, so few need a pattern match.
    """
    is_regular_byte = np.ones(256, bool)
    is_regular_byte[list(_SPECIAL_FIRST_BYTES + b"0123456789" * is_conllu)] = False
    is_word = is_regular_byte.take(data.values.take(data.offsets[:-1]))
    indices = np.flatnonzero(~is_word)
    candidates = pc.ascii_rtrim(lines.take(indices), "\r\n")
    is_separator = is_blank(candidates) | to_mask(pc.starts_with(candidates, "-DOCSTART-"))
    # Outside CoNLL-U, "#" can be a word, so only a `# key = value` line is a comment.
    is_ignored = to_mask(pc.match_substring_regex(candidates, _CONLLU_NON_WORD if is_conllu else r"^# [\w ]+ =( |$)"))
    is_word[indices] = ~is_separator & ~is_ignored
    return is_word, indices[is_ignored]


@subroutine
def _is_whitespace(byte: int) -> bool:
    return (byte == _SPACE) | ((byte >= _TAB) & (byte <= _CR))


@kernel
def _measure_lines(
    data: Input[np.uint8],
    line_offsets: Input[np.int64],
    line_indices: Input[np.int64],
    starts: Output[np.int64],
    ends: Output[np.int64],
    tab_counts: Output[np.int32],
    gap_counts: Output[np.int32],
) -> None:
    """Trim ASCII whitespace from the lines at `line_indices`, and count the tabs and whitespace runs that remain."""
    for index in range(len(line_indices)):
        start, end = line_offsets[line_indices[index]], line_offsets[line_indices[index] + 1]
        while start < end and _is_whitespace(data[end - 1]):
            end -= 1
        while start < end and _is_whitespace(data[start]):
            start += 1
        tab_count, gap_count, follows_whitespace = 0, 0, False
        for byte in data[start:end]:
            is_whitespace = _is_whitespace(byte)
            tab_count += byte == _TAB
            gap_count += is_whitespace > follows_whitespace
            follows_whitespace = is_whitespace
        starts[index], ends[index], tab_counts[index], gap_counts[index] = start, end, tab_count, gap_count


@kernel
def _copy_next_fields(
    data: Input[np.uint8],
    cursors: Output[np.int64],
    ends: Input[np.int64],
    has_tabs: bool,
    values: Output[np.uint8],
    offsets: Output[np.int64],
) -> None:
    """Copy the field at each of `cursors` to `values` and `offsets`, and advance the cursor to the next field.

    A tab ends a field if `has_tabs`, and otherwise a run of whitespace. A field at or after `ends` is empty.
    """
    size = offsets[0] = 0
    for index in range(len(cursors)):
        cursor, end = cursors[index], ends[index]
        while cursor < end and not (data[cursor] == _TAB if has_tabs else _is_whitespace(data[cursor])):
            values[size] = data[cursor]
            size += 1
            cursor += 1
        cursor += 1
        while not has_tabs and cursor < end and _is_whitespace(data[cursor]):
            cursor += 1
        cursors[index], offsets[index + 1] = cursor, size


def _get_column_positions(column_count: int) -> dict[str, int]:
    """Return the position of each column of a CoNLL file, other than CoNLL-U, with `column_count` columns."""
    inner_columns = {f"column_{position}": position for position in range(1, column_count - 1)}
    return {"tokens": 0} | inner_columns | ({"tags": column_count - 1} if column_count > 1 else {})
