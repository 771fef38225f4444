"""Reads JSON Lines files."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ...dataset.ragged import Array
from .base import FileRange, ParsedRows, RawBlock, ReadOptions
from .column_names import DIRECTORY_COLUMN
from .json_keys import describe_duplicate_key, list_used_keys
from .json_strings import extract_strings
from .lines import Lines, TextStream, is_blank, open_text, reindex_bad_rows

TOO_DEEP = "its JSON is nested more than 1,000 levels deep."
_ARROW_TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def read(file_range: FileRange, options: ReadOptions) -> Iterator[RawBlock]:
    with open_text(file_range, options) as text:
        yield from read_blocks(text, options)


def read_blocks(text: TextStream, options: ReadOptions) -> Iterator[RawBlock]:
    names = [column for column in options.columns if isinstance(column, str)]
    can_project = not options.reads_all_columns and names == options.columns
    parse = partial(
        _parse,
        columns=[name for name in names if can_project and name != DIRECTORY_COLUMN],
        used_keys=list_used_keys(names),
    )
    return (text.make_block(parse, lines) for lines in text.iter_blocks())


def convert_to_row(value: Any) -> dict[str, Any]:
    """Convert the JSON `value` to a row. A string becomes the `text` column; other non-objects raise `ValueError`."""
    if isinstance(value, ValueError):  # From `JsonStream`, instead of an invalid row.
        raise value
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        return {"text": value}
    raise ValueError('it is not a JSON object. Each row must look like {"text": "…"}.')


def _parse(block: Lines, columns: list[str], used_keys: list[str]) -> ParsedRows:
    lines, bad_rows = block.split_with_endings()
    nonblank_lines = np.flatnonzero(~is_blank(lines))
    positions, bad_rows = block.first_line_number + nonblank_lines, reindex_bad_rows(bad_rows, nonblank_lines)
    may_be_uniform = columns and len(nonblank_lines) and not bad_rows
    if may_be_uniform and (rows := _parse_with_arrow(block.data, lines[nonblank_lines[0]].as_py(), columns, positions)):
        return rows
    data: list[dict[str, Any]] = []
    for line in map(block.data.split(b"\n").__getitem__, nonblank_lines.tolist()):
        try:
            data.append(convert_to_row(_parse_line(line)))
        except ValueError as error:
            bad_rows.setdefault(len(data), str(error))
            data.append({})
    # Arrow's parser rejects a duplicate key by itself. Here only a line that holds a key's text twice is parsed again.
    may_have_duplicate_key = np.zeros(len(lines), bool)
    for key in used_keys:  # Arrow's regex search is several times as fast as its literal substring search.
        may_have_duplicate_key |= pc.count_substring_regex(lines, f'\\Q"{key}"\\E').to_numpy() > 1
    for row in np.flatnonzero(may_have_duplicate_key[nonblank_lines]).tolist():
        if row not in bad_rows and (
            problem := describe_duplicate_key(lines[nonblank_lines[row]].as_py().lstrip("\ufeff"), used_keys)
        ):
            bad_rows[row] = problem
    return ParsedRows(data, positions, bad_rows)


def _parse_with_arrow(data: bytes, first_line: str, columns: list[str], positions: Array) -> ParsedRows | None:
    """Parse `data` with Arrow, which is several times as fast and releases the GIL. Return None if it cannot.

    This requires every row to have each of `columns`, with the same scalar type as in `first_line`.
    """
    try:
        first_row = orjson.loads(first_line)
        schema = pa.schema(_infer_fields(first_row, columns))
        if (extracted := extract_strings(data)) is None:
            return None
        structure, strings = extracted
        table = pyarrow.json.read_json(
            pa.BufferReader(structure.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(structure) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except (ValueError, KeyError, TypeError, pa.ArrowException):
        return None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    if len(table) != len(positions) or any(column.null_count for column in table.columns):
        return None
    for index, column in enumerate(table.columns):
        if column.type == pa.large_string():
            values = strings if len(strings) == len(column) else strings.take(column.cast(pa.int64()))
            table = table.set_column(index, table.field(index), values)
    return ParsedRows(table, positions, names=list(dict.fromkeys([*first_row, *table.column_names])))


def _infer_fields(row: Any, columns: list[str]) -> list[tuple[str, pa.DataType]]:
    """Return Arrow fields for `columns`, which may be dotted paths, with the types that they have in `row`.

    Raises `KeyError` or `TypeError` if a column is missing or is not a scalar.
    """
    fields = []
    for key in dict.fromkeys(column if column in row else column.partition(".")[0] for column in columns):
        nested_columns = [column.removeprefix(f"{key}.") for column in columns if column.startswith(f"{key}.")]
        is_nested = isinstance(row[key], dict) and key not in columns
        fields.append(
            (key, pa.struct(_infer_fields(row[key], nested_columns)) if is_nested else _ARROW_TYPES[type(row[key])])
        )
    return fields


def _parse_line(line: bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        pass
    # Python's own json writes NaN and lone surrogates, which orjson refuses. They matter only in a column in use.
    try:
        return json.loads(line.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        hint = "If the file is one JSON array, or has rows of several lines, set input.format: json."
        raise ValueError(f"it is not valid JSON ({error.msg} at character {error.colno}). {hint}") from None
