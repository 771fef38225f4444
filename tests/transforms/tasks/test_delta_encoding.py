import numpy as np
import pytest

from tokenbeam.transforms.tasks.delta_encoding import decode_deltas, encode_deltas


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_overlapping_rows_round_trip(seed):
    rng = np.random.default_rng(seed)
    values = np.cumsum(rng.choice([0, 1, 5, -3, 127, 128, -127, -128, -129, 70_000], 500)).astype(np.int32)
    starts, lengths, order = rng.integers(0, 480, 100), rng.integers(0, 21, 100), rng.permutation(100)[:80]
    deltas, literals = encode_deltas(values, starts, lengths)
    expected = [values[starts[row] : starts[row] + lengths[row]].tolist() for row in order]
    assert decode_deltas(deltas.take(order), literals.take(order)).to_lists() == expected


def test_only_first_values_and_large_steps_are_literals():
    values = np.array([1000, 1127, 1000, 1128, 1130], np.int32)
    assert encode_deltas(values, np.array([0, 4]), np.array([5, 1]))[1].to_lists() == [[1000, 1128], [1130]]
