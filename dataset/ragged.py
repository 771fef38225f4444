"""Variable-length rows stored in two flat arrays, so that a batch is processed in one NumPy or Arrow call."""

import io
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
_FILTER_CHUNK_SIZE = 1 << 19
"""The number of values that `Ragged.filter` processes at a time. Each needs an 8-byte index."""


def compute_offsets(lengths: Array) -> Array:
    """Return the cumulative sum of `lengths` with a leading 0: [0, 2, 5] for [2, 3]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def compute_local_indices(lengths: Array) -> Array:
    """Return each value's index within its row, for rows of `lengths`: [0, 1, 0, 1, 2] for [2, 3]."""
    offsets = compute_offsets(lengths)
    local_indices: Array = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    return local_indices


def find_run_starts(*columns: Array) -> Array:
    """Return the index at which each run of equal rows of `columns` starts: [0, 2, 3] for [7, 7, 9, 7]."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(starts)


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array. Arrow's method would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_arrow_indices(indices: Array) -> pa.Int64Array:
    """Convert `indices` to Arrow. Unlike `pa.array`, this does not import pandas, which slows a loader's start."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(indices, np.int64))]
    return pa.Array.from_buffers(pa.int64(), len(indices), buffers)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`. The offsets run from 0 to `len(values)`."""

    values: Array
    offsets: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array) -> Self:
        return cls(values, compute_offsets(lengths))

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], dtype: DTypeLike) -> Self:
        offsets = compute_offsets(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.fromiter(itertools.chain.from_iterable(rows), dtype, offsets[-1]), offsets)

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        return cls(matrix.ravel(), np.arange(len(matrix) + 1) * math.prod(matrix.shape[1:]))

    @classmethod
    def from_arrow(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        if isinstance(column, pa.ChunkedArray):
            column = combine_chunks(column)
        offsets = column.offsets.to_numpy().astype(np.int64, copy=False)
        return cls(column.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0])

    @classmethod
    def from_binary(cls, column: pa.LargeBinaryArray, dtype: DTypeLike = np.uint8) -> Self:
        _, offset_buffer, data = column.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[column.offset : column.offset + len(column) + 1]
        values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].view(dtype)
        return cls(values, (offsets - offsets[0]) >> (values.itemsize.bit_length() - 1))  # Faster than dividing.

    def to_arrow(self) -> pa.LargeListArray:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def to_binary(self) -> pa.LargeBinaryArray:
        """Return the bytes of each row as one binary value, without copying."""
        offsets = np.multiply(self.offsets, self.values.itemsize, dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(self.values))]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def to_lists(self) -> list[list[Any]]:
        values, offsets = self.values.tolist(), self.offsets.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(offsets)]

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield the bytes of each row. Consecutive rows reuse one heap allocation, which is faster than a list."""
        return map(io.BytesIO(self.values.tobytes()).read, (self.lengths * self.values.itemsize).tolist())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def gather_spans(self, starts: Array, lengths: Array) -> Self:
        """Return rows `values[start:start + length]` for `starts` and `lengths`, which may overlap and be unsorted."""
        views = pa.LargeListViewArray.from_arrays(starts.astype(np.int64), lengths.astype(np.int64), self.values)
        return self.from_lengths(views.flatten().to_numpy(zero_copy_only=False), lengths)

    def take(self, rows: Array) -> Self:
        """Return the rows that `rows` selects, which is an array of indices or a boolean mask."""
        indices = to_arrow_indices(np.flatnonzero(rows) if rows.dtype == bool else rows)
        return self.from_binary(self.to_binary().take(indices), self.values.dtype)

    def filter(self, mask: Array) -> Self:
        """Return each row with only the values at which `mask` is true. `values[mask]` takes three times as long."""
        parts, offsets, kept_count = [], np.zeros(len(self.offsets), np.int64), 0
        for start in range(0, len(mask) + 1, _FILTER_CHUNK_SIZE):
            kept_indices = np.flatnonzero(mask[start : start + _FILTER_CHUNK_SIZE])
            row_slice = slice(*np.searchsorted(self.offsets, [start, start + _FILTER_CHUNK_SIZE]))
            offsets[row_slice] = kept_count + np.searchsorted(kept_indices, self.offsets[row_slice] - start)
            parts.append(self.values[start:].take(kept_indices))
            kept_count += len(kept_indices)
        return type(self)(np.concatenate(parts), offsets)

    def any_per_row(self, mask: Array) -> Array:
        """Return, for each row, whether `mask` is true at any of its values. Fastest for a sparse `mask`."""
        has_match = np.zeros(len(self), bool)
        has_match[np.searchsorted(self.offsets, np.flatnonzero(mask), "right") - 1] = True
        return has_match

    def cut_to(self, lengths: Array | int, *, keep_end: bool = False) -> Self:
        """Truncate each row to its first `lengths` values, or with `keep_end` to its last."""
        new_lengths = np.minimum(self.lengths, lengths)
        if new_lengths.sum() == len(self.values):
            return self
        return self.gather_spans(self.offsets[1:] - new_lengths if keep_end else self.offsets[:-1], new_lengths)

    def sum_per_row(self) -> Array:
        return np.diff(compute_offsets(self.values)[self.offsets])

    def to_dense(self, width: int, fill: int | float = 0) -> Array:
        """Return a (rows, `width`) matrix padded with `fill`. No row may be longer than `width`."""
        matrix = np.full((len(self), width), fill, self.values.dtype)
        matrix[np.arange(width) < self.lengths[:, None]] = self.values
        return matrix


class Padded(NamedTuple):
    """A (rows, `width`) matrix whose padding with `fill` is not materialized."""

    rows: Ragged
    width: int
    fill: int = 0


def join_bytes(parts: Iterable[pa.LargeBinaryArray | bytes]) -> pa.LargeBinaryArray:
    """Concatenate `parts` row by row. A `bytes` part is broadcast to every row."""
    arrays = [pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part for part in [*parts, b""]]
    return pc.binary_join_element_wise(*arrays)


def join_rows(parts: Sequence[Ragged | Sequence[int]], dtype: DTypeLike) -> Ragged:
    """Concatenate `parts` row by row, as `dtype`. A part that is not a `Ragged` is broadcast to every row."""
    return Ragged.from_binary(
        join_bytes(
            Ragged(part.values.astype(dtype, copy=False), part.offsets).to_binary()
            if isinstance(part, Ragged)
            else np.array(part, dtype).tobytes()
            for part in parts
        ),
        dtype,
    )
