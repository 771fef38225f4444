"""Encodes each distinct word once. Looking a word up is several times faster than any engine's encoding of it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from ...dataset.kernels import Input, Output, kernel
from ...dataset.kernels.intrinsics import copy_elements
from ...dataset.ragged import Array, Ragged
from . import word_table
from .word_splitter import split_words
from .word_table import WordTable

type EncodeFunction = Callable[[pa.Array], tuple[Ragged, Array | None]]
"""Returns the ids of texts and, optionally, each token's start and end character offset with shape (tokens, 2)."""

_MAX_TEXT_BYTES = 16 << 20
"""Bounds the text of the cached words, and with it their ids."""
_MIN_LOOKUP_WORDS = 1 << 16
"""A store without capacity for so many words is replaced by an empty one."""
_COPY_BYTES = 16
"""So many bytes of ids are copied for even the shortest word, because a copy of constant size needs no branch."""


class WordCache:
    """Memoizes `encode` for the words that `boundary_table` defines. It is thread-safe, and its memory is bounded."""

    def __init__(self, encode: EncodeFunction, boundary_table: Array, dtype: DTypeLike) -> None:
        self._encode, self._boundary_table, self._dtype = encode, boundary_table, dtype
        self._idle_stores: list[_WordStore] = []

    def encode(self, texts: pa.Array) -> tuple[Ragged, Array | None]:
        """Return the same as the memoized function, for the large_string array `texts`."""
        text = Ragged.from_binary(texts)
        if not 0 < len(text.values) < 1 << 31:
            return self._encode(texts)
        word_offsets, row_offsets = split_words(text, self._boundary_table)
        try:
            store = self._idle_stores.pop()  # Each concurrent call has a store of its own. One that fails discards it.
        except IndexError:
            store = _WordStore(self._dtype, _MAX_TEXT_BYTES)
        id_parts, offset_parts, token_count, position = [], [], 0, 0
        token_offsets = np.zeros(len(row_offsets), np.int64)
        start = 0
        while start < len(word_offsets) - 1:
            # As many words as fit even if all are new, because each call of the engine has a fixed cost.
            offsets = word_offsets[start : start + max(store.table.count_free_words(), _MIN_LOOKUP_WORDS) + 1]
            if not store.table.has_capacity(offsets):
                offsets = offsets[: _MIN_LOOKUP_WORDS + 1]
            if not store.table.has_capacity(offsets):
                store = _WordStore(self._dtype, max(_MAX_TEXT_BYTES, int(offsets[-1] - offsets[0])))
            indices = store.add_words(text.values, offsets, self._encode)
            # Each row that ends within these words, and then the part of a row that continues after them.
            rows = slice(*np.searchsorted(row_offsets, [start, start + len(indices)], "right"))
            row_ends = np.append(row_offsets[rows] - start, len(indices))
            ids, token_ends = store.gather_ids(indices, row_ends)
            token_offsets[rows], token_count = token_count + token_ends[:-1], token_count + len(ids)
            id_parts.append(ids)
            if store.character_offsets is not None:
                offset_parts.append(character_offsets := np.empty(2 * len(ids), np.int32))
                tables = store.table.text, store.table.offsets, store.id_offsets, store.character_offsets
                position = _gather_character_offsets(indices, row_ends, *tables, position, character_offsets)
            start += len(indices)
        if len(store.table.text) == _MAX_TEXT_BYTES:
            self._idle_stores.append(store)
        all_ids = Ragged(np.concatenate(id_parts), token_offsets)
        return all_ids, np.concatenate(offset_parts).reshape(-1, 2) if offset_parts else None


