"""Reads JSON files incrementally: an array of rows, `{"data": [rows]}` as in SQuAD, or concatenated rows."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...dataset.errors import format_value
from . import jsonl
from .base import (
    BLOCK_ROWS,
    MAX_ROW_BYTES,
    FileRange,
    InputFileError,
    ParsedRows,
    RawBlock,
    ReadOptions,
    SourceFile,
    make_row_too_long_error,
    return_parsed_rows,
)
from .column_names import DIRECTORY_COLUMN
from .json_keys import format_duplicate_key, list_used_keys
from .json_stream import JsonStream
from .lines import TextStream, open_text, split_at_lines

_JSONL_START = re.compile(rb"\s*\{.*\}[ \t\r]*\n\s*\{")


def split_file(file: SourceFile, options: ReadOptions) -> list[FileRange] | None:
    with open_text(FileRange(file, file.size), options) as text:
        return split_at_lines(file, options) if _is_jsonl(text) else None


def read(file_range: FileRange, options: ReadOptions) -> Iterator[RawBlock]:
    with open_text(file_range, options) as text:
        if _is_jsonl(text):
            yield from jsonl.read_blocks(text, options)
        else:
            used_keys = list_used_keys(options.columns)
            yield from make_blocks(_read_rows(JsonStream(text, used_keys), options), options)


def make_blocks(rows: Iterable[tuple[Any, int, int]], options: ReadOptions) -> Iterator[RawBlock]:
    """Group `rows`, each a tuple of value, position and size in bytes, into blocks."""
    data: list[dict[str, Any]] = []
    positions: list[int] = []
    bad_rows: dict[int, str] = {}
    size = 0
    for value, position, row_size in rows:
        try:
            data.append(value if type(value) is dict else jsonl.convert_to_row(value))
        except ValueError as error:
            bad_rows[len(data)] = str(error)
            data.append({})
        positions.append(position)
        size += row_size
        if size >= options.block_bytes or len(data) == BLOCK_ROWS:
            yield RawBlock(partial(return_parsed_rows, ParsedRows(data, np.array(positions), bad_rows)), size)
            data, positions, bad_rows, size = [], [], {}, 0
    if data:
        yield RawBlock(partial(return_parsed_rows, ParsedRows(data, np.array(positions), bad_rows)), size)


def _is_jsonl(text: TextStream) -> bool:
    """Return whether `text` starts like JSON Lines, which is often saved as `.json`."""
    return bool(_JSONL_START.match(text.head))


def _read_rows(stream: JsonStream, options: ReadOptions) -> Iterator[tuple[Any, int, int]]:
    """Yield each row of `stream` with its 1-based row number and its size."""
    row_number = 0
    for value, size in _read_values(stream, options):
        for row, row_size in _flatten_article(value) if _is_article(value) else [(value, size)]:
            row_number += 1
            yield row, row_number, row_size


def _read_values(stream: JsonStream, options: ReadOptions) -> Iterator[tuple[Any, int]]:
    if stream.peek() == "{":
        yield from _read_first_object(stream, options)
    while stream.peek():
        yield from stream.iter_array() if stream.peek() == "[" else [stream.read_row()]


def _read_first_object(stream: JsonStream, options: ReadOptions) -> Iterator[tuple[Any, int]]:
    """Yield the rows of the first object in `stream`: its `data` array, its pandas columns, or else the object."""
    members: dict[str, Any] = {}
    size, has_data, first_row = 0, False, None
    used_keys = list_used_keys(options.columns)
    for key in stream.iter_keys():
        if key == "data" and stream.peek() == "[":
            has_data = True
            for row, row_size in stream.iter_array():
                first_row = row if first_row is None else first_row
                yield row, row_size
            continue
        value, member_size = stream.read_value()
        if key in used_keys and members.get(key, value) != value:
            raise InputFileError(format_duplicate_key(key), 1)
        members[key] = value
        if (size := size + member_size + len(key)) > MAX_ROW_BYTES:
            raise make_row_too_long_error(1, "Save the file as JSON Lines.")
    if has_data:
        _check_keys_beside_data(members, first_row, options)
        return
    columns = list(members.values())
    if columns and all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        index = columns[0]
        if index and all(map(str.isdigit, index)):
            yield from (({name: members[name][key] for name in members}, size // len(index)) for key in index)
            return
    yield members, size


def _check_keys_beside_data(members: dict[str, Any], first_row: Any, options: ReadOptions) -> None:
    """Raise `InputFileError` unless `members` are metadata. They are the siblings of the `data` array."""
    root_keys = {
        column.partition(".")[0] for column in options.columns if isinstance(column, str) and column != DIRECTORY_COLUMN
    }
    if (
        root_keys
        and root_keys <= {*members, "data"}
        and not (isinstance(first_row, dict) and root_keys <= first_row.keys())
    ):
        raise InputFileError(
            "it is one row with a field 'data', and also an array of rows under 'data'. Save it as JSON Lines."
        )
    for key, value in members.items():
        if key.lower() in ("error", "errors") and value and first_row is None:
            raise InputFileError(
                f"it is an error response ({format_value(value)}), not data. Download it again, or remove it."
            )
        items = value.get("data") if isinstance(value, dict) else value
        if isinstance(items, list) and items and isinstance(items[0], dict):
            has_same_keys = isinstance(first_row, dict) and items[0].keys() == first_row.keys()
            if has_same_keys or _is_article(items[0]) or (root_keys and root_keys <= items[0].keys()):
                raise InputFileError(
                    f"it has rows under {format_value(key)} as well as under 'data', and only 'data' is read. "
                    "Save each array as a file of its own."
                )


def _is_article(value: Any) -> bool:
    paragraphs = value.get("paragraphs") if isinstance(value, dict) else None
    if paragraphs == []:
        return bool(value.keys() <= {"title", "paragraphs"})
    return isinstance(paragraphs, list) and isinstance(paragraphs[0], dict) and "qas" in paragraphs[0]


def _flatten_article(article: dict[str, Any]) -> list[tuple[Any, int]]:
    """Return one row per question of the SQuAD `article`, in the Hugging Face Hub's flat layout, with its size."""
    title, rows = article.get("title"), []
    try:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                row = {"title": title, "context": paragraph["context"], **question}
                if question.get("is_impossible"):
                    row["answers"] = []
                rows.append((row, len(paragraph["context"])))
    except (KeyError, TypeError):
        raise InputFileError(
            f"in the article {format_value(title)}, each paragraph needs a context and a list of qas."
        ) from None
    return rows
