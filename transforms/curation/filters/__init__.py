"""Gopher's and FineWeb's quality filters, applied to whole batches of texts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ....dataset.ragged import Array
from ...columns import slice_by_size, view_bytes
from ...config.filters import Filter, Filters, FineWebQuality
from .measurements import Measurements
from .rules import RULE_DEFINITIONS

_SLICE_BYTES = 2 << 20
"""The amount of text that is measured at a time. It bounds the memory for words, which take 8 bytes each."""


@dataclass(frozen=True)
class Rule:
    name: str
    """The filter and the threshold's key, such as `gopher_quality.min_words`."""
    reason: str
    """What is wrong with a text that fails the rule."""
    threshold: float

    def find_failures(self, batch: Measurements) -> Array:
        values = RULE_DEFINITIONS[self.name].measure(batch)
        return values < self.threshold if ".min_" in self.name else values > self.threshold


def list_rules(filters: Filters) -> list[Rule]:
    """Return the enabled rules of `filters`, in the order in which they apply."""
    return [_create_rule(options, key, value) for options in filters for key, value in options.list_thresholds()]


def find_failed_rules(texts: pa.LargeStringArray, filters: Filters) -> tuple[Array, list[Rule]]:
    """Return the index of the first rule that each text fails, or -1, and the rules. A null text counts as empty."""
    rules, rule_indices = list_rules(filters), np.full(len(texts), -1, np.int32)
    short_line_length = next((item.short_line_length for item in filters if isinstance(item, FineWebQuality)), 0)
    ngram_limits = {size: rule.threshold for rule in rules if (size := RULE_DEFINITIONS[rule.name].ngram_size)}
    texts = texts.fill_null("") if texts.null_count else texts
    for rows in slice_by_size(view_bytes(texts).lengths, _SLICE_BYTES) if rules else ():
        batch = Measurements(texts[rows], short_line_length, ngram_limits)
        for rule_index, rule in enumerate(rules):
            failed_rows = np.flatnonzero(rule.find_failures(batch) & ~batch.has_failed)
            rule_indices[rows][failed_rows], batch.has_failed[failed_rows] = rule_index, True
            if batch.has_failed.all():
                break
    return rule_indices, rules


def _create_rule(options: Filter, key: str, threshold: float) -> Rule:
    name = f"{options.name}.{key}"
    formatted = {"value": f"{threshold:,.12g}", "percentage": f"{100 * threshold:.12g}%"}
    reason = RULE_DEFINITIONS[name].reason_template.format(**dict(options), **formatted)
    return Rule(name, f"{reason}.", threshold)
