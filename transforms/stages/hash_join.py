"""Lets chunk groups publish values under uint64 keys, and request the values that other chunk groups published.

Requests go to the partition of their key, and not to the publisher: the first chunk groups of an input hold the first
copy of every frequent page, and would get most requests.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...dataset.ragged import Array, Ragged
from ..columns import TypedColumns, slice_by_size
from ..hashing import mix_keys
from .elements import Partition, RoutedRows
from .hash_lookup import compute_hash_destinations, count_distinct, find_indices

_MAX_REPLY_BYTES = 32 << 20


@dataclass(frozen=True)
class JoinEntries(TypedColumns):
    key: Array
    value: Ragged
    """Empty in a request."""
    chunk_group: Array


@dataclass(frozen=True)
class JoinReplies(TypedColumns):
    key: Array
    value: Ragged

    @property
    def matrix(self) -> Array:
        return self.value.values.reshape(len(self), -1)


def route_join_entries(
    group_id: int, published_keys: Array, values: Array, requested_keys: Array, max_entry_count: int
) -> RoutedRows:
    """Publish each row of the matrix `values`, and request each distinct one of `requested_keys`.

    `max_entry_count` sets the number of partitions, and must be equal in all chunk groups.
    """
    keys = np.concatenate([published_keys, count_distinct(requested_keys)[0]]).astype(np.uint64, copy=False)
    lengths = np.where(np.arange(len(keys)) < len(values), values.shape[1], 0)
    entries = JoinEntries(keys, Ragged.from_lengths(values.reshape(-1), lengths), np.full(len(keys), group_id))
    return RoutedRows(entries.to_columns(), compute_hash_destinations(mix_keys(keys), max_entry_count))


def answer_requests(partition: Partition, *, notifies_publishers: bool = False) -> Iterator[RoutedRows]:
    """Send `JoinReplies` for the requested keys that were published. `notifies_publishers` sends those a copy."""
    entries = partition.read_rows(JoinEntries)
    is_request = entries.value.lengths == 0
    published = np.flatnonzero(~is_request)
    requests, indices = find_indices(entries.key[is_request], entries.key[published])
    sources, destinations = published[indices], entries.chunk_group[is_request][requests]
    if notifies_publishers:
        requested, _ = count_distinct(sources)
        sources, destinations = np.append(sources, requested), np.append(destinations, entries.chunk_group[requested])
    replies, order = JoinReplies(entries.key, entries.value), np.argsort(destinations, kind="stable")
    # A value is copied for each request, so the replies can be far larger than the partition.
    for part in slice_by_size(entries.value.lengths[sources[order]] * entries.value.values.itemsize, _MAX_REPLY_BYTES):
        yield RoutedRows(replies.take(sources[order[part]]).to_columns(), destinations[order[part]])
