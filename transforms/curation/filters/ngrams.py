"""Measures how much of a text is in repeated word n-grams.

An n-gram can repeat only if both of its (n-1)-grams do. So each size examines only the positions that the previous size
left as candidates, and identifies an n-gram by the ids of those two. In prose, few candidates remain after the 3-grams.
"""

import numpy as np

from ....dataset.kernels import Input, Output, kernel, subroutine
from ....dataset.kernels.intrinsics import copy_elements, load_uint64
from ....dataset.ragged import Array
from .words import Words

MAX_TOP_SIZE = 4
"""Up to this size, the most frequent n-gram is measured. Above it, all n-grams that equal an earlier one are."""
MAX_SIZE = 10
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def measure_repetition(words: Words, character_counts: Array, is_skipped: Array, limits: dict[int, float]) -> Array:
    """Return the fraction of characters in repeated n-grams, with a row for each text and a column for each size.

    `limits` has the maximum fraction for each size of interest. The sizes after the first that exceeds it are left 0.
    """
    limit_array = np.array([limits.get(size, np.inf) for size in range(max(limits) + 1)], np.float64)
    word_counts = np.where(is_skipped, 0, words.counts)
    capacity = int(word_counts.max(initial=0)) + 1
    fractions = np.zeros((len(word_counts), len(limit_array)))
    ids, positions, counts = (np.empty(capacity, np.uint32) for _ in range(3))
    keys, table = np.empty(capacity, np.uint64), np.empty(4 * capacity, np.uint32)
    _measure_repetition(
        *(words.hashes, words.lengths, words.offsets, word_counts, character_counts, limit_array),
        *(ids, positions, counts, keys, table, fractions.ravel()),
    )
    return fractions


@kernel
def _measure_repetition(
    hashes: Input[np.uint32],
    lengths: Input[np.uint32],
    offsets: Input[np.int64],
    word_counts: Input[np.int64],
    character_counts: Input[np.int64],
    limits: Input[np.float64],
    ids: Output[np.uint32],
    positions: Output[np.uint32],
    counts: Output[np.uint32],
    keys: Output[np.uint64],
    table: Output[np.uint32],
    fractions: Output[np.float64],
) -> None:
    """`positions` lists the candidates, `ids` is indexed by position, and `counts` and `keys` are indexed by id."""
    for row in range(len(word_counts)):
        word_count, row_lengths = word_counts[row], lengths[offsets[row] :]
        copy_elements(hashes, offsets[row], ids, 0, word_count)
        candidate_count = word_count - 1
        for position in range(candidate_count):
            positions[position] = position
        for size in range(2, len(limits)):
            if size > word_count or (size > MAX_TOP_SIZE and candidate_count == 0):
                break
            _assign_ids(positions, candidate_count, ids, counts, keys, table)
            repeated_count = _keep_repeated(positions, candidate_count, ids, counts)
            if size <= MAX_TOP_SIZE:
                length = _measure_top_ngram(positions, repeated_count, ids, counts, row_lengths, size)
            else:
                length = _measure_duplicates(positions, repeated_count, ids, counts, row_lengths, size)
            fractions[row * len(limits) + size] = fraction = length / character_counts[row]
            if fraction > limits[size]:
                break
            candidate_count = _keep_adjacent(positions, repeated_count)


@subroutine
def _assign_ids(positions: Array, candidate_count: int, ids: Array, counts: Array, keys: Array, table: Array) -> None:
    """Replace the id at each candidate position with an id of the pair of it and the next, and count each new id."""
    table_size = (4 if candidate_count < 1 << 16 else 2) * candidate_count  # Fewer collisions, while it fits the cache.
    for slot in range(table_size):
        table[slot] = 0
    id_count = 0
    for index in range(candidate_count):
        position = positions[index]
        key = load_uint64(ids, position)
        slot = int(np.int64((key * _HASH_MULTIPLIER >> np.uint64(32)) * np.uint64(table_size) >> np.uint64(32)))
        while table[np.uint64(slot)] and keys[table[np.uint64(slot)]] != key:
            slot = slot + 1 if slot + 1 < table_size else 0
        ngram_id = table[np.uint64(slot)]
        if not ngram_id:
            id_count += 1
            table[np.uint64(slot)] = ngram_id = np.uint32(id_count)
            keys[ngram_id], counts[ngram_id] = key, 0
        ids[position] = ngram_id
        counts[ngram_id] += 1


@subroutine
def _keep_repeated(positions: Array, count: int, ids: Array, counts: Array) -> int:
    """Keep the positions whose n-gram occurs more than once, and return their number."""
    kept_count = 0
    for index in range(count):
        positions[np.uint64(kept_count)] = position = positions[index]
        kept_count += counts[ids[position]] > 1
    return kept_count


@subroutine
def _keep_adjacent(positions: Array, count: int) -> int:
    """Keep the positions whose successor is also listed, and return their number."""
    kept_count = 0
    for index in range(count - 1):
        positions[np.uint64(kept_count)] = position = positions[index]
        kept_count += positions[index + 1] == position + 1
    return kept_count


@subroutine
def _measure_top_ngram(positions: Array, count: int, ids: Array, counts: Array, lengths: Array, size: int) -> int:
    """Return the total length, with spaces, of the most frequent n-gram's occurrences. The earliest wins a tie."""
    top_position, top_count = np.uint32(0), np.uint32(1)
    for index in range(count):
        if counts[ids[positions[index]]] > top_count:
            top_position, top_count = positions[index], counts[ids[positions[index]]]
    return int(top_count * (_sum_lengths(lengths, top_position, size) + size - 1))


@subroutine
def _measure_duplicates(positions: Array, count: int, ids: Array, counts: Array, lengths: Array, size: int) -> int:
    """Return the total length, without spaces, of the n-grams that equal an earlier one. The scan skips over each.

    A count of 0 marks an n-gram as seen.
    """
    total_length = next_position = 0
    for index in range(count):
        position = positions[index]
        if position >= next_position:
            if counts[ids[position]] == 0:
                total_length += _sum_lengths(lengths, position, size)
                next_position = position + size
            counts[ids[position]] = 0
    return total_length


@subroutine
def _sum_lengths(lengths: Array, start: np.uint32, count: int) -> int:
    total = 0
    for offset in range(count):
        total += lengths[start + offset]
    return total
