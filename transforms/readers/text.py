"""Reads plain text files. A row is a line, a paragraph or a file, in the single column `text`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.ragged import Array, compute_offsets, find_run_starts
from .base import MAX_ROW_BYTES, FileRange, ParsedRows, RawBlock, ReadOptions, SourceFile, make_row_too_long_error
from .lines import Lines, TextStream, align_blocks_to_rows, is_blank, open_text, reindex_bad_rows, split_at_lines


def split_file(file: SourceFile, options: ReadOptions) -> list[FileRange] | None:
    return split_at_lines(file, options, is_plain_text=True) if options.input.row in ("line", None) else None


def read(file_range: FileRange, options: ReadOptions) -> Iterator[RawBlock]:
    with open_text(file_range, options, is_plain_text=True) as text:
        if options.input.row == "paragraph":
            yield from read_paragraph_blocks(text, _parse_paragraphs)
        elif options.input.row == "file":
            data = b""
            for chunk in text.iter_chunks():
                if len(data := data + chunk) > MAX_ROW_BYTES:
                    raise make_row_too_long_error(1, "Split the file, or set input.row to line or paragraph.")
            yield RawBlock(partial(_parse_file, data), len(data))
        else:
            yield from (text.make_block(_parse_lines, lines) for lines in text.iter_blocks())


def read_paragraph_blocks(text: TextStream, parse: Callable[[Lines], ParsedRows]) -> Iterator[RawBlock]:
    """Return the blocks of `text`, aligned to blank lines, with `parse` as their parser."""
    hint = "Separate the rows with blank lines, or check input.row and input.format."
    return (
        text.make_block(parse, lines) for lines in align_blocks_to_rows(text.iter_blocks(), _find_blank_lines, hint)
    )


def _find_blank_lines(lines: Lines, is_last: bool) -> Array:
    return np.flatnonzero(is_blank(lines.split_with_endings()[0]))


def find_paragraphs(nonblank_lines: Array) -> tuple[Array, Array]:
    """Return each paragraph's start index in `nonblank_lines`, an array of line indices, and its line count."""
    starts = find_run_starts(nonblank_lines - np.arange(len(nonblank_lines)))
    return starts, np.diff(starts, append=len(nonblank_lines))


def find_bad_paragraphs(bad_lines: dict[int, str], nonblank_lines: Array, starts: Array) -> dict[int, str]:
    """Return the reasons in `bad_lines` by paragraph index. `starts` is from `find_paragraphs`."""
    return {
        int(np.searchsorted(nonblank_lines[starts], line, "right")) - 1: reason for line, reason in bad_lines.items()
    }


def _parse_lines(block: Lines) -> ParsedRows:
    lines, bad_lines = block.split()
    nonblank_lines = np.flatnonzero(~is_blank(lines))
    return ParsedRows(
        pa.table({"text": lines.take(nonblank_lines)}),
        block.first_line_number + nonblank_lines,
        reindex_bad_rows(bad_lines, nonblank_lines),
    )


def _parse_paragraphs(block: Lines) -> ParsedRows:
    lines, bad_lines = block.split()
    nonblank_lines = np.flatnonzero(~is_blank(lines))
    starts, lengths = find_paragraphs(nonblank_lines)
    texts = _join_lines(lines.take(nonblank_lines), lengths)
    return ParsedRows(
        pa.table({"text": texts}),
        block.first_line_number + nonblank_lines[starts],
        find_bad_paragraphs(bad_lines, nonblank_lines, starts),
    )


def _parse_file(data: bytes) -> ParsedRows:
    data = data.rstrip(b"\r\n")  # So that a file gives the same row with and without a last newline.
    lines, bad_lines = Lines.from_bytes(data).split()
    texts = _join_lines(lines, np.array([len(lines)]))
    return ParsedRows(
        pa.table({"text": texts}),
        np.array([1 + min(bad_lines, default=0)]),
        dict.fromkeys([0], bad_lines[min(bad_lines)]) if bad_lines else {},
    )


def _join_lines(lines: pa.Array, line_counts: Array) -> pa.Array:
    return pc.binary_join(
        pa.LargeListArray.from_arrays(compute_offsets(line_counts), lines), pa.scalar("\n", pa.large_string())
    )
