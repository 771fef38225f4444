import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenbeam.dataset.ragged import compute_offsets
from tokenbeam.transforms.tasks.packing import pack_best_fit, pack_greedily, split_lengths


@settings(deadline=None)  # The first example compiles the kernel.
@given(st.lists(st.integers(1, 20), max_size=60))
def test_best_fit_matches_reference_loop(lengths):
    loads, expected = {}, [None] * len(lengths)  # `loads` is in order of last update, which breaks ties.
    for index, length in sorted(enumerate(lengths), key=lambda pair: -pair[1]):
        candidates = [record for record, load in loads.items() if load + length <= 20]
        expected[index] = record = max(candidates, key=loads.__getitem__, default=len(loads))
        loads[record] = loads.pop(record, 0) + length
    assert pack_best_fit(np.array(lengths, np.int64), 20).tolist() == expected


@pytest.mark.parametrize("length", [0, 21])
def test_best_fit_rejects_length_outside_capacity(length):
    with pytest.raises(ValueError, match="capacity=20"):
        pack_best_fit(np.array([5, length]), 20)


@pytest.mark.parametrize(("capacity", "median"), [(512, 400), (2048, 400), (2048, 5000), (8192, 400), (2048, 30)])
def test_best_fit_fills_full_size_shard(capacity, median):
    """Web document lengths are roughly log-normal, and a shard has about 20 million tokens."""
    documents = np.random.default_rng(0).lognormal(np.log(median), 1, 12_000_000 // median).astype(np.int64) + 1
    _, lengths = split_lengths(documents, capacity)
    loads = np.bincount(pack_best_fit(lengths, capacity), lengths)
    assert loads.max() <= capacity
    assert loads.mean() >= 0.99 * capacity


def test_split_lengths():
    counts, lengths = split_lengths(np.array([3, 4, 9, 0]), 4)
    assert (counts.tolist(), lengths.tolist()) == ([1, 1, 3, 1], [3, 4, 4, 4, 1, 0])


@given(st.lists(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 12)), max_size=8), max_size=6))
def test_pack_greedily_matches_reference_loop(groups):
    starts, indices = [], itertools.count()
    for group in groups:
        remaining = 0
        for (size, limit), index in zip(group, indices, strict=False):
            if size > remaining:
                starts.append(index)
                remaining = limit
            remaining -= size
    sizes, limits = np.array([item for group in groups for item in group], np.int64).reshape(-1, 2).T
    assert pack_greedily(sizes, compute_offsets(np.array([*map(len, groups)], np.int64)), limits).tolist() == starts
