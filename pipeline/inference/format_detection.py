"""Detection of a file's format from its first lines, for extensions such as .txt that do not determine it."""

import csv
import re
import statistics
from collections import Counter

from ...dataset.errors import TokenbeamError
from ...transforms.config.sections import InputOptions
from ...transforms.readers.base import FileRange, ReadOptions
from ...transforms.readers.files import list_files
from ...transforms.readers.formats import add_file_context
from ...transforms.readers.lines import open_text

_MAX_LINE_COUNT = 200
_MIN_TABLE_LINE_COUNT = 3
_BIO_TAGGED_WORD = re.compile(r"\S+([ \t]\S+){0,3}[ \t](O|[BIES]-\S+)")
_CONLLU_WORD = re.compile(r"\d+([.-]\d+)?(\t[^\t]+){9}")


def detect_format(path: str) -> str | None:
    """Return the value of `input.format` for the content of `path`, or None if it cannot be read as text."""
    try:
        options = InputOptions(files=path, format="text")
        (file,) = list_files(options, [])
        with (
            add_file_context(file_range := FileRange(file, file.size)),
            open_text(file_range, ReadOptions(options, []), is_plain_text=True) as text,
        ):
            head = text.get_head_lines().data
    except TokenbeamError:
        return None
    if b"\0" in head or head.startswith(b"%PDF"):
        return None
    all_lines = [line.strip() for line in head.decode(errors="replace").strip().split("\n")[:_MAX_LINE_COUNT]]
    lines = [line for line in all_lines if line]
    if re.match(r'(\[\s*)?\{\s*"', "".join(lines[:3])):
        return "json"
    if len(lines) < _MIN_TABLE_LINE_COUNT:
        return "text"
    if _is_conll(lines, blank_line_count=len(all_lines) - len(lines)):
        return "conll"
    if sum("\t" in line for line in lines) >= 0.9 * len(lines):
        return "tsv"
    return "csv" if any(_is_table(lines, delimiter) for delimiter in ",;|") else "text"


def _is_conll(lines: list[str], blank_line_count: int) -> bool:
    """Return whether `lines` are CoNLL-U, words with BIO tags, or tagged words with blank lines between sentences."""
    if blank_line_count and all(line.startswith("#") or _CONLLU_WORD.fullmatch(line) for line in lines):
        return any(map(_CONLLU_WORD.fullmatch, lines))
    if sum(bool(_BIO_TAGGED_WORD.fullmatch(line)) for line in lines) > 0.7 * len(lines):
        return True
    rows = [line.split() for line in lines if not line.startswith("# ")]
    if not rows or not 2 <= blank_line_count <= len(rows) / 2:
        return False
    width, row_count = Counter(map(len, rows)).most_common(1)[0]
    has_tag_set = len({row[-1] for row in rows}) <= len(rows) / 3
    return 2 <= width <= 4 and row_count >= 0.95 * len(rows) and has_tag_set


def _is_table(lines: list[str], delimiter: str) -> bool:
    """Return whether `delimiter` splits `lines` into a constant number of fields, and is not punctuation."""
    rows = [next(csv.reader([line.replace("\r", " ")], delimiter=delimiter)) for line in lines]
    width, row_count = Counter(map(len, rows)).most_common(1)[0]
    if width < 2 or row_count < 0.9 * len(rows):
        return False
    rows = [row for row in rows if len(row) == width]
    is_punctuation = statistics.mean(row[1].startswith(" ") for row in rows) > 0.5 and delimiter != "|"
    has_empty_edge = any(not any(row[index] for row in rows) for index in (0, -1))  # Markdown tables and source code.
    return not is_punctuation and not has_empty_edge
