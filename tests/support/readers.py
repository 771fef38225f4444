"""Reads files as a build does, without a Beam runner or a tokenizer."""

import pickle
from typing import NamedTuple

from tokenbeam.transforms.config.sections import InputOptions
from tokenbeam.transforms.readers.base import BLOCK_BYTES, FileRange, ReadOptions
from tokenbeam.transforms.readers.batch import Batch
from tokenbeam.transforms.readers.files import list_files
from tokenbeam.transforms.readers.formats import add_file_context, get_format


class ReadResult(NamedTuple):
    rows: list
    """A tuple for each row that is not dropped, or a single value if one column is read."""
    positions: list
    dropped_rows: dict
    """The reason for each dropped row, by position."""


def read_batches(files, columns, *, block_bytes=BLOCK_BYTES, **options):
    """Yield each batch of `files`, with the line offset of its file range and that range."""
    options = InputOptions(**options, **{} if files is None else {"files": str(files)})
    read_options = ReadOptions(options, list(columns), block_bytes)
    for file in list_files(options, []):
        input_format, line_count = get_format(file), 0
        with add_file_context(whole_file := FileRange(file, file.size)):
            file_ranges = (input_format.split_file(file, read_options) if file.size > block_bytes else None) or [
                whole_file
            ]
        assert sum(file_range.size for file_range in file_ranges) == file.size
        is_first = True
        for file_range in file_ranges:
            line_offset = line_count
            with add_file_context(file_range):
                for block in input_format.read(file_range, read_options):
                    batch = Batch(pickle.loads(pickle.dumps(block)).parse(), file, is_first=is_first)
                    batch = batch.apply_map(options.map) if options.map else batch
                    is_first, line_count = is_first and not len(batch), line_count + block.line_count
                    yield batch, line_offset, file_range


def read_rows(files, *columns, values=False, **options):
    """Read `columns` of `files` as text, or as Python values if `values` is set."""
    result = ReadResult([], [], {})
    for batch, line_offset, file_range in read_batches(files, columns, **options):
        with add_file_context(file_range):
            column_values = [batch.values(column) if values else batch.text(column).to_pylist() for column in columns]
        for index, (position, *row) in enumerate(zip(batch.rows.positions.tolist(), *column_values, strict=True)):
            if index in batch.dropped_rows:
                assert line_offset + position not in result.dropped_rows
                result.dropped_rows[line_offset + position] = batch.dropped_rows[index][1]
            else:
                result.rows.append(row[0] if len(row) == 1 else tuple(row))
                result.positions.append(line_offset + position)
    return result


def write_file(directory, name, content):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
