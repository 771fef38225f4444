import itertools
import operator
import random
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from support.filters import degrade_text, measure_rules

from tokenbeam.transforms.config.filters import FILTER_CLASSES, parse_filters
from tokenbeam.transforms.curation import filters as filters_module
from tokenbeam.transforms.curation.filters import find_failed_rules, list_rules
from tokenbeam.transforms.curation.filters.measurements import Measurements
from tokenbeam.transforms.curation.filters.rules import RULE_DEFINITIONS
from tokenbeam.transforms.curation.filters.text_ranges import TextRanges
from tokenbeam.transforms.curation.filters.words import split_words

ALL_FILTERS = parse_filters(list(FILTER_CLASSES))
FRAGMENTS = [
    *["the", "be", "to", "of", "and", "that", "have", "with", "The", "a", "eightltr", "internationalization", "it's"],
    *["naïve", "слово", "分词器", "𠀋", "🙂", "42", "3.5", "https://a.example.com/b-c", "x" * 70, "\x00", "\x7f"],
    *[".", ".", "!", "。", ",", "#", "...", "....", "…", "•", "-", "(", "”", "¦"],
    *[" ", " ", "\t", "\xa0", "\u3000", "\r", "\r\n", "\n", "\n", "\n", "\n\n", "\n\n\n", "\n \n"],
]


def to_arrow(texts):
    return pa.array(["sliced off", *texts], pa.large_string())[1:]


def list_words(texts):
    """Return the kernel's words as strings. Together they are the characters of each text that are not whitespace."""
    words, word_lists = split_words(TextRanges.from_arrow(to_arrow(texts))), []
    for text, (start, stop) in zip(texts, itertools.pairwise(words.offsets), strict=True):
        characters, offsets = "".join(text.split()), [0, *itertools.accumulate(words.lengths[start:stop].tolist())]
        assert offsets[-1] == len(characters)
        word_lists.append([characters[first:last] for first, last in itertools.pairwise(offsets)])
    return word_lists


def make_random_text(rng):
    """Return fragments and repeated phrases. Small vocabularies give repeated n-grams and lines."""
    vocabulary, spaces = rng.sample(FRAGMENTS, rng.randint(1, 30)), rng.choice([[" "], ["", " "], [""]])
    phrases = [
        "".join(rng.choice(vocabulary) + rng.choice(spaces) for _ in range(rng.randint(0, 14)))
        for _ in range(rng.randint(1, 12))
    ]
    return "".join(rng.choices(phrases, k=rng.randint(0, 16)))


def make_prose(rng, word_count=200):
    nouns = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 9))) for _ in range(word_count)]
    return (
        " ".join(f"{noun} {rng.choice(['the', 'of', 'and'])}" if rng.random() < 0.2 else noun for noun in nouns) + "."
    )


@pytest.fixture(scope="module")
def texts():
    rng = random.Random(0)
    return [make_random_text(rng) for _ in range(1000)] + [degrade_text(make_prose(rng), rng) for _ in range(300)]


@pytest.fixture(scope="module")
def expected_values(texts):
    return [measure_rules(text, words) for text, words in zip(texts, list_words(texts), strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('He said: "Stop (now)!"', 'He said : " Stop ( now ) ! "'),
        ("It's John’s; we'll say I'm sure they don’t.", "It 's John ’s ; we 'll say I 'm sure they do n’t ."),
        ("Dr. No, e.g. in the U.S. or USA. Plan b.", "Dr. No , e.g. in the U.S. or USA . Plan b."),
        ("well-known 10-year 1-2 2+2 a--b a—b -x", "well - known 10 - year 1 - 2 2 + 2 a -- b a — b -x"),
        ("$1,000.50 50% 5km 10am 3rd +1 +a 18+ 12:30", "$ 1,000.50 50 % 5 km 10 am 3rd +1 + a 18 + 12:30"),
        ("a,b end.Next a.b x=y he/she and/or 1/2", "a , b end . Next a.b x = y he / she and/or 1/2"),
        ("wait... ...what a....b so…then ..", "wait ... ... what a .... b so … then .."),
        ("(https://my-site.org/a-b?c=d). my-site.com:80/a", "( https://my-site.org/a-b?c=d ) . my-site.com:80/a"),
        ("first-last@a-b.org my-file.TXT a-b..org", "first-last@a-b.org my - file . TXT a - b .. org"),
        ("#tag @name snake_case __x__ C++ :-) ©2020 a🙂b", "# tag @name snake_case _ _ x _ _ C++ :-) © 2020 a 🙂 b"),
        ("Élan\xa0vital,\tпо-русски。\u3000«中文」", "Élan vital , по - русски 。 « 中文 」"),
    ],
)
def test_words_follow_spacy_conventions(text, expected):
    assert list_words([text]) == [expected.split()]


def test_words_do_not_depend_on_other_chunks_or_rows(texts):
    chunks = [text.split() for text in texts]
    words_by_chunk = iter(list_words(list(itertools.chain.from_iterable(chunks))))
    assert list_words(texts) == [[word for _ in row for word in next(words_by_chunk)] for row in chunks]


