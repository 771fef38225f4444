"""Terminal output. Control characters are escaped, so that a user's text or path cannot inject escape sequences."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

_CONTROL_CHARACTER = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str) -> str:
    """Return `text` with an escape sequence for each control character other than the line feed."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(text: str) -> None:
    """Print `text` to standard error."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_result(text: str) -> None:
    """Print `text`, a command's result, to standard output."""
    print(escape_control_characters(text), flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, default=str), flush=True)


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as text, with the first column left-aligned and the others right-aligned."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first_cell, *other_cells in cells:
        aligned_cells = (
            " " * (width - cell_len(cell)) + cell for cell, width in zip(other_cells, widths[1:], strict=True)
        )
        lines.append("  ".join([first_cell + " " * (widths[0] - cell_len(first_cell)), *aligned_cells]).rstrip())
    return "\n".join(lines)
