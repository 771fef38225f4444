"""Compares each component type that the fast engine accepts with tokenizers 0.23, in small tokenizers."""

import json
import random
import sys

import pytest
from support.builds import load_reference_tokenizer
from support.tokenization import T5, convert_tokenizer, encode_texts
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from tokenbeam.transforms.tokenizer import compatibility

N, P = normalizers, pre_tokenizers
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
LLAMA_3 = r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
NORMALIZERS = {
    "llama": N.Sequence([N.Prepend("▁"), N.Replace(" ", "▁")]),
    "regex": N.Replace(Regex(r"^a| {2,}|\s$"), "b"),
    "precompiled": None,  # T5's, which `load_normalizer` loads.
    "strip": N.Strip(),
    "accents": N.StripAccents(),
    "lowercase": N.Lowercase(),
    "bert": N.BertNormalizer(),
    "bert cased": N.BertNormalizer(lowercase=False),
    **{form: getattr(N, form)() for form in ("NFC", "NFD", "NFKC", "NFKD")},
}
CHARACTER_SPLITTERS = {
    "whitespace": P.Whitespace(),
    "whitespace split": P.WhitespaceSplit(),
    "bert": P.BertPreTokenizer(),
    "digits": P.Digits(),
    "punctuation": P.Punctuation(),
    "llama 3": P.Split(Regex(LLAMA_3), "isolated"),
    "classes": P.Split(Regex(r"[\p{Lu}\p{M}]+|[\p{P}\p{S}]+|\d|\w+"), "isolated"),
}
PRE_TOKENIZERS = {
    **CHARACTER_SPLITTERS,
    "each digit": P.Digits(individual_digits=True),
    **{f"punctuation {behavior}": P.Punctuation(behavior) for behavior in BEHAVIORS},
    **{
        f"split {behavior} {invert}": P.Split(" ", behavior, invert)
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    **{
        f"metaspace {scheme} {split}": P.Metaspace(prepend_scheme=scheme, split=split)
        for scheme in ("first", "always", "never")
        for split in (False, True)
    },
}
BYTE_LEVEL = {
    "gpt-2": P.ByteLevel(add_prefix_space=False),
    "prefix": P.ByteLevel(add_prefix_space=True),
    "llama 3": P.Sequence([CHARACTER_SPLITTERS["llama 3"], P.ByteLevel(add_prefix_space=False, use_regex=False)]),
    "digits": P.Sequence([P.Digits(individual_digits=True), P.ByteLevel(add_prefix_space=False)]),
}
FRAGMENTS = [*"aaabbb    11..AB'\n\t\r-éİΣß中한▁ﬁ²😀\u0301\xa0\u200b\x00\x1e\x1f\x85\ufffd", "<x>", "<x>", "'s", "abab"]
_random = random.Random(0)
TEXTS = ["".join(_random.choices(FRAGMENTS, k=_random.choice([0, 1, 2, 4, 8, 40]))) for _ in range(400)]


def load_normalizer(name):
    return NORMALIZERS[name] or load_reference_tokenizer(T5).backend_tokenizer.normalizer


def assign_ids(pieces):
    return {piece: id for id, piece in enumerate(dict.fromkeys(pieces))}


def make_bpe(alphabet, **options):
    """Return a BPE model with random merges, in an order that no trainer would produce."""
    generator, pieces, merges = random.Random(1), [token for token in "ab1. ▁Ġ" if token in alphabet], []
    for _ in range(80):
        pair = generator.choice(pieces), generator.choice(pieces)
        if len("".join(pair)) < 5 and pair not in merges:
            merges.append(pair)
            pieces.append("".join(pair))
    generator.shuffle(merges)
    return models.BPE(assign_ids([*alphabet, *pieces, "abab", "?"]), merges, **options)


def make_lossless_bpe():
    return make_bpe([*(f"<0x{byte:02X}>" for byte in range(256)), *"ab1. ▁"], byte_fallback=True, unk_token="?")


def make_byte_level_bpe(**options):
    return make_bpe(sorted(set(P.ByteLevel.alphabet()) - {"Ā"}), **options)


def make_word_piece():
    pieces = ["?", "a", "b", "##a", "##b", "ab", "1", "##1", ".", "<x>"]
    return models.WordPiece(assign_ids(pieces), unk_token="?", max_input_chars_per_word=6)


def make_word_level():
    return models.WordLevel(assign_ids(["?", "a", "b", "ab", "1", ".", "<x>"]), unk_token="?")


def make_unigram(last=-2.0, **options):
    """Return a Unigram model with many tied scores, in which `b` and `1` occur only within longer tokens."""
    pieces = [
        "▁",
        "a",
        "aa",
        "ab",
        "ba",
        "▁a",
        "11",
        "a1",
        ".",
        "..",
        "<x>",
        *(f"<0x{byte:02X}>" for byte in range(200)),
    ]
    scores = [-1.1 * (1 + id % 4) ** 2 for id in range(len(pieces))]
    return models.Unigram([("<unk>", 0.0), *zip(pieces, scores, strict=True), ("bbb", last)], 0, **options)


def make_backend(model, normalizer=None, pre_tokenizer=None, added=()):
    backend = Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.add_tokens(list(added))
    return backend


def wrap_backend(backend):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    return tokenizer.backend_tokenizer, convert_tokenizer(tokenizer)


def assert_matches_reference(backend, *, fast=True, texts=TEXTS, parse_special_values=(False,)):
    backend, tokenizer = wrap_backend(backend)
    assert tokenizer.is_fast == fast
    for parse_special in parse_special_values:
        backend.encode_special_tokens = not parse_special
        expected = [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
        result = zip(texts, encode_texts(tokenizer, texts, parse_special=parse_special), expected, strict=True)
        assert not [text for text, actual_ids, expected_ids in result if actual_ids != expected_ids]


def test_every_compatible_type_is_covered():
    parts = [make_backend(make_lossless_bpe(), load_normalizer(name)) for name in NORMALIZERS] + [
        make_backend(make_unigram())
    ]
    parts += [
        make_backend(make_word_piece(), None, component)
        for component in [*PRE_TOKENIZERS.values(), *BYTE_LEVEL.values()]
    ]
    covered_types = {
        part["type"]
        for component in [*parts, make_backend(make_word_level())]
        for part in compatibility._iter_components(json.loads(component.to_str()))
    }
    assert covered_types == compatibility._COMPATIBLE_TYPES | compatibility._UNICODE_DEPENDENT_TYPES


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizers(name):
    assert_matches_reference(make_backend(make_lossless_bpe(), load_normalizer(name)))


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizers(name):
    assert_matches_reference(make_backend(make_lossless_bpe(), None, PRE_TOKENIZERS[name]))


@pytest.mark.parametrize("name", BYTE_LEVEL)
@pytest.mark.parametrize("options", [{}, {"ignore_merges": True}, {"unk_token": "?", "fuse_unk": True}], ids=str)
def test_byte_level(name, options):
    assert_matches_reference(make_backend(make_byte_level_bpe(**options), None, BYTE_LEVEL[name]))


def test_models():
    assert_matches_reference(make_backend(make_word_piece(), N.BertNormalizer(), P.BertPreTokenizer()))
    assert_matches_reference(make_backend(make_word_level(), None, P.Whitespace()))
    assert_matches_reference(make_backend(make_bpe("ab1", unk_token="?"), None, P.WhitespaceSplit()))
    suffix_model = models.BPE(
        assign_ids(["a", "b", "a</w>", "b</w>", "ab</w>"]), [("a", "b</w>")], end_of_word_suffix="</w>"
    )
    assert_matches_reference(make_backend(suffix_model, None, P.WhitespaceSplit()))


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("option", ["lstrip", "rstrip", "normalized", "single_word"])
def test_added_tokens(special, option):
    added = [AddedToken(text, special=special, **{"normalized": False, option: True}) for text in ("<x>", "ba")]
    for parts in [
        (make_byte_level_bpe(), N.Lowercase(), BYTE_LEVEL["prefix"]),
        (make_lossless_bpe(), NORMALIZERS["llama"], None),
        (make_lossless_bpe(), None, P.Metaspace(prepend_scheme="first")),
    ]:
        assert_matches_reference(
            make_backend(*parts, [*added, "x>"]), fast=option != "single_word", parse_special_values=(False, True)
        )
    spaces = make_backend(make_byte_level_bpe(), None, BYTE_LEVEL["gpt-2"], [*added, "\n", "  "])
    assert_matches_reference(spaces, fast=option in ("lstrip", "normalized"), parse_special_values=(False, True))


def test_byte_level_with_byte_fallback_uses_reference_engine():
    assert_matches_reference(make_backend(make_lossless_bpe(), None, BYTE_LEVEL["gpt-2"]), fast=False)


def test_byte_level_with_unmapped_tokens_uses_reference_engine():
    model = make_bpe([*sorted(P.ByteLevel.alphabet()), " ", "\u0301"])
    assert_matches_reference(make_backend(model, None, BYTE_LEVEL["gpt-2"]), fast=False)


def test_first_word_prefix_with_normalizer_uses_reference_engine():
    backend = make_backend(make_lossless_bpe(), N.StripAccents(), P.Metaspace(prepend_scheme="first"))
    assert_matches_reference(backend, fast=False)


def test_text_separator_does_not_collide():
    assert_matches_reference(make_backend(make_lossless_bpe(), added=["\x1e\x1f"]), fast=False)
    assert_matches_reference(make_backend(make_lossless_bpe(), added=["\x1fa"]))
    with_gaps = models.WordLevel({"?": 0, "a": 1, "b": 4, "1": 5}, unk_token="?")
    assert_matches_reference(make_backend(with_gaps, None, P.Whitespace()))


@pytest.mark.parametrize("model", [make_word_level, make_word_piece])
def test_special_token_in_vocabulary_does_not_match_text(model):
    _, tokenizer = wrap_backend(
        make_backend(model(), None, P.WhitespaceSplit(), [AddedToken("<x>", special=True), "bb"])
    )
    special_id, added = tokenizer.spec.special_tokens["<x>"], tokenizer.spec.vocab_size - 1
    assert encode_texts(tokenizer, ["a <x> bb", "<x> \x1e"]) == [[1, 0, added], [0, 0]]
    assert encode_texts(tokenizer, ["a <x> bb"], parse_special=True) == [[1, special_id, added]]


@pytest.mark.parametrize("name", ["whitespace split", *(name for name in PRE_TOKENIZERS if "metaspace" in name)])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(name, byte_fallback):
    added = [AddedToken("<unk>", special=True), "x>"]
    assert_matches_reference(
        make_backend(make_unigram(byte_fallback=byte_fallback), None, PRE_TOKENIZERS[name], added),
        parse_special_values=(False, True),
    )


@pytest.mark.parametrize(("last", "added"), [(-1e9, ["<unk>"]), (-1e-9, ["<unk>"]), (-2.0, [])])
def test_unscalable_unigram_scores_use_reference_engine(last, added):
    assert_matches_reference(
        make_backend(make_unigram(last), None, P.Metaspace(), [AddedToken(token, special=True) for token in added]),
        fast=False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NORMALIZERS, *(f"cut {name}" for name in CHARACTER_SPLITTERS)])
def test_unicode_tables(name):
    """The blocks of Han and Hangul, and the planes without characters, are sampled."""
    sampled = [range(0x3500, 0x4D00), range(0x4F00, 0x9F00), range(0xAD00, 0xD700), range(0x20100, 0x2F700)]
    codes = {*range(0xD800), *range(0xE000, 0x30000), *range(0xE0000, 0xE0200)}.difference(*sampled)
    characters = map(
        chr, sorted(codes.union(*(code_range[::61] for code_range in [*sampled, range(0x30000, sys.maxunicode)])))
    )
    parts = (
        (make_lossless_bpe(), load_normalizer(name))
        if name in NORMALIZERS
        else (make_word_level(), None, CHARACTER_SPLITTERS[name[4:]])
    )
    assert_matches_reference(
        make_backend(*parts),
        texts=[
            f"{character}a{character}\u0316\u0301 1{character}1 .{character}.a{character}" for character in characters
        ],
    )
