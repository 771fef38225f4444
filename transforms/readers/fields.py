"""Splits a block of CSV lines into fields, with vectorised operations.

Arrow's CSV parser reports no line numbers, and merges all rows after an unbalanced quote into one field. Python's is
several times slower than this, and holds the GIL.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.ragged import Array, Ragged, find_run_starts
from .byte_search import find_bytes
from .lines import CR, LF, Lines

QUOTING_HINT = "If quotes are literal characters in this file, set input.quoting: false."
_MALFORMED_QUOTE = f'it has a quote that is not closed, or not doubled ("") within a quoted field. {QUOTING_HINT}'
_QUOTE = ord('"')
_DELIMITER_PLACEHOLDER = b"\xff"
"""Replaces a multi-byte delimiter. This byte never occurs in UTF-8."""


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool = True
    padded: bool = False
    """Whether spaces around a field are stripped."""


class Fields(NamedTuple):
    """Row i has the fields from `offsets[i]` to `offsets[i + 1]`."""

    segments: pa.LargeStringArray
    """A zero-copy view of the block. Element 2i is field i, and element 2i + 1 is the separator after it."""
    is_quoted: Array
    offsets: Array
    line_indices: Array
    """The index of each row's first line."""
    bad_rows: dict[int, str]

    def take(self, field_indices: Array) -> pa.LargeStringArray:
        texts, is_quoted = self.segments.take(2 * field_indices), self.is_quoted[field_indices]
        if not is_quoted.any():
            return texts
        unescaped = pc.replace_substring(texts, '""', '"')
        return unescaped if is_quoted.all() else pc.if_else(is_quoted, unescaped, texts)


def find_row_ends(lines: Lines, is_last: bool, dialect: Dialect) -> Array:
    """Return the indices of the `lines` that end outside quotes. `is_last` is whether they end the file."""
    data, delimiter = _normalize_delimiters(lines.data, dialect)
    line_ends = find_bytes(data, LF)
    return np.flatnonzero(~_find_quotes(data, delimiter, line_ends, is_last=is_last).is_quoted_at(line_ends))


def split_fields(lines: Lines, dialect: Dialect) -> Fields:
    """Split `lines`, which must start and end at row boundaries, into fields."""
    text, reasons = lines.sanitize_utf8()
    data, delimiter = _normalize_delimiters(text, dialect)
    stops = find_bytes(data, delimiter, LF)
    line_ends = stops[data[stops] == LF]
    if has_quotes := dialect.quoted and _QUOTE in text:
        quotes = _find_quotes(data, delimiter, line_ends, is_last=True)
        stops = stops[~quotes.is_quoted_at(stops)]
        reasons = dict.fromkeys(quotes.malformed_lines, _MALFORMED_QUOTE) | reasons
    starts = np.append(0, stops + 1)[:-1]
    offsets = np.append(0, np.flatnonzero(data[stops] == LF) + 1)
    for _ in range(2):  # Python's csv module on Windows writes CR CR LF, unless told not to.
        stops[offsets[1:] - 1] -= data[stops[offsets[1:] - 1] - 1] == CR
    is_quoted = np.zeros(len(starts), bool)
    if has_quotes:
        is_quoted = (data[starts] == _QUOTE) & (data[stops - 1] == _QUOTE) & (stops - starts > 1)
    segments = Ragged(data, np.append(np.stack([starts + is_quoted, stops - is_quoted], axis=1), len(data))).to_binary()
    if delimiter == _DELIMITER_PLACEHOLDER[0]:
        segments = pc.replace_substring(segments, _DELIMITER_PLACEHOLDER, dialect.delimiter)
    line_indices = np.searchsorted(line_ends, starts[offsets[:-1]])
    bad_row_indices = np.searchsorted(line_indices, list(reasons), "right") - 1
    reasons = dict(zip(bad_row_indices.tolist(), reasons.values(), strict=True))
    return Fields(segments.view(pa.large_string()), is_quoted, offsets, line_indices, reasons)


