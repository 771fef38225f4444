"""Finds line ends and delimiters in one pass over a block."""

import numpy as np

from ...dataset.kernels import Input, Output, kernel
from ...dataset.kernels.intrinsics import count_trailing_zeros, match_64_bytes
from ...dataset.ragged import Array


def find_bytes(data: Array, first_value: int, second_value: int | None = None) -> Array:
    """Return the indices at which the bytes `data` have one of the values."""
    indices = np.empty(len(data), np.int64)  # Only the pages that are written take memory.
    count = _find_bytes(data, first_value, first_value if second_value is None else second_value, indices)
    return indices[:count].copy()


@kernel
def _find_bytes(data: Input[np.uint8], first_value: int, second_value: int, indices: Output[np.int64]) -> int:
    count, tail_start = 0, len(data) - len(data) % 64
    for start in range(0, tail_start, 64):
        matches = match_64_bytes(data, start, first_value) | match_64_bytes(data, start, second_value)
        while matches:
            indices[np.uint64(count)] = start + count_trailing_zeros(matches)
            count, matches = count + 1, matches & matches - np.uint64(1)
    for index in range(tail_start, len(data)):
        indices[count] = index
        count += data[index] == first_value or data[index] == second_value
    return count
