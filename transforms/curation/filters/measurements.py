"""The measurements of a batch of texts that the rules compare with their thresholds."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from ....dataset.ragged import Array
from .lines import CharacterCounts, DuplicateCounts, LineCounts, count_characters, count_duplicates, count_lines
from .ngrams import measure_repetition
from .text_ranges import TextRanges
from .words import Words, split_words


class Measurements:
    """Each measurement is made once, when a rule first needs it, and only for the rows that have not failed by then."""

    def __init__(self, texts: pa.LargeStringArray, short_line_length: int, ngram_limits: dict[int, float]) -> None:
        self._texts = TextRanges.from_arrow(texts)
        self._short_line_length, self._ngram_limits = short_line_length, ngram_limits
        self.has_failed = np.zeros(len(texts), bool)

    @property
    def _pending_texts(self) -> TextRanges:
        return self._texts.clear_rows(self.has_failed)

    @cached_property
    def words(self) -> Words:
        return split_words(self._pending_texts)

    @cached_property
    def totals(self) -> CharacterCounts:
        return count_characters(self._pending_texts)

    @cached_property
    def lines(self) -> LineCounts:
        return count_lines(self._pending_texts, self._short_line_length)

    @cached_property
    def line_duplicates(self) -> DuplicateCounts:
        return count_duplicates(self._pending_texts, self.totals.line_breaks, in_paragraphs=False)

    @cached_property
    def paragraph_duplicates(self) -> DuplicateCounts:
        return count_duplicates(self._pending_texts, self.totals.line_breaks, in_paragraphs=True)

    @cached_property
    def ngram_fractions(self) -> Array:
        return measure_repetition(self.words, self.totals.characters, self.has_failed, self._ngram_limits)
