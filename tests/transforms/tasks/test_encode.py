import copy
import itertools

import numpy as np
import pytest
from support.builds import load_reference_tokenizer
from support.tokenization import (
    BERT,
    GPT2,
    ROBERTA,
    T5,
    convert_tokenizer,
    encode_texts,
    load_small_tokenizer,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.transforms.tasks.encode import divide_token_budget

WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
PAIRS = [(" ".join(WORDS[:a]), " ".join(WORDS[12 - b :])) for a in range(13) for b in range(13) if a or b]


def assert_equal(records, tokenizer, length, *texts):
    expected = tokenizer(*texts, truncation=True, max_length=length, return_token_type_ids=True)
    pad_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    for record, ids, types in zip(records, expected["input_ids"], expected["token_type_ids"], strict=True):
        padding_length = length - len(ids)
        assert record["input_ids"] == ids + [pad_id] * padding_length
        assert record["input_mask"] == [1] * len(ids) + [0] * padding_length
        assert record["segment_ids"] == types + [0] * padding_length


@pytest.mark.parametrize("name", [BERT, ROBERTA, GPT2, T5])
@pytest.mark.parametrize("length", [6, 9, 10, 32])
def test_truncation_matches_transformers(name, length):
    rows = [{"a": a, "b": b} for a, b in PAIRS]
    pairs = run_task(
        load_tokenbeam_tokenizer(name), rows, type="encode", text="a", text_pair="b", max_length=length
    ).records
    assert_equal(pairs, load_reference_tokenizer(name), length, *map(list, zip(*PAIRS, strict=True)))
    singles = run_task(load_tokenbeam_tokenizer(name), rows, type="encode", text="a", max_length=length).records
    assert_equal(singles, load_reference_tokenizer(name), length, [a for a, _ in PAIRS if a])


def test_left_truncation():
    tokenizer = copy.deepcopy(load_reference_tokenizer(BERT))
    tokenizer.truncation_side = "left"
    rows = [{"a": a, "b": b} for a, b in PAIRS]
    records = run_task(
        convert_tokenizer(tokenizer), rows, type="encode", text="a", text_pair="b", max_length=10
    ).records
    assert_equal(records, tokenizer, 10, *map(list, zip(*PAIRS, strict=True)))


def test_bert_truncation_matches_reference_loop():
    for first, second, token_budget in itertools.product(range(9), range(9), range(2, 12)):
        a, b = first, second
        while a + b > token_budget:
            a, b = (a - 1, b) if a > b else (a, b - 1)
        assert divide_token_budget(np.array([first]), np.array([second]), token_budget, prefer_first=True) == [a]


def test_empty_second_text():
    task = {"type": "encode", "text_pair": "b", "max_length": 6}
    rows = [{"text": "a", "b": ""}, {"text": "a a a a a", "b": " "}]
    [[a]] = encode_texts(load_small_tokenizer(), ["a"])
    assert [strip_padding(record) for record in run_task(load_small_tokenizer(), rows, **task).records] == [
        [2, a, 3, 3],
        [2, a, a, a, 3, 3],
    ]
    records = run_task(load_small_tokenizer(), rows, **task, pairs="bert").records
    assert [strip_padding(record) for record in records] == [[2, a, 3], [2, a, a, a, a, 3]]
    assert not any(any(record["segment_ids"]) for record in records)


def test_very_long_pair():
    rows = [{"text": "good " * 300_000, "b": "bad " * 300_000}]
    [record] = run_task(load_small_tokenizer(), rows, type="encode", text_pair="b", max_length=8).records
    assert record["segment_ids"] == [0] * 4 + [1] * 4


def test_labels_and_weights():
    labels, weights = [1, "1.0", "NA", " ", 2, 2], [1, 0.5, "2", 1, -1, "much"]
    rows = [{"text": "a", "label": label, "w": weight} for label, weight in zip(labels, weights, strict=True)]
    result = run_task(load_small_tokenizer(), rows, type="classification", weight="w", max_length=4)
    assert result.labels == ["1", "NA"]
    assert [(record["label_ids"], record["weight"]) for record in result.records] == [(0, 1), (0, 0.5), (1, 2)]
    assert {row: outcome for row, (outcome, _) in result.dropped_rows.items()} == dict.fromkeys([3, 4, 5], "rejected")


@pytest.mark.parametrize("task_type", ["classification", "regression"])
def test_held_out_file_needs_no_labels_or_weights(task_type):
    [record] = run_task(
        load_small_tokenizer(), [{"text": "a"}], split="test", type=task_type, weight="w", max_length=4
    ).records
    assert (record["label_ids"], record["weight"]) == (-1, 1)


def test_columns_are_joined_and_strings_replaced():
    rows = [{"a": "good<br />app", "b": "fine"}, {"a": "<br />", "b": ""}]
    result = run_task(
        load_small_tokenizer(), rows, type="encode", text=["a", "b"], replace={"<br />": " "}, max_length=8
    )
    assert load_small_tokenizer().decode(np.array(strip_padding(result.records[0]))) == "[CLS] good app fine [SEP]"
    assert result.dropped_rows == {1: ("empty", "its text is empty.")}


def test_too_small_max_length_is_rejected():
    with pytest.raises(ConfigError, match="Use at least 5"):
        run_task(load_small_tokenizer(), [{"text": "a", "b": "a"}], type="encode", text_pair="b", max_length=4)
