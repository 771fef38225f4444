"""A hash table that numbers the distinct words of many texts."""

import numpy as np

from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.kernels.intrinsics import copy_elements, load_uint64, prefetch, store_uint64
from ...dataset.ragged import Array, Ragged

_SLOT_BITS = 20
MAX_WORDS = 3 << (_SLOT_BITS - 2)
"""The capacity of a `WordTable`, at which three quarters of its slots are in use."""
_TILE_WORDS = 256
"""The slots of so many words are prefetched together, so that their cache misses overlap."""

# A slot is two uint64: `low` has a word's bytes 0 to 7, and `high` has bytes 8 to 11, the length and the word's index.
# A longer word is represented by its hash and its length, and is compared with the stored text.
_MAX_INLINE_BYTES = 12
_LENGTH_SHIFT, _INDEX_SHIFT = np.uint64(32), np.uint64(40)
_KEY_MASK, _LONG_WORD_TAG = np.uint64((1 << 40) - 1), np.uint64(255 << 32)
_BYTE_MASKS = np.array([(1 << 8 * min(max(count, 0), 8)) - 1 for count in range(-8, 14)], np.uint64)
"""Element `count + 8` selects the first `count` bytes of a uint64."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class WordTable:
    """Word i is `text[offsets[i]:offsets[i + 1]]`. The words are in the order in which they were first added."""

    def __init__(self, max_bytes: int) -> None:
        self._slots = np.zeros(2 << _SLOT_BITS, np.uint64)
        self.text, self.offsets = np.empty(max_bytes, np.uint8), np.zeros(MAX_WORDS + 1, np.int32)
        self.word_count = 0

    def count_free_words(self) -> int:
        return MAX_WORDS - self.word_count

    def has_capacity(self, word_offsets: Array) -> bool:
        """Return whether the words at `word_offsets` fit, even if all are new."""
        free_bytes = len(self.text) - int(self.offsets[self.word_count])
        byte_count = int(word_offsets[-1] - word_offsets[0])
        return len(word_offsets) - 1 <= self.count_free_words() and byte_count <= free_bytes

    def add_words(self, text: Array, word_offsets: Array) -> tuple[Array, Ragged]:
        """Return the index of each word of `text`, and the words that are new. No word may be empty."""
        if not self.has_capacity(word_offsets):
            raise ValueError("The word table is full.")
        indices, first_index = np.empty(len(word_offsets) - 1, np.int32), self.word_count
        table, tile = (self._slots, self.text, self.offsets, first_index), np.zeros(3 * _TILE_WORDS, np.uint64)
        self.word_count = _add_words(text, word_offsets, *table, tile, indices)
        offsets = self.offsets[first_index : self.word_count + 1].astype(np.int64)
        return indices, Ragged(self.text[offsets[0] : offsets[-1]], offsets - offsets[0])


@kernel
def _add_words(
    text: Input[np.uint8],
    word_offsets: Input[np.int32],
    slots: Output[np.uint64],
    stored_text: Output[np.uint8],
    stored_offsets: Output[np.int32],
    word_count: int,
    tile: Output[np.uint64],
    indices: Output[np.int32],
) -> int:
    """Most words are short and are in the first slot that is probed. Only the others go through `_find_or_add_word`."""
    for first in range(0, len(indices), _TILE_WORDS):
        offsets, tile_indices = word_offsets[first:], indices[first : first + _TILE_WORDS]
        can_read_ahead = offsets[len(tile_indices)] + 16 <= len(text)
        for word in range(len(tile_indices) * can_read_ahead):
            start = np.int64(offsets[word])
            length = min(offsets[word + 1] - start, _MAX_INLINE_BYTES + 1)  # No slot has the larger length.
            low, high = _make_inline_key(load_uint64(text, start), load_uint64(text, start + 8), length)
            slot = _compute_slot(low, high)
            prefetch(slots, slot)
            for field, value in enumerate((low, high, slot)):
                store_uint64(tile, 3 * word + field, value)
        for word in range(len(tile_indices)):
            low, high, slot = load_uint64(tile, 3 * word), load_uint64(tile, 3 * word + 1), tile[3 * word + 2]
            entry = load_uint64(slots, slot + np.uint64(1))
            if can_read_ahead and (slots[slot] ^ low) | (entry ^ high) & _KEY_MASK == 0:
                tile_indices[word] = entry >> _INDEX_SHIFT
            else:
                start, length = offsets[word], offsets[word + 1] - offsets[word]
                index = _find_or_add_word(text, start, length, slots, stored_text, stored_offsets, word_count)
                tile_indices[word], word_count = index, max(word_count, index + 1)
    return word_count


@subroutine
def _find_or_add_word(
    text: Array, start: int, length: int, slots: Array, stored_text: Array, stored_offsets: Array, new_index: int
) -> int:
    if length <= _MAX_INLINE_BYTES:
        low, high = _make_inline_key(_load_bytes(text, start), _load_bytes(text, start + 8), length)
    else:
        low, high = _hash_long_word(text, start, length), np.uint64(length) | _LONG_WORD_TAG
    slot = np.int64(_compute_slot(low, high))
    while slots[slot + 1]:
        index = np.int64(slots[slot + 1] >> _INDEX_SHIFT)
        is_same_key = slots[slot] == low and slots[slot + 1] & _KEY_MASK == high
        if is_same_key and (
            length <= _MAX_INLINE_BYTES or _equals(text, start, stored_text, stored_offsets[index], length)
        ):
            return int(index)
        slot = slot + 2 & len(slots) - 1
    slots[slot], slots[slot + 1] = low, high | np.uint64(new_index) << _INDEX_SHIFT
    copy_elements(text, start, stored_text, stored_offsets[new_index], length)
    stored_offsets[new_index + 1] = stored_offsets[new_index] + length
    return new_index


@subroutine
def _make_inline_key(first_bytes: np.uint64, next_bytes: np.uint64, length: int) -> tuple[np.uint64, np.uint64]:
    high = next_bytes & _BYTE_MASKS[np.uint64(length)] & np.uint64(0xFFFFFFFF) | np.uint64(length) << _LENGTH_SHIFT
    return first_bytes & _BYTE_MASKS[np.uint64(length + 8)], high


@subroutine
def _compute_slot(low: np.uint64, high: np.uint64) -> np.uint64:
    return (low * _MULTIPLIER ^ high) * _MULTIPLIER >> np.uint64(64 - _SLOT_BITS) << np.uint64(1)


@subroutine
def _load_bytes(text: Array, start: int) -> np.uint64:
    """Return the 8 bytes of `text` from `start`, with zeros past its end."""
    if start + 8 <= len(text):
        return np.uint64(load_uint64(text, start))
    value = np.uint64(0)
    for position in range(len(text) - 1, start - 1, -1):
        value = value << np.uint64(8) | np.uint64(text[position])
    return value


@subroutine
def _hash_long_word(text: Array, start: int, length: int) -> np.uint64:
    state = np.uint64(load_uint64(text, start + length - 8))
    for position in range(start, start + length - 8, 8):
        state *= _MULTIPLIER
        state ^= (state >> np.uint64(29)) + load_uint64(text, position)
    return state


@subroutine
def _equals(first: Array, first_start: int, second: Array, second_start: int, length: int) -> bool:
    """Compare `length` bytes, which must be at least 8."""
    difference = load_uint64(first, first_start + length - 8) ^ load_uint64(second, second_start + length - 8)
    for offset in range(0, length - 8, 8):
        difference |= load_uint64(first, first_start + offset) ^ load_uint64(second, second_start + offset)
    return bool(difference == 0)
