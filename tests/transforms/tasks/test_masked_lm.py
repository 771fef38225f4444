import functools
import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
from support.builds import build_rows, load_reference_tokenizer, read_split
from support.tokenization import (
    BERT,
    GPT2,
    ROBERTA,
    XLM_R,
    encode_texts,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)

from tokenbeam.dataset.errors import ConfigError

CLS, SEP, MASK, FIRST_WORD = 101, 102, 103, 2000


@functools.cache
def make_corpus():
    """Return documents in which each word is one unique token, so that a token id identifies its position."""
    generator, vocab = random.Random(0), load_reference_tokenizer(BERT).convert_ids_to_tokens(range(FIRST_WORD, 29_000))
    words = (word for word in vocab if word.isascii() and word.isalpha())
    lengths = [[generator.choice([1, 3, 5, 8, 8, 12, 40]) for _ in range(generator.randint(1, 9))] for _ in range(300)]
    return ["\n".join(" ".join(itertools.islice(words, size)) for size in sizes) for sizes in lengths]


def make_records(texts=None, name=BERT, **task):
    rows = [{"text": text} for text in texts or make_corpus()]
    return run_task(load_tokenbeam_tokenizer(name), rows, **{"type": "masked_lm", "max_length": 32, **task}).records


def get_predictions(record):
    count = int(sum(record["masked_lm_weights"]))
    assert not any(record["masked_lm_positions"][count:] + record["masked_lm_ids"][count:])
    return dict(zip(record["masked_lm_positions"][:count], record["masked_lm_ids"], strict=False))


def unmask_ids(record):
    return [get_predictions(record).get(position, id) for position, id in enumerate(strip_padding(record))]


def is_within_sampling_error(count, total, fraction):
    assert total >= 100
    return abs(count - total * fraction) < 4 * math.sqrt(total * fraction * (1 - fraction))


def test_full_sequences_contain_every_token():
    documents = encode_texts(load_tokenbeam_tokenizer(BERT), make_corpus())
    expected = [[CLS, *ids[start : start + 30], SEP] for ids in documents for start in range(0, len(ids), 30)]
    assert len(expected) > len(documents) == 300
    assert [unmask_ids(record) for record in make_records(next_sentence=False)] == expected
    unmasked_records = make_records(next_sentence=False, mask_rate=0)
    assert [strip_padding(record) for record in unmasked_records] == expected
    assert set(unmasked_records[0]) == {"input_ids", "input_mask", "segment_ids"}


