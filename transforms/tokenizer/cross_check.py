"""Compares the fast paths with the reference engine, on the texts that a task encodes for a sample of its rows."""

from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.ragged import Array, Ragged
from .tokenizer import Tokenizer

_MAX_CHARACTERS_PER_TEXT = 1 << 12
_MAX_BYTES_PER_CALL = 1 << 14


class CrossCheckedTokenizer(Tokenizer):
    """Encodes as `tokenizer` does, with its engines, and records whether the reference engine disagrees."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        vars(self).update(vars(tokenizer))
        self._reference: Tokenizer | None = Tokenizer(tokenizer.spec, uses_fast_paths=False)
        self._has_mismatch = False

    def finish_check(self) -> bool:
        """Free the reference engine, which can take hundreds of MB, and return whether all results were equal."""
        self._reference = None
        pa.system_memory_pool().release_unused()  # Otherwise malloc keeps that memory for this thread alone.
        return not self._has_mismatch

    @override
    def encode(self, texts: pa.Array, *, parse_special: bool | None = None) -> Ragged:
        if self._reference:
            sample = _take_sample(texts)
            actual = super().encode(sample, parse_special=parse_special)
            expected = self._reference.encode(sample, parse_special=parse_special)
            self._has_mismatch |= actual.to_binary() != expected.to_binary()
        return super().encode(texts, parse_special=parse_special)

    @override
    def encode_with_offsets(self, texts: pa.Array, *, use_placeholders: bool = False) -> tuple[Ragged, Array]:
        if self._reference:
            sample = _take_sample(texts)
            actual = super().encode_with_offsets(sample, use_placeholders=use_placeholders)
            expected = self._reference.encode_with_offsets(sample, use_placeholders=use_placeholders)
            self._has_mismatch |= actual[0].to_binary() != expected[0].to_binary()
            self._has_mismatch |= not np.array_equal(actual[1], expected[1])
        return super().encode_with_offsets(texts, use_placeholders=use_placeholders)


def _take_sample(texts: pa.Array) -> pa.Array:
    texts = texts.cast(pa.large_string())
    row_count = max(int(np.searchsorted(Ragged.from_binary(texts).offsets, _MAX_BYTES_PER_CALL)), 1)
    return pc.utf8_slice_codeunits(texts[:row_count], 0, _MAX_CHARACTERS_PER_TEXT)
