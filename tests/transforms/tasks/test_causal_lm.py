import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builds import load_reference_tokenizer
from support.tokenization import (
    BERT,
    GPT2,
    ROBERTA,
    T5,
    convert_tokenizer,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)
from tokenizers import Tokenizer, models

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.transforms.tasks import causal_lm, parse_task

EOS, MAX_LENGTH = 50256, 8
DOCUMENTS = st.lists(
    st.lists(st.sampled_from([" a", " the", " end", ".", "<|endoftext|>"]), min_size=1, max_size=14).map("".join),
    min_size=1,
    max_size=30,
)


def pack_documents(texts, **task):
    """Run `causal_lm` with a tiny `BATCH_TOKENS`, so that batch boundaries are exercised."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(causal_lm, "BATCH_TOKENS", 20)
        records = run_task(
            load_tokenbeam_tokenizer(GPT2),
            [{"text": text} for text in texts],
            type="causal_lm",
            max_length=MAX_LENGTH,
            **task,
        ).records
    return records, [[*ids, EOS] for ids in load_reference_tokenizer(GPT2)(texts)["input_ids"]]


def split_documents(documents):
    return [ids[start : start + MAX_LENGTH] for ids in documents for start in range(0, len(ids), MAX_LENGTH)]


@settings(max_examples=40)
@given(DOCUMENTS)
def test_concat_writes_every_token(texts):
    records, documents = pack_documents(texts, packing="concat")
    assert [strip_padding(record) for record in records] == split_documents([list(itertools.chain(*documents))])
    assert sum(strip_padding(record).count(EOS) for record in records) == len(texts)


@settings(max_examples=40)
@given(DOCUMENTS)
def test_no_packing_writes_one_document_per_record(texts):
    records, documents = pack_documents(texts, packing="none")
    assert [strip_padding(record) for record in records] == split_documents(documents)
    assert pack_documents(texts, packing="none", pad=False)[0] == [
        {"input_ids": ids} for ids in split_documents(documents)
    ]


@settings(max_examples=40)
@given(DOCUMENTS)
def test_best_fit_splits_only_long_documents(texts):
    records, documents = pack_documents(texts)
    actual = []
    for record in records:
        tokens = zip(record["segment_ids"], record["positions"], strip_padding(record), strict=False)
        for number, (segment, run_of_tokens) in enumerate(itertools.groupby(tokens, lambda token: token[0]), 1):
            _, positions, ids = zip(*run_of_tokens, strict=True)
            assert (segment, positions) == (number, tuple(range(len(ids))))
            actual.append(ids)
        assert not any(
            record["segment_ids"][len(strip_padding(record)) :] + record["positions"][len(strip_padding(record)) :]
        )
    assert Counter(actual) == Counter(map(tuple, split_documents(documents)))


def test_more_than_255_documents_per_record():
    [record] = run_task(load_tokenbeam_tokenizer(GPT2), [{"text": "a"}] * 300, type="causal_lm", max_length=600).records
    assert record["segment_ids"][-1] == 300


@pytest.mark.parametrize("name", [BERT, ROBERTA, T5])
def test_template_eos_is_not_duplicated(name):
    [record] = run_task(
        load_tokenbeam_tokenizer(name), [{"text": "Hello there"}], type="causal_lm", max_length=MAX_LENGTH
    ).records
    assert strip_padding(record) == load_reference_tokenizer(name)("Hello there")["input_ids"]


def test_eos_in_text_is_not_duplicated():
    rows = [{"text": "a<|endoftext|>"}, {"text": "a"}]
    result = run_task(
        load_tokenbeam_tokenizer(GPT2, split_special_tokens=False),
        rows,
        type="causal_lm",
        packing="none",
        max_length=MAX_LENGTH,
    )
    assert [strip_padding(record) for record in result.records] == [[64, EOS]] * 2


@pytest.mark.parametrize("text", ["<s>High tide.</s>", "<s>High tide.", "High tide.</s>", "High tide."])
def test_special_tokens_in_text_are_not_duplicated(text):
    tokenizer = load_tokenbeam_tokenizer(ROBERTA, split_special_tokens=False)
    [record] = run_task(tokenizer, [{"text": text}], type="causal_lm", max_length=MAX_LENGTH).records
    assert strip_padding(record) == load_reference_tokenizer(ROBERTA)("High tide.")["input_ids"]


def test_leading_eos_is_kept_if_template_adds_no_bos():
    rows = [{"text": "<|endoftext|>a"}]
    [record] = run_task(
        load_tokenbeam_tokenizer(GPT2, split_special_tokens=False), rows, type="causal_lm", max_length=MAX_LENGTH
    ).records
    assert strip_padding(record) == [EOS, 64, EOS]


def test_tokenizer_without_eos_is_rejected():
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"?": 0}, unk_token="?")))
    with pytest.raises(ConfigError, match="no EOS"):
        run_task(convert_tokenizer(tokenizer), [{"text": "a"}], type="causal_lm", max_length=MAX_LENGTH)


@pytest.mark.parametrize("keys", [{"pad": False}, {"carry": ["url"]}])
def test_options_that_require_packing_none(keys):
    with pytest.raises(ValueError, match="needs packing: none"):
        parse_task({"type": "causal_lm", "max_length": MAX_LENGTH, **keys})
