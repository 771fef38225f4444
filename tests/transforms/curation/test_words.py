import itertools
import random
import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from support.words import split_words_in_python

from tokenbeam.transforms.curation.words import split_words


def list_words(texts):
    words = split_words(pa.array(["sliced off", *texts], pa.large_string())[1:])
    flat = words.to_arrow().to_pylist()
    return [flat[start:stop] for start, stop in itertools.pairwise(words.hashes.offsets)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Janet’s  ducks\r\nlay 16_eggs: $1,000.5!", "janet s ducks lay 16 eggs 1 000 5"),
        ("first\0second Janetʼs", "first second janet s"),
        ("ﬁancée FIANCE\u0301E ｆiancee fi\xadan\u200bcee", "fiancee fiancee fiancee fiancee"),
        ("Straße STRASSE ΟΔΟΣ οδος ISPARTA ısparta İzmir", "strasse strasse οδοσ οδοσ isparta isparta izmir"),
        ("GPU很快。ｶﾀカナ2个", "gpu 很 快 カ タ カ ナ 2 个"),
        ("ภาษา किताब पढो", "ภ า ษ า किताब पढो"),
        ("½ x² 1\ufe0f\u20e3 ❤\ufe0f — ", "1 2 x2 1"),
        ("", ""),
    ],
)
def test_words_ignore_case_punctuation_and_unicode_form(text, expected):
    assert list_words([text]) == [expected.split()]


def test_no_texts_give_no_words():
    assert list_words([]) == []


def test_every_assigned_character_equals_the_oracle_in_each_unicode_form():
    characters = [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(character) not in ("Cn", "Co", "Cs")
    ]
    texts = ["a".join(characters[start : start + 50]) for start in range(0, len(characters), 50)]
    expected = list(map(split_words_in_python, texts))
    assert list_words(texts) == expected
    for form in "NFC", "NFD", "NFKC":
        assert list_words([unicodedata.normalize(form, text) for text in texts]) == expected


def test_random_texts_equal_the_oracle():
    generator = random.Random(0)
    pieces = [*"aB7 ,\n\0é\u0301\u0323\xadя中한ก😀𝐀\U0010ffff", "word", "x" * 61, " " * 63, "ﷺ", "㌖"]
    texts = ["".join(generator.choices(pieces, k=generator.randrange(40))) for _ in range(2000)]
    assert list_words(texts) == list(map(split_words_in_python, texts))


def test_output_buffer_grows_for_characters_that_expand():
    texts = ["ﷺ㌖" * 500, "", "end"]
    assert list_words(texts) == list(map(split_words_in_python, texts))


def test_hashes_identify_words_and_have_uniform_bits():
    vocabulary = [*map(str, range(20_000)), *("a" * length for length in range(1, 200))]
    texts = pa.array([" ".join(vocabulary), "-,".join(vocabulary).upper()], pa.large_string())
    first, second = split_words(texts).hashes.values.reshape(2, -1)
    assert first.tolist() == second.tolist()
    assert len(set(first.tolist())) == len(vocabulary)
    bit_frequencies = np.unpackbits(first.view(np.uint8)).reshape(-1, 64).mean(axis=0)
    assert np.abs(bit_frequencies - 0.5).max() < 0.02