def test_measurements_equal_plain_python(texts, expected_values):
    batch = Measurements(to_arrow(texts), 30, dict.fromkeys(range(2, 11), np.inf))
    assert [rule.name for rule in list_rules(ALL_FILTERS)] == list(expected_values[0]) == list(RULE_DEFINITIONS)
    for name, definition in RULE_DEFINITIONS.items():
        expected = [values[name] for values in expected_values]
        assert len(set(expected)) > 5, name
        assert definition.measure(batch).tolist() == expected, name


def test_first_failed_rule_equals_plain_python(texts, expected_values, monkeypatch):
    """Each threshold is some text's value, so that text must pass. The filters are in a random order."""
    monkeypatch.setattr(filters_module, "_SLICE_BYTES", 100_000)
    rng, failed_names = random.Random(1), set()
    for _ in range(40):
        config = {name: {} for name in rng.sample(list(FILTER_CLASSES), rng.randint(1, 3))}
        checks = []
        for name in config:
            for key in (rule.name.partition(".")[2] for rule in list_rules(parse_filters(name))):
                is_minimum = key.startswith("min_")
                values = sorted({row[f"{name}.{key}"] for row in expected_values}, reverse=not is_minimum)
                threshold = values[rng.randrange(len(values) // 2)]
                is_in_range = is_minimum or threshold <= 1 or key.endswith(("word", "words", "length"))
                config[name][key] = threshold if is_in_range and rng.random() < 0.5 else None
                if config[name][key] is not None:
                    checks.append((f"{name}.{key}", operator.lt if is_minimum else operator.gt, threshold))
        expected = [
            next((name for name, fails, threshold in checks if fails(row[name], threshold)), None)
            for row in expected_values
        ]
        rule_indices, rules = find_failed_rules(to_arrow(texts), parse_filters(config))
        assert [rules[index].name if index >= 0 else None for index in rule_indices] == expected
        failed_names.update(expected)
    assert failed_names == {None, *RULE_DEFINITIONS}


def test_short_line_length_counts_characters():
    filters = parse_filters({"fineweb_quality": {"short_line_length": 5, "min_punctuated_lines": None}})
    rule_indices, rules = find_failed_rules(to_arrow(["🙂" * 5, "abcdef"]), filters)
    assert rule_indices.tolist() == [0, -1]
    assert rules[0].reason == "over 67% of the lines have at most 5 characters."


def test_reasons_state_the_threshold():
    filters = parse_filters([{"gopher_repetition": {"max_top_2gram_characters": "7%"}}, "gopher_quality"])
    reasons = {rule.name: rule.reason for rule in list_rules(filters)}
    assert reasons["gopher_quality.max_words"] == "the text has more than 100,000 words."
    assert reasons["gopher_quality.min_mean_word_length"] == "the mean word length is under 3 characters."
    expected = "over 7% of the characters are in the most frequent word 2-gram."
    assert reasons["gopher_repetition.max_top_2gram_characters"] == expected


def test_windows_line_breaks_do_not_fail_a_text():
    rng = random.Random(0)
    text = "\r\n\r\n".join(make_prose(rng, 30) for _ in range(5)) + "\r\n"
    assert find_failed_rules(to_arrow([text]), ALL_FILTERS)[0].tolist() == [-1]


def test_empty_inputs():
    assert find_failed_rules(to_arrow([]), ALL_FILTERS)[0].tolist() == []
    assert find_failed_rules(to_arrow(["", None, " \n"]), ALL_FILTERS)[0].tolist() == [0, 0, 0]
    rule_indices, rules = find_failed_rules(to_arrow(["", "text"]), ())
    assert (rule_indices.tolist(), rules) == ([-1, -1], [])


def test_every_code_point_is_measured():
    codes = [*range(0xD800), *range(0xE000, 0x20010), *range(0x20010, sys.maxunicode, 997), sys.maxunicode]
    texts = [" ".join(map(chr, batch)) for batch in itertools.batched(codes, 5000, strict=False)]
    batch = Measurements(to_arrow(texts), 30, {})
    assert batch.words.counts.tolist() == [len(text.split()) for text in texts]
    assert batch.totals.characters.tolist() == list(map(len, texts))
    expected = [sum(map(str.isalpha, text)) for text in texts if text[-1] < "\U00020000"]
    assert batch.words.alphabetic_counts.tolist()[: len(expected)] == expected


@pytest.mark.parametrize("unit", ["a", "the ", "!", ".", "\n", " ", "a\n\n", "a-", "..a", "'s", "a:/", "中", "🙂"])
def test_long_repetitive_row_takes_linear_memory(unit):
    """Quadratic time would not finish."""
    texts = to_arrow([unit * (1_000_000 // len(unit.encode()))])
    assert find_failed_rules(to_arrow([make_prose(random.Random(0))]), ALL_FILTERS)[0] == -1  # Compiles the kernels.
    tracemalloc.start()
    try:
        batch = Measurements(texts, 30, dict.fromkeys(range(2, 11), np.inf))
        values = {name: definition.measure(batch)[0] for name, definition in RULE_DEFINITIONS.items()}
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 60 * texts.nbytes
    assert (values["gopher_repetition.max_duplicate_10gram_characters"] > 0.3) == (batch.words.counts[0] > 20)