def _normalize_delimiters(text: bytes, dialect: Dialect) -> tuple[Array, int]:
    """Return `text` without padding and with a single-byte delimiter, and that byte."""
    delimiter = dialect.delimiter.encode()
    if len(delimiter) > 1:
        text, delimiter = text.replace(delimiter, _DELIMITER_PLACEHOLDER), _DELIMITER_PLACEHOLDER
    if dialect.padded:
        negated_class_prefix = b"[^" + re.escape(delimiter) + b"\r\n"
        field = (rb'"(?:[^"]++|"")*+"|' if dialect.quoted else b"") + b"(?: *+" + negated_class_prefix + b" ]++)*+"
        text = re.sub(
            b"(?<!" + negated_class_prefix + b"]) *+(" + field + b") *+(?!" + negated_class_prefix + b"])", rb"\1", text
        )
    return np.frombuffer(text, np.uint8), delimiter[0]


class _Quotes(NamedTuple):
    run_starts: Array
    """The byte offset of each run of adjacent quotes."""
    is_open: Array
    """For each run, whether a quoted field is open after it."""
    malformed_lines: list[int]

    def is_quoted_at(self, positions: Array) -> Array:
        is_quoted: Array = np.append(False, self.is_open)[np.searchsorted(self.run_starts, positions)]
        return is_quoted


def _find_quotes(data: Array, delimiter: int, line_ends: Array, *, is_last: bool) -> _Quotes:
    """Find the quoted regions of `data`. A malformed quoted field invalidates only the line on which it opens."""
    quotes = find_bytes(data, _QUOTE)
    first_indices = find_run_starts(quotes - np.arange(len(quotes)))
    run_starts, lengths = quotes[first_indices], np.diff(first_indices, append=len(quotes))
    previous_bytes, next_bytes = data[run_starts - 1], data[run_starts + lengths]  # Index -1 wraps to the final LF.
    starts_field = (previous_bytes == delimiter) | (previous_bytes == LF)
    ends_field = (next_bytes == delimiter) | (next_bytes == LF) | (next_bytes == CR)
    has_odd_length = (lengths & 1).astype(bool)

    is_open, malformed_lines = np.zeros(len(run_starts), bool), []
    start, window_size = 0, len(run_starts)
    while start < len(run_starts):
        window = slice(start, start + window_size)
        is_open[window] = state = _compute_open_state(has_odd_length[window], starts_field[window])
        was_open = np.append(False, state[:-1])
        is_malformed = (was_open | starts_field[window]) & ~state & ~ends_field[window]
        is_malformed[-1] |= is_last and window.stop >= len(run_starts) and state[-1]
        if is_malformed.any():
            opening_run = start + int(np.flatnonzero(~was_open[: is_malformed.argmax() + 1])[-1])
            malformed_lines.append(line := int(np.searchsorted(line_ends, run_starts[opening_run])))
            # Restart with a small window, so that a file with many malformed lines takes linear time.
            start, window_size = int(np.searchsorted(run_starts, line_ends[line])), 64
            is_open[opening_run:start] = False
        elif window.stop < len(run_starts):
            window_size *= 4
        else:
            break
    return _Quotes(run_starts, is_open, malformed_lines)


def _compute_open_state(has_odd_length: Array, starts_field: Array) -> Array:
    """Return whether a quoted field is open after each run of quotes.

    A run of even length changes nothing. An odd run closes an open field, or else opens one if `starts_field`.
    So the result is the parity of the odd runs at a field's start, counted from the last odd run elsewhere.
    """
    toggle_counts: Array = np.cumsum(has_odd_length & starts_field)
    toggle_counts -= np.maximum.accumulate(toggle_counts * (has_odd_length & ~starts_field))
    return (toggle_counts & 1).astype(bool)
