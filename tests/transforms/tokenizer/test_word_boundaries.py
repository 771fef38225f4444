"""Checks that cutting a text into words changes neither ids nor offsets, for combinations of components."""

import itertools
import json
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from support.builds import load_reference_tokenizer
from support.tokenization import BERT, GPT2, ROBERTA, T5
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from tokenbeam.dataset.ragged import Ragged
from tokenbeam.transforms.tokenizer import word_boundaries
from tokenbeam.transforms.tokenizer.encoder import Encoder
from tokenbeam.transforms.tokenizer.word_splitter import split_words

N, P = normalizers, pre_tokenizers
CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
PREFIX, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "gpt-2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "llama 3": CONTRACTIONS + "|" + PREFIX + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES,
    "qwen 3.5": CONTRACTIONS + "|" + PREFIX + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES,
    "gpt-4o": f"{PREFIX}{UPPER}*{LOWER}+{CONTRACTIONS}?|{PREFIX}{UPPER}+{LOWER}*{CONTRACTIONS}?|"
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + SPACES,
}
BYTES = P.ByteLevel(add_prefix_space=False, use_regex=False)
SPLITTERS = {
    **{name: P.Sequence([P.Split(Regex(pattern), "isolated"), BYTES]) for name, pattern in PATTERNS.items()},
    "byte level": P.ByteLevel(add_prefix_space=False),
    "byte level with prefix": P.ByteLevel(add_prefix_space=True),
    "digits": P.Sequence([P.Digits(individual_digits=True), P.ByteLevel(add_prefix_space=False)]),
    "bert": P.BertPreTokenizer(),
    "whitespace": P.Whitespace(),
    "t5": P.Sequence([P.WhitespaceSplit(), P.Metaspace()]),
    **{f"metaspace {scheme}": P.Metaspace(prepend_scheme=scheme) for scheme in ("first", "always", "never")},
}
OTHER_PRE_TOKENIZERS = {
    "none": None,
    "bytes": BYTES,
    "gemma": P.Split(" ", "merged_with_previous"),
    "word pairs": P.Split(Regex(r"\w+ \w+|."), "isolated"),
    "first word": P.Sequence([P.WhitespaceSplit(), P.Metaspace(prepend_scheme="first")]),
    **{f"unsplit {scheme}": P.Metaspace(prepend_scheme=scheme, split=False) for scheme in ("first", "always")},
}
FRAGMENTS = [*"aaabbBs    11..,'/<>\n\n\t\r中中，é한▁ﬁ´😀\u0301\xa0\u200b\u0600\x00", "<x>", "a b", "'s", "  a", "\n b"]
ADDED_TOKENS = ["<x>", "a b", "b.", "B,", "  ", "中", "\n", "a中"]


def list_normalizers():
    precompiled = load_reference_tokenizer(T5).backend_tokenizer.normalizer
    collapse_spaces = N.Replace(Regex(" {2,}"), "▁")
    return {
        "none": None,
        "nfc": N.NFC(),
        "nfkc": N.Sequence([N.NFKC(), N.Lowercase()]),
        "accents": N.Sequence([N.NFKD(), N.StripAccents()]),
        "bert": N.BertNormalizer(),
        "bert without han": N.BertNormalizer(handle_chinese_chars=False, lowercase=False),
        "precompiled": precompiled,
        "sentencepiece": N.Sequence([precompiled, N.Strip(left=False), collapse_spaces]),
        "marker": N.Replace(" ", "▁"),
        "llama 2": N.Sequence([N.Prepend("▁"), N.Replace(" ", "▁")]),
        "strip": N.Strip(),
        "replace": N.Replace("a b", "b"),
    }


def make_merging_bpe(random, merged_with_marker):
    """Return a BPE that merges any two characters, so that a wrong cut changes the ids."""
    text = "".join(FRAGMENTS)
    alphabet = sorted({*text, *BYTES.pre_tokenize_str(text)[0][0], *"fie"})
    merges = [
        (first, second)
        for first, second in itertools.product(alphabet, repeat=2)
        if second != "▁" or first in merged_with_marker
    ]
    random.shuffle(merges)
    tokens = ["<unk>", *alphabet, *map("".join, merges)]
    return models.BPE({token: index for index, token in enumerate(tokens)}, merges, unk_token="<unk>", fuse_unk=True)


def compute_table(backend):
    return word_boundaries.compute_boundary_table(json.loads(backend.to_str()), parse_special=False)


def cut_into_words(texts, table):
    text = Ragged.from_binary(pa.array(texts, pa.large_binary()))
    word_offsets, row_offsets = split_words(text, table)
    words = Ragged(text.values, word_offsets).to_binary().view(pa.large_string())
    return pa.LargeListArray.from_arrays(row_offsets, words).to_pylist()


