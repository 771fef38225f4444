"""Stores slowly changing int32 values, such as character offsets, in about one byte each."""

import numpy as np

from ...dataset.kernels import Input, Output, kernel
from ...dataset.ragged import Array, Ragged, compute_offsets

_LITERAL = -128
"""Replaces a delta, for a value that is stored in full: a row's first, or one whose delta does not fit in int8."""


def encode_deltas(values: Array, starts: Array, lengths: Array) -> tuple[Ragged, Ragged]:
    """Return the deltas and the literals of the rows `values[start:start + length]`, which may overlap."""
    offsets = compute_offsets(lengths)
    deltas, literals = np.empty(offsets[-1], np.int8), np.empty(offsets[-1], np.int32)
    literal_offsets = np.zeros_like(offsets)
    _write_deltas(values, starts, offsets, deltas, literals, literal_offsets)
    return Ragged(deltas, offsets), Ragged(literals[: literal_offsets[-1]].copy(), literal_offsets)


def decode_deltas(deltas: Ragged, literals: Ragged) -> Ragged:
    """Return the rows for which `encode_deltas` returned `deltas` and `literals`, in any selection and order."""
    values = np.empty(len(deltas.values), np.int32)
    _accumulate_deltas(deltas.values, literals.values, values)
    return Ragged(values, deltas.offsets)


@kernel
def _write_deltas(
    values: Input[np.int32],
    starts: Input[np.int64],
    offsets: Input[np.int64],
    deltas: Output[np.int8],
    literals: Output[np.int32],
    literal_offsets: Output[np.int64],
) -> None:
    literal_count = 0
    for row in range(len(starts)):
        row_values, row_deltas, previous = values[starts[row] :], deltas[offsets[row] : offsets[row + 1]], 0
        for index in range(len(row_deltas)):
            value = row_values[index]
            if index and abs(value - previous) < -_LITERAL:
                row_deltas[index] = value - previous
            else:
                row_deltas[index], literals[literal_count] = _LITERAL, value
                literal_count += 1
            previous = value
        literal_offsets[row + 1] = literal_count


@kernel
def _accumulate_deltas(deltas: Input[np.int8], literals: Input[np.int32], values: Output[np.int32]) -> None:
    value, literal_count = 0, 0
    for index in range(len(deltas)):
        if deltas[index] == _LITERAL:
            value = literals[literal_count]
            literal_count += 1
        else:
            value += deltas[index]
        values[index] = value
