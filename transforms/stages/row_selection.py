"""Drops the rows of a batch that fail a filter or quote a benchmark, in that order."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...dataset.manifest import DECONTAMINATION_STEP
from ...dataset.ragged import Array, Ragged
from ..config.filters import Filters
from ..curation.decontamination import BenchmarkIndex
from ..curation.filters import find_failed_rules
from ..curation.words import split_words
from ..readers.batch import Batch
from ..tasks.base import RowTexts
from .statistics import SAMPLES_PER_RULE

EXCERPT_CHARACTERS = 200
"""The first rows that a rule removes from a chunk keep this much of their text, as samples."""


class Removal(NamedTuple):
    """The last fields of a `DroppedRow`."""

    rule: str
    details: dict[str, Any] | None


class RowSelector:
    """Applies the steps that read a row's text to one batch. It splits the texts into words at most once."""

    def __init__(self, batch: Batch, texts: RowTexts) -> None:
        self.removals: dict[int, Removal] = {}
        """By index in the batch."""
        self.texts = texts
        self._batch, self._counts = batch, Counter[str]()
        self._word_hashes: tuple[Array, Ragged] | None = None

    def apply_filters(self, filters: Filters) -> None:
        rows = self._batch.list_kept_rows()
        rule_indices, rules = find_failed_rules(_take_rows(self.texts.text, rows), filters)
        is_failed = rule_indices >= 0
        for row, rule_index in zip(rows[is_failed].tolist(), rule_indices[is_failed].tolist(), strict=True):
            self._remove_row(row, rules[rule_index].reason, rules[rule_index].name, {})

    def decontaminate(self, benchmarks: BenchmarkIndex) -> None:
        rows = self._batch.list_kept_rows()
        words = split_words(_take_rows(self.texts.text, rows))
        self._word_hashes, matches = (rows, words.hashes), benchmarks.find_matches(words)
        if self.texts.context is not None:
            matches = benchmarks.find_matches(split_words(_take_rows(self.texts.context, rows))) | matches
        for index, (benchmark, file_name, position) in sorted(matches.items()):
            details = {"benchmark": benchmark, "item": {"file": file_name, "position": position}}
            reason = f"it quotes the benchmark {benchmark}."
            self._remove_row(int(rows[index]), reason, f"{DECONTAMINATION_STEP}.{benchmark}", details)

    def hash_words(self) -> Ragged:
        """Return the word hashes of each row that the batch still has."""
        rows = self._batch.list_kept_rows()
        if self._word_hashes is None:
            return split_words(_take_rows(self.texts.text, rows)).hashes
        hashed_rows, hashes = self._word_hashes
        return hashes if len(rows) == len(hashed_rows) else hashes.take(np.searchsorted(hashed_rows, rows))

    def _remove_row(self, row: int, reason: str, rule: str, details: dict[str, Any]) -> None:
        self._counts[rule] += 1
        if self._counts[rule] <= SAMPLES_PER_RULE:
            details["text"] = self.texts.text[row].as_py()[:EXCERPT_CHARACTERS]
        self._batch.drop_rows(row, reason, "filtered")
        self.removals[row] = Removal(rule, details or None)


def _take_rows(texts: pa.LargeStringArray, rows: Array) -> pa.LargeStringArray:
    return texts if len(rows) == len(texts) else texts.take(rows)
