"""Compares the ids of published tokenizers with those of transformers."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builds import build_rows, load_reference_tokenizer, read_shard_bytes
from support.tokenization import (
    BERT,
    GPT2,
    MULTILINGUAL,
    ROBERTA,
    SMOLLM2,
    T5,
    XLM_R,
    encode_texts,
    load_tokenbeam_tokenizer,
)

from tokenbeam.transforms.tokenizer import encoder, engines
from tokenbeam.transforms.tokenizer.tokenizer import Tokenizer

TOKENIZER_NAMES = [BERT, ROBERTA, GPT2, T5]
TOKENIZER_NAMES += [pytest.param(name, marks=pytest.mark.slow) for name in (MULTILINGUAL, SMOLLM2, XLM_R)]
FRAGMENTS = [
    *"aA1 \t\n\r.,-_'`\"\x00\x1e\x1f\x7f\x85\xa0\xad\u200b\u200d\u2028\u3000\ufeff\ufffd\u0301\u0316\u061d\u0600",
    *"éİıßΣςﬁ²½▁Ġ中한ｶﾞ😀🇫",
    *["the", " the", "unaffable", "'s", "'LL", "   ", "\r\n", "-------", "00000", "##", "x" * 101, "\x1e\x1f", "สวัสดี"],
    *["[SEP]", "[MASK]", "<|endoftext|>", "<|im_end|>"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)


def encode_reference(name, texts):
    return load_reference_tokenizer(name)(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)[
        "input_ids"
    ]


def find_mismatches(name, texts):
    results = zip(
        texts, encode_texts(load_tokenbeam_tokenizer(name), texts), encode_reference(name, texts), strict=True
    )
    return [text for text, actual_ids, expected_ids in results if actual_ids != expected_ids]


@pytest.mark.parametrize("name", TOKENIZER_NAMES)
def test_fast_engine_is_used(name):
    assert load_tokenbeam_tokenizer(name).is_fast


@pytest.mark.parametrize("name", TOKENIZER_NAMES)
@settings(max_examples=60)
@given(texts=st.lists(TEXTS, min_size=1, max_size=20))
def test_arbitrary_texts_match_transformers(name, texts):
    assert not find_mismatches(name, texts)


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENIZER_NAMES)
def test_every_code_point(name):
    """Test each character within a word, before accents and alone; those of unassigned planes only within a word."""
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    assigned = [
        character
        for character in characters
        if not "\U00040000" <= character < "\U000e0000" and character < "\U000f0000"
    ]
    assert not find_mismatches(
        name, [f"{character}A{character}\u0316\u0301 1{character} {character}" for character in assigned]
    )
    unassigned = [
        character for character in characters if "\U00040000" <= character < "\U000e0000" or character >= "\U000f0000"
    ]
    assert not find_mismatches(
        name, [f" a{'a '.join(unassigned[start : start + 64])}" for start in range(0, len(unassigned), 64)]
    )


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_unigram_breaks_ties_as_transformers_does(engine):
    """A repeated character has several segmentations of equal score, so a rounding error would select another."""
    start = "" if engine == "fast" else "\x1e "
    runs = [f"{start}{word}{mark * count}" for word in ("", "the") for mark in "-0.=_*" for count in range(40)]
    assert not find_mismatches(T5, runs)


@pytest.mark.parametrize("name", [BERT, GPT2, T5])
def test_input_larger_than_one_engine_call(name, monkeypatch):
    monkeypatch.setattr(engines, "_MAX_BYTES_PER_CALL", 64)
    assert not find_mismatches(name, ["", *FRAGMENTS, "", " ".join(FRAGMENTS), "word " * 100, ""])
    assert encode_texts(load_tokenbeam_tokenizer(name), []) == []
    assert encode_texts(load_tokenbeam_tokenizer(name), ["", ""]) == [[], []]


@pytest.mark.parametrize("name", TOKENIZER_NAMES)
def test_text_never_produces_special_token(name):
    """transformers fails this for Unigram, whose vocabulary contains `</s>` as an ordinary token."""
    tokenizer = load_tokenbeam_tokenizer(name)
    texts = [text for token in tokenizer.spec.special_tokens for text in (token, f"a {token} b", f"a{token}b")]
    for ids in encode_texts(tokenizer, [*texts, "＜/s＞"]):
        assert ids and not tokenizer.is_special_token[ids].any()


@pytest.mark.parametrize("name", [BERT, ROBERTA, GPT2, T5])
def test_text_produces_special_tokens_without_split_special_tokens(name):
    texts = [f"a {token} b{token}" for token in load_tokenbeam_tokenizer(name).spec.special_tokens]
    actual = encode_texts(load_tokenbeam_tokenizer(name, split_special_tokens=False), texts)
    assert (
        actual
        == load_reference_tokenizer(name)(texts, add_special_tokens=False, split_special_tokens=False)["input_ids"]
    )
    assert all(
        id in ids for id, ids in zip(load_tokenbeam_tokenizer(name).spec.special_tokens.values(), actual, strict=True)
    )


def test_tokenizer_is_thread_safe():
    from concurrent.futures import ThreadPoolExecutor

    tokenizer, texts = Tokenizer(load_tokenbeam_tokenizer(BERT).spec), FRAGMENTS * 20
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda _: encode_texts(tokenizer, texts), range(16)))
    assert actual == [encode_reference(BERT, texts)] * 16


@pytest.mark.parametrize("task", ["classification", "question_answering"])
def test_build_uses_reference_engine_if_sample_disagrees(tmp_path, monkeypatch, task):
    from tokenbeam.transforms import context

    answers = {"text": ["unaffable"], "answer_start": [0]}
    rows = [{"text": f"unaffable {row}", "label": row % 2, "question": "?", "answers": answers} for row in range(20)]
    keys = {"tokenizer": load_reference_tokenizer(BERT), "task.type": task, "task.text": "text", "task.max_length": 80}
    expected = build_rows(tmp_path / "expected", rows, keys)
    wrong_table = np.zeros((256, 256), bool)
    wrong_table[ord("f"), ord("f")] = True
    monkeypatch.setattr(encoder, "compute_boundary_table", lambda *_, **__: wrong_table)
    monkeypatch.setattr(context, "_create_tokenizer", context._create_tokenizer.__wrapped__)
    actual = build_rows(tmp_path / "actual", rows, keys)
    assert (expected.manifest.tokenizer.fast_engine, actual.manifest.tokenizer.fast_engine) == (True, False)
    assert read_shard_bytes(actual) == read_shard_bytes(expected)


def test_shards_are_identical_without_fast_engine(tmp_path, monkeypatch):
    from tokenbeam.transforms import context

    rows = [{"text": f"{text} good {number}", "label": number % 2} for number, text in enumerate(FRAGMENTS)]
    fast = build_rows(tmp_path / "fast", rows, {"tokenizer": load_reference_tokenizer(BERT)})
    monkeypatch.setattr(engines, "load_fast_library", lambda: None)
    monkeypatch.setattr(context, "_create_tokenizer", context._create_tokenizer.__wrapped__)
    slow = build_rows(tmp_path / "slow", rows, {"tokenizer": load_reference_tokenizer(BERT)})
    assert (fast.manifest.tokenizer.fast_engine, slow.manifest.tokenizer.fast_engine) == (True, False)
    assert read_shard_bytes(slow) == read_shard_bytes(fast)
