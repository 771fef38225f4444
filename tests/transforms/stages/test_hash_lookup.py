from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tokenbeam.transforms.stages import hash_lookup

hash_lists = st.lists(st.sampled_from([0, 1, 2, 7, 2**63, 2**64 - 1]), max_size=20)


def as_array(values):
    return np.array(values, np.uint64)


@given(hash_lists, hash_lists)
def test_set_operations_equal_plain_loops(values, others):
    counts = Counter(values)
    assert hash_lookup.is_in_sorted(as_array(values), as_array(sorted(others))).tolist() == [
        v in others for v in values
    ]
    assert hash_lookup.find_repeated(as_array(values)).tolist() == [i for i, v in enumerate(values) if counts[v] > 1]
    earlier = [values[:index].count(value) for index, value in enumerate(values)]
    assert hash_lookup.count_earlier_occurrences(as_array(values)).tolist() == earlier
    table = {key: index for index, key in enumerate(dict.fromkeys([*others, 3]))}
    actual = hash_lookup.lookup_values(as_array(values), as_array(list(table)), np.arange(len(table)), -1)
    assert actual.tolist() == [table.get(value, -1) for value in values]
    repeated, lengths = hash_lookup.group_repeated(as_array(values))
    assert repeated.tolist() == sorted((i for i, v in enumerate(values) if counts[v] > 1), key=values.__getitem__)
    assert lengths.tolist() == [count for _, count in sorted(counts.items()) if count > 1]
    found, indices = hash_lookup.find_indices(as_array(values), as_array(others))
    assert found.tolist() == [index for index, value in enumerate(values) if value in others]
    assert [others[index] for index in indices] == [values[index] for index in found]


@given(hash_lists, st.randoms())
def test_sum_by_key_equals_a_counter(values, random):
    counts, expected = [random.choice([1, 1, 5]) for _ in values], Counter()
    for value, count in zip(values, counts, strict=True):
        expected[value] += count
    keys, totals = hash_lookup.sum_by_key(as_array(values), np.array(counts, np.uint32))
    assert list(zip(keys.tolist(), totals.tolist(), strict=True)) == sorted(expected.items())
