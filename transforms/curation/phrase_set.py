"""Finds, in normalized texts, runs of whole words that have the same characters as one of a set of phrases.

Word boundaries inside a phrase do not count, so a phrase has no fixed number of words in a text. Phrases are grouped by
the length of their **anchor**: their longest prefix of 1, 2, 4, 8, 16 or 32 bytes. At each word of a text, a Bloom
filter tests whether an anchor starts there. Only then is each possible end looked up in a hash table, and a hit is
compared byte by byte, so no hash collision can cause a match.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.kernels.intrinsics import load_uint64, multiply_and_fold, prefetch
from ...dataset.ragged import Array, Ragged
from .words import PADDING_BYTES, Words

NOT_FOUND = -1

_ANCHOR_LENGTHS = (1, 2, 4, 8, 16, 32)
_FILTER_BITS_PER_PHRASE = 32
_SLOTS_PER_PHRASE = 1.5
_PREFETCH_BATCH_SIZE = 128
_LENGTH_MASK = (1 << 32) - 1
_HASH_SEED = np.uint64(0xE7037ED1A0B428DB)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def pack_phrases(starts: Array, lengths: Array) -> Array:
    """Return one int64 for each phrase `characters[start:start + length]`. No length may be 0."""
    phrases: Array = starts << 32 | lengths
    return phrases


@dataclass(frozen=True, eq=False)
class PhraseSet:
    characters: Array
    """The bytes that phrases refer to, followed by `PADDING_BYTES` zeros."""
    filters: Ragged
    """For each anchor length, a Bloom filter of the anchors, and of longer prefixes whose length is a power of two."""
    tables: Ragged
    """For each anchor length, a hash table of packed phrases, with linear probing. An empty slot is 0."""

    @classmethod
    def build(cls, characters: Array, phrases: Array) -> Self:
        """Index `phrases`, which `pack_phrases` returned. Of equal phrases, the first is kept."""
        characters = np.concatenate([characters, np.zeros(PADDING_BYTES, np.uint8)])
        groups = np.digitize(phrases & _LENGTH_MASK, _ANCHOR_LENGTHS[1:]).astype(np.uint8)
        counts = np.bincount(groups, minlength=len(_ANCHOR_LENGTHS))
        filters = _allocate_rows(counts * _FILTER_BITS_PER_PHRASE / 64, np.uint64)
        tables = _allocate_rows(counts * _SLOTS_PER_PHRASE, np.int64)
        for group in np.flatnonzero(counts).tolist():
            bloom_filter, table = _get_row(filters, group), _get_row(tables, group)
            _insert_phrases(characters, phrases[groups == group], _ANCHOR_LENGTHS[group], bloom_filter, table)
        return cls(characters, filters, tables)

    def find_first(self, words: Words) -> Array:
        """Return, for each text of `words`, the start in `characters` of the first phrase in it, or `NOT_FOUND`.

        Of the phrases that start at the same word, the shortest is first.
        """
        phrase_starts, match_words = np.full(len(words), NOT_FOUND), words.hashes.offsets[1:].copy()
        candidates = np.empty(len(words.hashes.values), np.int64)
        for group in np.flatnonzero(self.tables.lengths).tolist():
            anchor_length, bloom_filter = _ANCHOR_LENGTHS[group], _get_row(self.filters, group)
            count = _find_candidates(words.characters, words.boundaries[:-1], anchor_length, bloom_filter, candidates)
            _match_candidates(
                words.characters,
                words.boundaries,
                words.hashes.offsets,
                candidates[:count],
                self.characters,
                anchor_length,
                bloom_filter,
                _get_row(self.tables, group),
                match_words,
                phrase_starts,
            )
        return phrase_starts


def _allocate_rows(sizes: Array, dtype: type[np.generic]) -> Ragged:
    lengths = np.ceil(sizes).astype(np.int64)
    return Ragged.from_lengths(np.zeros(lengths.sum(), dtype), lengths)


def _get_row(rows: Ragged, index: int) -> Array:
    return rows.values[rows.offsets[index] : rows.offsets[index + 1]]


@subroutine
def _extend_hash(text: Array, start: int, length: int, state: Any, hashed_length: int) -> tuple[Any, Any, int]:
    """Return the hash of `length` bytes at `start`, and the `state` and `hashed_length` to pass for a longer prefix."""
    while hashed_length + 8 < length:
        state = multiply_and_fold(state ^ load_uint64(text, start + hashed_length), _HASH_MULTIPLIER)
        hashed_length += 8
    tail = load_uint64(text, start + hashed_length) << np.uint64(64 - 8 * (length - hashed_length))
    return multiply_and_fold(state ^ tail, _HASH_SEED), state, hashed_length


@subroutine
def _compute_slot_index(hash_value: Any, slots: Array) -> Any:
    return (hash_value >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)


@subroutine
def _compute_filter_mask(hash_value: Any) -> Any:
    """Return the four bits that represent `hash_value` in its element of a Bloom filter."""
    mask = np.uint64(0)
    for index in range(4):
        mask |= np.uint64(1) << _get_bit_position(hash_value, index)
    return mask


@subroutine
def _may_contain(bloom_filter: Array, hash_value: Any) -> bool:
    """Test the bits of `_compute_filter_mask`. The first two reject most values."""
    bits = bloom_filter[_compute_slot_index(hash_value, bloom_filter)]
    if not bits >> _get_bit_position(hash_value, 0) & bits >> _get_bit_position(hash_value, 1) & np.uint64(1):
        return False
    return bool(bits >> _get_bit_position(hash_value, 2) & bits >> _get_bit_position(hash_value, 3) & np.uint64(1))


@subroutine
def _get_bit_position(hash_value: Any, index: int) -> Any:
    return hash_value >> np.uint64(6 * index) & np.uint64(63)


@subroutine
def _find_slot(table: Array, characters: Array, hash_value: Any, text: Array, start: int, length: int) -> Any:
    """Return the slot of `table` whose phrase equals `length` bytes of `text` at `start`, or else an empty slot."""
    index = np.int64(_compute_slot_index(hash_value, table))
    while table[index]:
        if table[index] & _LENGTH_MASK == length:
            phrase_start, offset = table[index] >> 32, 0
            while offset < length and characters[phrase_start + offset] == text[start + offset]:
                offset += 1
            if offset == length:
                break
        index = index + 1 if index + 1 < len(table) else np.int64(0)
    return index


@kernel
def _insert_phrases(
    characters: Input[np.uint8],
    phrases: Input[np.int64],
    anchor_length: int,
    bloom_filter: Output[np.uint64],
    table: Output[np.int64],
) -> None:
    for index in range(len(phrases)):
        start, length = phrases[index] >> 32, phrases[index] & _LENGTH_MASK
        state, hashed_length, prefix_length = _HASH_SEED, 0, anchor_length
        while prefix_length <= length:
            hash_value, state, hashed_length = _extend_hash(characters, start, prefix_length, state, hashed_length)
            bloom_filter[_compute_slot_index(hash_value, bloom_filter)] |= _compute_filter_mask(hash_value)
            prefix_length *= 2
        hash_value, _, _ = _extend_hash(characters, start, length, state, hashed_length)
        slot_index = _find_slot(table, characters, hash_value, characters, start, length)
        if not table[slot_index]:
            table[slot_index] = phrases[index]


@subroutine
def _scan_words(text: Array, starts: Array, anchor_length: int, bloom_filter: Array, candidates: Array) -> int:
    count = 0
    for batch_start in range(0, len(starts), _PREFETCH_BATCH_SIZE):
        batch = range(np.uint64(batch_start), np.uint64(min(batch_start + _PREFETCH_BATCH_SIZE, len(starts))))
        hash_offset = count - batch_start  # The batch's hashes are stored in the unused part of `candidates`.
        for word in batch:
            hash_value, _, _ = _extend_hash(text, starts[word], anchor_length, _HASH_SEED, 0)
            prefetch(bloom_filter, _compute_slot_index(hash_value, bloom_filter))
            candidates[np.uint64(hash_offset + np.int64(word))] = hash_value
        for word in batch:
            if _may_contain(bloom_filter, np.uint64(candidates[np.uint64(hash_offset + np.int64(word))])):
                candidates[count] = word
                count += 1
    return count


@kernel
def _find_candidates(
    text: Input[np.uint8],
    starts: Input[np.int64],
    anchor_length: int,
    bloom_filter: Input[np.uint64],
    candidates: Output[np.int64],
) -> int:
    """Write the index of each word at which an anchor may start to `candidates`, and return their count."""
    # A constant length lets the compiler unroll the hash.
    if anchor_length == 32:
        return _scan_words(text, starts, 32, bloom_filter, candidates)
    if anchor_length == 16:
        return _scan_words(text, starts, 16, bloom_filter, candidates)
    if anchor_length == 8:
        return _scan_words(text, starts, 8, bloom_filter, candidates)
    return _scan_words(text, starts, min(anchor_length, 4), bloom_filter, candidates)


@kernel
def _match_candidates(
    text: Input[np.uint8],
    boundaries: Input[np.int64],
    word_offsets: Input[np.int64],
    candidates: Input[np.int64],
    characters: Input[np.uint8],
    anchor_length: int,
    bloom_filter: Input[np.uint64],
    table: Input[np.int64],
    match_words: Output[np.int64],
    phrase_starts: Output[np.int64],
) -> None:
    """Set `match_words[row]` and `phrase_starts[row]` if a phrase starts at a candidate before `match_words[row]`."""
    row = 0
    for index in range(len(candidates)):
        word = candidates[index]
        while word >= word_offsets[row + 1]:
            row += 1
        if word >= match_words[row]:
            continue
        start, state, hashed_length = boundaries[word], _HASH_SEED, 0
        prefix_length, is_prefix = 2 * anchor_length, True
        for end_word in range(word + 1, word_offsets[row + 1] + 1):
            length = boundaries[end_word] - start
            if length < anchor_length:
                continue
            # These tests stop the search within twice the length that the text shares with a phrase.
            while is_prefix and prefix_length <= length:
                hash_value, state, hashed_length = _extend_hash(text, start, prefix_length, state, hashed_length)
                is_prefix = _may_contain(bloom_filter, hash_value)
                prefix_length *= 2
            if not is_prefix:
                break
            hash_value, state, hashed_length = _extend_hash(text, start, length, state, hashed_length)
            phrase = table[_find_slot(table, characters, hash_value, text, start, length)]
            if phrase:
                match_words[row], phrase_starts[row] = word, phrase >> 32
                break