class _WordStore:
    """Word i of `table` has the ids from `id_offsets[i]` to `id_offsets[i + 1]`."""

    def __init__(self, dtype: DTypeLike, max_text_bytes: int) -> None:
        self.table = WordTable(max_text_bytes)
        self.id_offsets = np.zeros(word_table.MAX_WORDS + 1, np.int32)
        self.ids = np.zeros(_COPY_BYTES, dtype)
        self.character_offsets: Array | None = None

    def add_words(self, text: Array, word_offsets: Array, encode: EncodeFunction) -> Array:
        """Return the index of each word of `text`, after encoding those that are new."""
        first_index = self.table.word_count
        indices, new_words = self.table.add_words(text, word_offsets)
        if len(new_words):
            ids, character_offsets = encode(new_words.to_binary().view(pa.large_string()))
            start = int(self.id_offsets[first_index])
            self.id_offsets[first_index : self.table.word_count + 1] = start + ids.offsets
            self.ids = _write_growing(self.ids, start, ids.values)
            if character_offsets is not None:
                stored = np.zeros(0, np.int32) if self.character_offsets is None else self.character_offsets
                self.character_offsets = _write_growing(stored, 2 * start, character_offsets.ravel())
        return indices

    def gather_ids(self, indices: Array, row_ends: Array) -> tuple[Array, Array]:
        """Return the ids of the words `indices`, and the number of ids before each of the word counts `row_ends`."""
        token_ends, id_bytes = np.empty(len(row_ends), np.int64), self.ids.itemsize
        capacity = 2 * len(indices)
        while True:
            ids = np.empty(capacity * id_bytes + _COPY_BYTES, np.uint8)
            _gather_ids(indices, row_ends, self.id_offsets, self.ids.view(np.uint8), id_bytes, ids, token_ends)
            if token_ends[-1] <= capacity:
                return ids.view(self.ids.dtype)[: token_ends[-1]], token_ends
            capacity = token_ends[-1]


def _write_growing(array: Array, start: int, values: Array) -> Array:
    """Return `array`, or a larger copy, with `values` at `start` and at least `_COPY_BYTES` elements after them."""
    if (size := start + len(values) + _COPY_BYTES) > len(array):
        array = np.concatenate([array[:start], np.zeros(size + size // 2 - start, array.dtype)])
    array[start : start + len(values)] = values
    return array


@kernel
def _gather_ids(
    indices: Input[np.int32],
    row_ends: Input[np.int64],
    id_offsets: Input[np.int32],
    stored_ids: Input[np.uint8],
    id_bytes: int,
    ids: Output[np.uint8],
    token_ends: Output[np.int64],
) -> None:
    """Fill `token_ends`, and as much of `ids` as fits."""
    position = row_start = 0
    for row in range(len(row_ends)):
        for index in indices[row_start : row_ends[row]]:
            start = id_offsets[np.uint32(index)] * id_bytes
            size = id_offsets[np.uint32(index + 1)] * id_bytes - start
            if position + size + _COPY_BYTES <= len(ids):
                copy_elements(stored_ids, start, ids, position, _COPY_BYTES)
                if size > _COPY_BYTES:
                    copy_elements(stored_ids, start, ids, position, size)
            position += size
        token_ends[row], row_start = position // id_bytes, row_ends[row]


@kernel
def _gather_character_offsets(
    indices: Input[np.int32],
    row_ends: Input[np.int64],
    stored_text: Input[np.uint8],
    text_offsets: Input[np.int32],
    id_offsets: Input[np.int32],
    stored_offsets: Input[np.int32],
    position: int,
    character_offsets: Output[np.int32],
) -> int:
    """Add to each word's stored offsets its `position` in its row, in characters. Return the position at the end."""
    count = row_start = 0
    for row in range(len(row_ends)):
        position = 0 if row else position
        for index in indices[row_start : row_ends[row]]:
            for offset in stored_offsets[2 * id_offsets[index] : 2 * id_offsets[index + 1]]:
                character_offsets[count] = position + offset
                count += 1
            for byte in stored_text[text_offsets[index] : text_offsets[index + 1]]:
                position += byte & 0xC0 != 0x80
        row_start = row_ends[row]
    return position
