import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builds import load_reference_tokenizer
from support.tokenization import (
    BERT,
    ROBERTA,
    T5,
    load_small_tokenizer,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)

WORDS = st.sampled_from(["the", "Paris", "unaffable", "don't", "New York", "中文", "[SEP]", "😀"])
SENTENCES = st.lists(st.lists(st.tuples(WORDS, st.sampled_from("ABC")), min_size=1, max_size=12), min_size=1)


def run_tagging(tokenizer, *sentences, **task):
    rows = [{"tokens": words, "tags": tags} for words, tags in sentences]
    return run_task(tokenizer, rows, **{"type": "token_classification", "max_length": 10, **task})


@pytest.mark.parametrize("name", [BERT, ROBERTA, T5])
@settings(max_examples=30)
@given(sentences=SENTENCES)
def test_records_match_reference_loop(name, sentences):
    result = run_tagging(
        load_tokenbeam_tokenizer(name), *([*map(list, zip(*sentence, strict=True))] for sentence in sentences)
    )
    *start, end = load_reference_tokenizer(name)("")["input_ids"]
    expected = []
    for row_index, sentence in enumerate(sentences):
        parts = [([], [])]
        for word, label in sentence:
            word_ids = load_reference_tokenizer(name)(" " + word, add_special_tokens=False)["input_ids"]
            if len(start + parts[-1][0] + word_ids) >= 10:
                parts.append(([], []))
            parts[-1][0].extend(word_ids)
            parts[-1][1].extend([result.labels.index(label)] + [-1] * (len(word_ids) - 1))
        for part, (ids, labels) in enumerate(parts):
            expected.append((row_index, part, [*start, *ids, end], ([-1] * len(start) + labels + [-1] * 10)[:10]))
    assert [
        (record["sentence_id"], record["sub_sentence_id"], strip_padding(record), record["label_ids"])
        for record in result.records
    ] == expected


def test_word_with_zero_or_too_many_tokens_keeps_its_tag():
    [record] = run_tagging(load_small_tokenizer(), (["\u200b", "x" * 20], ["A", "B"])).records
    assert (strip_padding(record), strip_padding(record, "label_ids")) == ([2, 1, 1, 3], [-1, 0, 1, -1])


def test_bad_rows():
    result = run_tagging(
        load_small_tokenizer(), (["a"], [0]), (["a"], [0, 1]), ("a b", [0]), (["a"], [" "]), ([], []), ([["a"]], [0])
    )
    assert len(result.records) == 1
    reasons = ["1 words and 2 tags", "is not a list", "is blank", "no words", "is a list, not text"]
    assert all(reason in result.dropped_rows[row][1] for row, reason in enumerate(reasons, 1))


def test_held_out_file_needs_no_tags():
    [record] = run_task(
        load_small_tokenizer(), [{"tokens": ["a"]}], split="test", type="token_classification", max_length=4
    ).records
    assert record["label_ids"] == [-1] * 4
