"""A plain Python statement of the quality filters' rules, and texts that fail each of them."""

import re
import string
import textwrap
import unicodedata
from collections import Counter

from tokenbeam.transforms.curation.filters.lines import SENTENCE_TERMINALS

STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}
_PUNCTUATION = string.punctuation + SENTENCE_TERMINALS + "–—…´’“”„«»、，：；％～（）「」【】《》〈〉━►"


def _is_punctuation(word):
    return all(character in _PUNCTUATION or unicodedata.category(character) == "Cc" for character in word)


def _divide(numerator, denominator):
    return numerator / max(denominator, 1)


def _list_duplicates(items):
    seen, duplicates = set(), []
    for item in items:
        if item in seen:
            duplicates.append(item)
        seen.add(item)
    return duplicates


def _measure_top_ngram(words, size):
    counts = Counter(" ".join(words[start : start + size]) for start in range(len(words) - size + 1))
    return sum(len(ngram) * count for ngram, count in counts.most_common(1))


def _measure_duplicate_ngrams(words, size):
    seen, total_length, start = set(), 0, 0
    while len(ngram := tuple(words[start : start + size])) == size:
        if ngram in seen:
            total_length += sum(map(len, ngram))
        start += size if ngram in seen else 1
        seen.add(ngram)
    return total_length


def measure_rules(text, words, short_line_length=30):
    """Return the value that each rule compares with its threshold, for `text`, which consists of `words`."""
    text = text.replace("\r\n", "\n")
    measurements = {
        "gopher_quality": _measure_gopher_quality(text, words),
        "gopher_repetition": _measure_gopher_repetition(text, words),
        "fineweb_quality": _measure_fineweb_quality(text, words, short_line_length),
    }
    return {f"{name}.{key}": value for name, values in measurements.items() for key, value in values.items()}


def _measure_gopher_quality(text, words):
    lengths = [len(word) for word in words if not _is_punctuation(word)]
    lines = [line.strip() for line in text.removesuffix("\n").split("\n")]
    return {
        "min_words": len(lengths),
        "max_words": len(lengths),
        "min_mean_word_length": _divide(sum(lengths), len(lengths)),
        "max_mean_word_length": _divide(sum(lengths), len(lengths)),
        "max_hashes_per_word": _divide(text.count("#"), len(words)),
        "max_ellipses_per_word": _divide(text.count("...") + text.count("…"), len(words)),
        "max_bullet_lines": _divide(sum(line.startswith(("•", "-")) for line in lines), len(lines)),
        "max_ellipsis_lines": _divide(sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "min_alphabetic_words": _divide(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "min_stop_words": len(STOP_WORDS.intersection(words)),
    }


def _measure_gopher_repetition(text, words):
    values = {}
    for unit, segments in ("paragraph", re.split("\n\n+", text.strip())), ("line", re.split("\n+", text)):
        duplicates = _list_duplicates(segments)
        values[f"max_duplicate_{unit}s"] = len(duplicates) / len(segments)
        values[f"max_duplicate_{unit}_characters"] = _divide(sum(map(len, duplicates)), len(text))
    for size in range(2, 5):
        values[f"max_top_{size}gram_characters"] = _divide(_measure_top_ngram(words, size), len(text))
    for size in range(5, 11):
        values[f"max_duplicate_{size}gram_characters"] = _divide(_measure_duplicate_ngrams(words, size), len(text))
    return values


def _measure_fineweb_quality(text, words, short_line_length):
    lines = [line for line in text.split("\n") if line.strip()]
    return {
        "min_punctuated_lines": _divide(sum(line[-1] in SENTENCE_TERMINALS for line in lines), len(lines)),
        "max_short_lines": _divide(sum(len(line) <= short_line_length for line in lines), len(lines)),
        "max_duplicate_line_characters": _divide(sum(map(len, _list_duplicates(lines))), len(text.replace("\n", ""))),
        "max_line_breaks_per_word": _divide(text.count("\n"), len(words)),
    }


def degrade_text(text, rng):
    """Return `text` with one of the defects that the filters detect, to a random degree."""
    words, rate = text.split(), rng.random()
    lines = textwrap.wrap(" ".join(words), rng.choice([25, 40, 100, 300]))

    def edit_some(items, template, separator, probability=rate):
        return separator.join(template.format(item) if rng.random() < probability else item for item in items)

    def repeat_phrase():
        phrase = " ".join(words[: (size := rng.randint(2, 11))])
        return edit_some(words, "{} " + phrase.replace("{", "").replace("}", ""), " ", rate * 0.4 / size)

    def repeat_lines(separator):
        return separator.join(lines + rng.choices(lines, k=int(rate * len(lines))))

    return rng.choice(
        [
            lambda: " ".join(words[: rng.randint(30, 70)]),
            lambda: " ".join(word[: rng.randint(2, 4)] for word in words),
            lambda: "".join(word + " " * (rng.random() < 0.2 + rate / 2) for word in words),
            lambda: edit_some(words, rng.choice(["#{}", "{}...", "{}…", "{} 42"]), " ", rate / 4),
            lambda: edit_some(lines, rng.choice(["• {}.", " - {}."]), "\n", 0.8 + rate / 4),
            lambda: edit_some(lines, rng.choice(["{}...", "{}… ", "{}."]), "\n", rate / 2),
            lambda: " ".join(word for word in words if word not in STOP_WORDS or rng.random() < 0.05),
            lambda: edit_some(lines, "{}.\nRead more.", "\n"),
            lambda: edit_some(lines, "{}.\n\nRead more.", "\n\n"),
            lambda: ".\n\n\n".join(lines),
            lambda: repeat_lines(rng.choice([".\n", ".\n\n"])),
            repeat_phrase,
            repeat_phrase,
        ]
    )()
