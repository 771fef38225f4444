"""What each threshold of a filter is compared with, and the reason that a row which fails it is given."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....dataset.ragged import Array
from .measurements import Measurements
from .ngrams import MAX_SIZE, MAX_TOP_SIZE
from .words import count_stop_words


class RuleDefinition(NamedTuple):
    measure: Callable[[Measurements], Array]
    reason_template: str
    """A format string of `value` or `percentage`, which are the threshold, and of the filter's keys."""
    ngram_size: int | None = None


def _divide(numerators: Array, denominators: Array) -> Array:
    """Return the ratios. A text without words or lines has a ratio of 0."""
    return numerators / np.maximum(denominators, 1)


def _define_ngram_rule(size: int) -> tuple[str, RuleDefinition]:
    kind = "top" if size <= MAX_TOP_SIZE else "duplicate"
    subject = f"the most frequent word {size}-gram" if kind == "top" else f"duplicate word {size}-grams"
    reason_template = "over {percentage} of the characters are in " + subject
    definition = RuleDefinition(lambda batch: batch.ngram_fractions[:, size], reason_template, size)
    return f"gopher_repetition.max_{kind}_{size}gram_characters", definition


def _measure_mean_word_length(batch: Measurements) -> Array:
    return _divide(batch.words.non_punctuation_lengths, batch.words.non_punctuation_counts)


RULE_DEFINITIONS = {
    "gopher_quality.min_words": RuleDefinition(
        lambda batch: batch.words.non_punctuation_counts, "the text has fewer than {value} words"
    ),
    "gopher_quality.max_words": RuleDefinition(
        lambda batch: batch.words.non_punctuation_counts, "the text has more than {value} words"
    ),
    "gopher_quality.min_mean_word_length": RuleDefinition(
        _measure_mean_word_length, "the mean word length is under {value} characters"
    ),
    "gopher_quality.max_mean_word_length": RuleDefinition(
        _measure_mean_word_length, "the mean word length is over {value} characters"
    ),
    "gopher_quality.max_hashes_per_word": RuleDefinition(
        lambda batch: _divide(batch.totals.hashes, batch.words.counts),
        "the text has more than {value} # characters per word",
    ),
    "gopher_quality.max_ellipses_per_word": RuleDefinition(
        lambda batch: _divide(batch.totals.ellipses, batch.words.counts),
        "the text has more than {value} ellipses per word",
    ),
    "gopher_quality.max_bullet_lines": RuleDefinition(
        lambda batch: _divide(batch.lines.bulleted, batch.lines.total),
        "over {percentage} of the lines start with a bullet",
    ),
    "gopher_quality.max_ellipsis_lines": RuleDefinition(
        lambda batch: _divide(batch.lines.with_ellipsis, batch.lines.total),
        "over {percentage} of the lines end with an ellipsis",
    ),
    "gopher_quality.min_alphabetic_words": RuleDefinition(
        lambda batch: _divide(batch.words.alphabetic_counts, batch.words.counts),
        "under {percentage} of the words contain a letter",
    ),
    "gopher_quality.min_stop_words": RuleDefinition(
        lambda batch: count_stop_words(batch.words, batch.has_failed),
        "the text has fewer than {value} distinct English stop words",
    ),
    "gopher_repetition.max_duplicate_paragraphs": RuleDefinition(
        lambda batch: _divide(batch.paragraph_duplicates.duplicates, batch.paragraph_duplicates.segments),
        "over {percentage} of the paragraphs are duplicates",
    ),
    "gopher_repetition.max_duplicate_paragraph_characters": RuleDefinition(
        lambda batch: _divide(batch.paragraph_duplicates.duplicate_characters, batch.totals.characters),
        "over {percentage} of the characters are in duplicate paragraphs",
    ),
    "gopher_repetition.max_duplicate_lines": RuleDefinition(
        lambda batch: _divide(batch.line_duplicates.duplicates, batch.line_duplicates.segments),
        "over {percentage} of the lines are duplicates",
    ),
    "gopher_repetition.max_duplicate_line_characters": RuleDefinition(
        lambda batch: _divide(batch.line_duplicates.duplicate_characters, batch.totals.characters),
        "over {percentage} of the characters are in duplicate lines",
    ),
    **dict(map(_define_ngram_rule, range(2, MAX_SIZE + 1))),
    "fineweb_quality.min_punctuated_lines": RuleDefinition(
        lambda batch: _divide(batch.lines.punctuated, batch.lines.non_blank),
        "under {percentage} of the lines end with sentence punctuation",
    ),
    "fineweb_quality.max_short_lines": RuleDefinition(
        lambda batch: _divide(batch.lines.short, batch.lines.non_blank),
        "over {percentage} of the lines have at most {short_line_length} characters",
    ),
    "fineweb_quality.max_duplicate_line_characters": RuleDefinition(
        lambda batch: _divide(
            batch.line_duplicates.non_blank_duplicate_characters, batch.totals.characters - batch.totals.line_breaks
        ),
        "over {percentage} of the characters are in duplicate lines",
    ),
    "fineweb_quality.max_line_breaks_per_word": RuleDefinition(
        lambda batch: _divide(batch.totals.line_breaks, batch.words.counts),
        "the text has more than {value} line breaks per word",
    ),
}
