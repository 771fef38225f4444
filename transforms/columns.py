"""Columnar batches: the data type that flows between pipeline stages after tokenization."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..dataset.ragged import Array, Ragged, compute_offsets


class Columns:
    """Named columns of one length: NumPy arrays of numbers, `Ragged` lists of numbers, Arrow arrays of text."""

    def __init__(self, /, **columns: Any) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.columns.get(name, default)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def nbytes(self) -> int:
        return sum(
            int(column.values.nbytes if isinstance(column, Ragged) else column.nbytes)
            for column in self.columns.values()
        )

    def add(self, /, **columns: Any) -> Self:
        return type(self)(**self.columns | columns)

    def drop(self, *names: str) -> Self:
        return type(self)(**{name: column for name, column in self.columns.items() if name not in names})

    def take(self, rows: Array) -> Self:
        return type(self)(**{name: column.take(rows) for name, column in self.columns.items()})

    def where(self, mask: Array) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def to_arrow(self) -> pa.RecordBatch:
        return pa.record_batch({name: _to_arrow(column) for name, column in self.columns.items()})

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(**{name: _concatenate([part[name] for part in parts]) for name in parts[0].columns})

    @classmethod
    def from_arrow(cls, batches: Iterable[pa.RecordBatch]) -> Self:
        batches = list(batches)
        batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        return cls(**{name: _from_arrow(batch[name]) for name in batch.schema.names})


@dataclass(frozen=True)
class TypedColumns:
    """A dataclass whose fields are columns of one length. An optional field is None in all rows or in none."""

    def to_columns(self) -> Columns:
        return Columns(**{name: column for name, column in vars(self).items() if column is not None})

    @classmethod
    def from_columns(cls, columns: Columns) -> Self:
        return cls(**columns.columns)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls.from_columns(Columns.concatenate([part.to_columns() for part in parts]))

    def __len__(self) -> int:
        return len(self.to_columns())

    def take(self, rows: Array) -> Self:
        return self.from_columns(self.to_columns().take(rows))

    def where(self, mask: Array) -> Self:
        return self.from_columns(self.to_columns().where(mask))


def serialize_batch(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def deserialize_batch(data: bytes | memoryview | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()


def view_bytes(column: pa.Array) -> Ragged:
    """Return the bytes of each row of `column`, which may have any Arrow string or binary type."""
    return Ragged.from_binary(column.cast(pa.large_binary()))


def slice_by_size(sizes: Array, limit: int) -> Iterator[slice]:
    """Yield consecutive slices of `sizes` that sum to at most `limit`. An item over `limit` gets its own slice."""
    offsets, start = compute_offsets(sizes), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + limit, side="right")) - 1)
        yield slice(start, stop)
        start = stop


def concatenate_ragged(parts: list[Ragged]) -> Ragged:
    """Return the rows of all `parts`, in order."""
    values, lengths = [part.values for part in parts], [part.lengths for part in parts]
    return Ragged.from_lengths(np.concatenate(values), np.concatenate(lengths))


def move_into_one(parts: list[Columns]) -> Columns:
    """Concatenate `parts` and empty the list. Each part is freed once it is copied, which halves the peak memory."""
    values = {
        name: np.empty(sum(len(part[name].values) for part in parts), column.values.dtype)
        for name, column in parts[0].columns.items()
        if isinstance(column, Ragged)
    }
    positions = dict.fromkeys(values, 0)
    for index, part in enumerate(parts):
        for name, start in positions.items():
            positions[name] += len(part[name].values)
            values[name][start : positions[name]] = part[name].values
        # A view of any column would keep the whole part in memory.
        copies = {name: part[name].lengths if name in values else _concatenate([part[name]]) for name in part.columns}
        parts[index] = Columns(**copies)
    merged = Columns.concatenate(parts)
    parts.clear()
    return merged.add(**{name: Ragged.from_lengths(values[name], merged[name]) for name in values})


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], Ragged):
        return concatenate_ragged(parts)
    return pa.concat_arrays(parts) if isinstance(parts[0], pa.Array) else np.concatenate(parts)


def _to_arrow(column: Any) -> pa.Array:
    if isinstance(column, Ragged):
        return column.to_arrow()
    return column if isinstance(column, pa.Array) else pa.array(column)


def _from_arrow(column: pa.Array) -> Any:
    if pa.types.is_large_list(column.type) and pa.types.is_primitive(column.type.value_type):
        return Ragged.from_arrow(column)
    return column.to_numpy(zero_copy_only=False) if pa.types.is_primitive(column.type) else column