@pytest.mark.parametrize("name", [*SPLITTERS, *OTHER_PRE_TOKENIZERS])
@pytest.mark.parametrize("round_count", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_ids_and_offsets_equal_those_of_whole_texts(name, round_count):
    random = Random(f"{name} {round_count}")
    for normalizer_name, normalizer in [*list_normalizers().items()] * round_count:
        backend = Tokenizer(make_merging_bpe(random, random.choice(["▁", "▁", "▁b.", "▁é中"])))
        backend.normalizer, backend.pre_tokenizer = normalizer, (SPLITTERS | OTHER_PRE_TOKENIZERS)[name]
        backend.post_processor = processors.ByteLevel(random.random() < 0.5, trim_offsets=random.random() < 0.5)
        added_tokens = [
            AddedToken(content, **{option: random.random() < 0.3 for option in ("lstrip", "rstrip", "normalized")})
            for content in random.sample(ADDED_TOKENS[: 4 + 4 * (normalizer is None)], random.choice([0, 0, 1, 2]))
        ]
        backend.add_tokens(added_tokens)
        texts = ["".join(random.choices(FRAGMENTS, k=random.choice([0, 1, 2, 4, 8, 20]))) for _ in range(300)]
        encoder = Encoder(backend.to_str(), np.uint16, parse_special=False)
        actual_ids = encoder.encode(pa.array(texts, pa.large_string())).to_lists()
        ids, offsets = encoder.encode_with_offsets(pa.array(texts, pa.large_string()))
        actual_offsets = [[*map(tuple, row.tolist())] for row in np.split(offsets, ids.offsets[1:-1])]
        for text, *actual in zip(texts, actual_ids, ids.to_lists(), actual_offsets, strict=True):
            expected = backend.encode(text, add_special_tokens=False)
            assert actual == [expected.ids, expected.ids, expected.offsets], (text, normalizer_name, added_tokens)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (GPT2, ["It's", " a", " test", ",", " \u200b ok", "\nso", " 中文", "，", "好"]),
        (ROBERTA, ["It's", " a", " test", ",", " \u200b ok", "\nso", " 中文", "，", "好"]),
        (BERT, ["It's", " a", " test", ",", " \u200b ok", "\nso", " ", "中", "文", "，", "好"]),
        (T5, ["It's", " a", " test,", " \u200b ok", "\nso", " 中文，好"]),
    ],
)
def test_published_tokenizers_are_cut_into_words(name, expected):
    table = compute_table(load_reference_tokenizer(name).backend_tokenizer)
    assert cut_into_words(["It's a test, \u200b ok\nso 中文，好", ""], table) == [expected, []]


@pytest.mark.parametrize("name", [*SPLITTERS, "unsplit first", "gemma"])
def test_known_pre_tokenizers_allow_cuts(name):
    backend = Tokenizer(make_merging_bpe(Random(0), "▁."))
    backend.pre_tokenizer = (SPLITTERS | OTHER_PRE_TOKENIZERS)[name]
    backend.normalizer = N.Replace(" ", "▁") if name == "gemma" else None
    expected = ["a", " b", " ,", " .", " a"] if name in SPLITTERS else ["a", " b", " ,", " . a"]
    assert cut_into_words(["a b , . a"], compute_table(backend)) == [expected]


@pytest.mark.parametrize("class_name", ["LlamaTokenizer", "GemmaTokenizer"])
def test_sentencepiece_bpe_classes_of_transformers_are_cut_into_words(class_name):
    import transformers

    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a", "▁▁"]
    vocabulary, merges = {token: index for index, token in enumerate(tokens)}, [("▁", "▁"), ("▁", "a")]
    backend = getattr(transformers, class_name)(vocab=vocabulary, merges=merges).backend_tokenizer
    assert cut_into_words(["a é  a"], compute_table(backend)) == [["a", " é", "  a"]]
    random = Random(0)
    texts = ["".join(random.choices(FRAGMENTS, k=random.randrange(12))) for _ in range(500)]
    actual = Encoder(backend.to_str(), np.uint16, parse_special=False).encode(pa.array(texts, pa.large_string()))
    assert actual.to_lists() == [backend.encode(text, add_special_tokens=False).ids for text in texts]


def test_bpe_that_skips_unknown_characters_is_not_cut():
    backend = Tokenizer(models.BPE({"▁": 0, "▁▁": 1}, [("▁", "▁")], byte_fallback=True))
    backend.pre_tokenizer = P.Metaspace(split=False)
    assert compute_table(backend) is None


def test_character_classes_equal_those_of_single_characters():
    expected = [word_boundaries._get_class(chr(code)) for code in range((1 << 16) + 1)]
    assert word_boundaries.compute_character_classes().tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("normalizer_name", "name"),
    [
        *(("nfkc", name) for name in PATTERNS),
        *(("none", "byte level"), ("nfc", "digits"), ("bert", "bert"), ("accents", "whitespace")),
        *(("precompiled", "t5"), ("sentencepiece", "metaspace always"), ("accents", "metaspace always")),
    ],
)
def test_every_code_point_beside_every_kind_of_cut(normalizer_name, name):
    backend = Tokenizer(models.BPE())
    backend.normalizer, backend.pre_tokenizer = list_normalizers()[normalizer_name], SPLITTERS[name]

    def pre_tokenize(text):
        text = backend.normalizer.normalize_str(text) if backend.normalizer else text
        return [piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text)]

    characters = [chr(code) for code in [*range(0xD800), *range(0xE000, 0x10400)]]
    texts = [character.join([" ", " ", ".", "\n", "中", "，a", "  a", "1", ""]) for character in characters]
    for text, words in zip(texts, cut_into_words(texts, compute_table(backend)), strict=True):
        assert [piece for word in words for piece in pre_tokenize(word)] == pre_tokenize(text), words
