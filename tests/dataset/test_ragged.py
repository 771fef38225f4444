"""Compares each vectorized operation with an equivalent Python loop."""

import itertools
from unittest import mock

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tokenbeam.dataset.ragged import Ragged, compute_local_indices, find_run_starts, join_bytes, join_rows

ROW = st.lists(st.integers(0, 60_000), max_size=5)
ROWS = st.lists(ROW, max_size=6)
DTYPES = st.sampled_from([np.uint16, np.int32, np.int64])


@given(ROWS, DTYPES)
def test_conversions_round_trip(rows, dtype):
    ragged = Ragged.from_lists(rows, dtype)
    assert ragged.to_lists() == ragged.to_arrow().to_pylist() == rows
    assert Ragged.from_arrow(ragged.to_arrow()[1:]).to_lists() == rows[1:]
    assert Ragged.from_arrow(pa.chunked_array([ragged.to_arrow()] * 2)).to_lists() == rows * 2
    assert Ragged.from_binary(ragged.to_binary()[1:], dtype).to_lists() == rows[1:]


def test_strided_values_and_int32_offsets_round_trip():
    ragged = Ragged(np.arange(6)[::2], np.array([0, 1, 3], np.int32))
    assert Ragged.from_binary(ragged.to_binary(), np.int64).to_lists() == [[0], [2, 4]]


@given(ROWS, DTYPES, st.integers(0, 6))
def test_truncation_sum_and_padding_match_loop(rows, dtype, limit):
    ragged = Ragged.from_lists(rows, dtype)
    assert ragged.cut_to(limit).to_lists() == [row[:limit] for row in rows]
    assert ragged.cut_to(limit, keep_end=True).to_lists() == [row[::-1][:limit][::-1] for row in rows]
    assert ragged.sum_per_row().tolist() == [sum(row) for row in rows]
    assert ragged.to_dense(5, 7).tolist() == [row + [7] * (5 - len(row)) for row in rows]
    assert compute_local_indices(ragged.lengths).tolist() == [index for row in rows for index in range(len(row))]


@given(st.lists(st.tuples(ROW, st.booleans()), max_size=6))
def test_rows_are_taken_by_index_or_by_mask(flagged_rows):
    ragged, mask = (
        Ragged.from_lists([row for row, _ in flagged_rows], np.int32),
        np.array([is_selected for _, is_selected in flagged_rows], bool),
    )
    expected = [row for row, is_selected in flagged_rows if is_selected]
    assert ragged.take(mask).to_lists() == expected
    assert ragged.take(np.flatnonzero(mask)[::-1]).to_lists() == expected[::-1]


def test_spans_may_overlap_and_come_in_any_order():
    spans = Ragged.from_lists([[1, 2], [3, 4]], np.int32).gather_spans(np.array([2, 0, 4]), np.array([2, 3, 0]))
    assert spans.to_lists() == [[3, 4], [1, 2, 3], []]


@given(st.lists(st.tuples(ROW, ROW), max_size=6))
def test_join_concatenates_row_by_row(pairs):
    first, second = (Ragged.from_lists([pair[index] for pair in pairs], np.uint16) for index in (0, 1))
    assert join_rows([[101], first, [], second], np.int32).to_lists() == [[101, *a, *b] for a, b in pairs]
    assert join_bytes([first.to_binary(), b"!"]).to_pylist() == [np.uint16(a).tobytes() + b"!" for a, _ in pairs]


@given(st.lists(st.tuples(st.booleans(), st.booleans())))
def test_run_starts_match_groupby(rows):
    starts = [next(run)[0] for _, run in itertools.groupby(enumerate(rows), key=lambda numbered: numbered[1])]
    assert find_run_starts(*np.array(rows).reshape(-1, 2).T).tolist() == starts


@given(ROWS, DTYPES)
def test_filter_any_and_iter_bytes_match_loop(rows, dtype):
    ragged = Ragged.from_lists(rows, dtype)
    is_odd = ragged.values % 2 == 1
    with mock.patch("tokenbeam.dataset.ragged._FILTER_CHUNK_SIZE", 4):
        assert ragged.filter(is_odd).to_lists() == [[value for value in row if value % 2] for row in rows]
    assert ragged.any_per_row(is_odd).tolist() == [any(value % 2 for value in row) for row in rows]
    assert list(ragged.iter_bytes()) == [np.array(row, dtype).tobytes() for row in rows]