@pytest.mark.parametrize("rate", [0.15, 0.4])
def test_masking_rates(rate):
    records = make_records(
        [" ".join(make_corpus())], next_sentence=False, max_length=128, dupe_factor=4, mask_rate=rate
    )
    assert len(records[0]["masked_lm_ids"]) == {0.15: 20, 0.4: 52}[rate]
    replacement_counts, position_counts = Counter(), Counter()
    for record in records:
        assert len(get_predictions(record)) == round(len(strip_padding(record)) * rate)
        for position, id in get_predictions(record).items():
            input_id = record["input_ids"][position]
            assert not {id, input_id} & {0, CLS, SEP}
            replacement_counts["mask" if input_id == MASK else "same" if input_id == id else "random"] += 1
            position_counts[(position - 1) // 42] += 1
    total = replacement_counts.total()
    assert is_within_sampling_error(replacement_counts["mask"], total, 0.8) and is_within_sampling_error(
        replacement_counts["same"], total, 0.1
    )
    assert all(is_within_sampling_error(position_counts[third], total, 1 / 3) for third in range(3))


def test_max_predictions():
    assert {len(get_predictions(record)) for record in make_records(max_predictions=2)} == {1, 2}


def test_next_sentence_pairs():
    documents = encode_texts(load_tokenbeam_tokenizer(BERT), make_corpus())
    document_by_token = {id: index for index, ids in enumerate(documents) for id in ids}
    next_token = {id: next_id for ids in documents for id, next_id in itertools.pairwise(ids)}
    records, token_count, lengths = make_records(dupe_factor=3), 0, {0: [], 1: []}
    for record in records:
        ids, [is_random] = unmask_ids(record), record["next_sentence_labels"]
        first, second = ids[1 : ids.index(SEP)], ids[ids.index(SEP) + 1 : -1]
        assert strip_padding(record, "segment_ids") == [0] * (len(first) + 2) + [1] * (len(second) + 1)
        assert all(next_token[a] == b for sequence in (first, second) for a, b in itertools.pairwise(sequence))
        assert first and second
        if is_random:
            assert document_by_token[first[0]] != document_by_token[second[0]]
        else:
            assert next_token[first[-1]] == second[0]
        token_count += len(first) + len(second)
        lengths[is_random].append(len(ids))
    assert is_within_sampling_error(len(lengths[1]), len(records), 0.5)
    assert token_count > 0.96 * 3 * len(document_by_token)
    assert abs(np.mean(lengths[0]) - np.mean(lengths[1])) < 1.5


def test_half_of_pairs_are_random_with_few_documents():
    documents = ["\n".join(make_corpus()[start::3]) for start in range(3)]
    labels = [record["next_sentence_labels"][0] for record in make_records(documents, dupe_factor=3)]
    assert is_within_sampling_error(sum(labels), len(labels), 0.5)


def test_special_tokens_in_text_are_not_duplicated():
    rows = [{"text": "[CLS] one two\nthree [SEP] four\n[SEP]"}, {"text": "five\nsix"}]
    tokenizer = load_tokenbeam_tokenizer(BERT, split_special_tokens=False)
    outcome = run_task(tokenizer, rows, type="masked_lm", max_length=16, next_sentence=False, mask_rate=0)
    expected = load_reference_tokenizer(BERT)(["one two three [SEP] four", "five six"], split_special_tokens=False)[
        "input_ids"
    ]
    assert [strip_padding(record) for record in outcome.records] == expected


def test_short_sequences():
    assert len(make_records(short_sequence_rate=1)) > 1.2 * len(make_records(short_sequence_rate=0)) > 300


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_whole_words(name):
    text = "the unaffable zygomorphic naïveté of a quixotically tokenizing Ångström " * 2
    word_indices = load_reference_tokenizer(name)(text).word_ids()
    for whole_word in (True, False):
        records = make_records([text], name, next_sentence=False, max_length=64, whole_word=whole_word, dupe_factor=50)
        word_counts = [Counter(word_indices[position] for position in get_predictions(record)) for record in records]
        assert len(word_counts) == 50 and all(word_counts)
        masked_words = [item for counts in word_counts for item in counts.items()]
        assert all(size == word_indices.count(word) for word, size in masked_words) == whole_word
        assert any(size > 1 for _, size in masked_words)


@pytest.mark.parametrize("name", [ROBERTA, pytest.param(XLM_R, marks=pytest.mark.slow)])
def test_unspaced_sentence_is_not_one_word(name):
    records = make_records(
        ["这家餐厅的菜很好吃而且送得也很快"], name, next_sentence=False, max_length=64, whole_word=True, dupe_factor=9
    )
    assert len(records) == 9
    assert all(map(get_predictions, records))


def test_line_break_is_encoded_as_space():
    [record] = make_records(["One.\r\n\r\n Two.\n"], ROBERTA, next_sentence=False, mask_rate=0)
    assert strip_padding(record) == load_reference_tokenizer(ROBERTA)("One. Two.")["input_ids"]


def test_shortest_documents():
    result = run_task(
        load_tokenbeam_tokenizer(BERT),
        [{"text": text} for text in ["a", "a b", "a\nb\nc"]],
        type="masked_lm",
        max_length=5,
    )
    assert [len(strip_padding(record)) for record in result.records] == [5, 5]
    assert result.dropped_rows == {0: ("filtered", "it has one token, and a sentence pair needs two.")}


def test_seed_determines_masks_without_shuffle(tmp_path):
    rows = [{"text": "the app is very good\nthe update is slow and never works"}]
    keys = {"task": {"type": "masked_lm", "max_length": 32, "dupe_factor": 5, "next_sentence": False}, "split": "none"}
    first, repeated, other = (
        read_split(build_rows(tmp_path / str(index), rows, keys | {"seed": seed, "output.shuffle": False}))
        for index, seed in enumerate([0, 0, 1])
    )
    assert len(first) == len(other) == 5
    assert first == repeated != other
    assert len({tuple(get_predictions(record)) for record in first}) > 1


def test_tokenizer_without_mask_token_is_rejected():
    with pytest.raises(ConfigError, match="no mask token"):
        make_records(["a"], GPT2)
