"""Detects whether a TSV file has quoted fields (pandas, Excel) or literal quote characters (GLUE)."""

import itertools
import re
from collections.abc import Iterator

from .base import MAX_ROW_BYTES, InputFileError
from .lines import Lines

_QUOTED_FIELD = re.compile(rb'(?<![^\t\n])"((?:[^"]++|"")*+)(?:"(?![^\t\r\n])|\Z)')


def detect_quoting(lines: Lines, column_count: int) -> bool | None:
    """Return whether `lines`, with `column_count` columns, have quoted fields, or None if they are inconclusive.

    A writer that quotes leaves no quote outside a quoted field. It quotes either every text, or only
    those that hold a quote, a tab or a line break; Excel adds those that hold a comma.
    """
    data, fields, position = lines.data, [], 0
    while (start := data.find(b'"', position)) >= 0:
        if not (match := _QUOTED_FIELD.match(data, start)):
            return False
        position = match.end()
        if match.end(1) < position:  # Otherwise it runs past the end of these lines.
            fields.append(match[1])
    if not fields:
        return None
    rows = [row for row in data.split(b"\n") if row.strip()]
    if not any(re.search(rb'["\t\n]', text) for text in fields):
        comma_counts = [text.count(b",") for text in fields]
        is_consistent = all(b'"' in row for row in rows) or (
            all(comma_counts) and sum(comma_counts) == data.count(b",")
        )
        return True if len(fields) > 1 and is_consistent else None
    is_one_row_per_line = all(row.rstrip().count(b"\t") < column_count <= row.count(b"\t") + 1 for row in rows)
    if any(b'""' in text for text in fields) or not is_one_row_per_line:
        return True
    raise InputFileError(
        "a quote opens here and closes on a later line, so these lines are either one row or several. "
        "Set input.quoting to true if quotes enclose fields, or to false if they are literal characters.",
        lines.first_line_number + data.count(b"\n", 0, data.find(b'"')),
    )


def detect_quoting_with_lookahead(blocks: Iterator[Lines], column_count: int) -> tuple[bool, Iterator[Lines]]:
    """Read ahead in `blocks` until the quoting is conclusive. Return it, and an iterator over all the blocks."""
    consumed_blocks, lookahead = [], Lines(b"", 1, 0)
    quoted = None
    while quoted is None and len(lookahead.data) <= MAX_ROW_BYTES and (lines := next(blocks, None)) is not None:
        consumed_blocks.append(lines)
        quoted = detect_quoting(lookahead := Lines.concatenate([lookahead, lines]), column_count)
    return bool(quoted), itertools.chain(consumed_blocks, blocks)
