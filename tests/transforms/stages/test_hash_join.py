from collections import defaultdict
from random import Random

import numpy as np
import pytest

from tokenbeam.transforms.stages import exchange, hash_join
from tokenbeam.transforms.stages.elements import Partition


@pytest.mark.parametrize("notifies_publishers", [False, True])
def test_each_group_gets_published_values_that_it_requested(monkeypatch, notifies_publishers):
    monkeypatch.setattr(hash_join, "_MAX_REPLY_BYTES", 100)
    random, blocks, replies = Random(0), defaultdict(list), defaultdict(set)
    published = {group: list(range(group, 60, 5))[: group * 4] for group in range(5)}
    requested = {group: random.choices(range(70), k=(4 - group) * 10) for group in range(5)}
    for group, keys in published.items():
        keys = np.array(keys, np.uint64)
        values, requested_keys = np.column_stack([keys * 2, keys * 3]), np.array(requested[group], np.uint64)
        for block in exchange.partition_rows(
            hash_join.route_join_entries(group, keys, values, requested_keys, 10**7), None
        ):
            blocks[block.destination].append(block.data)
    assert len(blocks) == 5
    for partition in map(Partition, blocks, blocks.values()):
        for columns, groups in hash_join.answer_requests(partition, notifies_publishers=notifies_publishers):
            assert columns["value"].values.nbytes <= 100
            for group, key, value in zip(groups, columns["key"].tolist(), columns["value"].to_lists(), strict=True):
                assert value == [key * 2, key * 3]
                replies[group].add(key)
    answered = set().union(*published.values()) & set().union(*requested.values())
    for group, keys in published.items():
        assert replies[group] == answered & {*requested[group], *(keys if notifies_publishers else ())}
