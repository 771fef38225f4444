import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builds import build_files, load_reference_tokenizer, read_split_in_input_order
from support.tokenization import (
    BERT,
    MULTILINGUAL,
    ROBERTA,
    XLM_R,
    load_small_tokenizer,
    load_tokenbeam_tokenizer,
    run_task,
    strip_padding,
)

from tokenbeam.dataset.errors import ConfigError
from tokenbeam.dataset.ragged import Ragged
from tokenbeam.transforms.columns import Columns
from tokenbeam.transforms.tasks import parse_task

TASK = {"type": "question_answering", "max_length": 12, "max_question_length": 3}


def make_row(context, answer=None, start=None, question="a"):
    start = context.index(answer) if answer and start is None else start
    answers = {"text": [answer], "answer_start": [start]} if answer else {"text": [], "answer_start": []}
    return {"id": "q", "context": context, "question": question, "answers": answers}


def extract_answer(record, context):
    return context[record["token_starts"][record["start_positions"]] : record["token_ends"][record["end_positions"]]]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 26), st.integers(1, 5), st.integers(0, 25)), min_size=1), st.integers(1, 9))
def test_windows_match_reference_loop(shapes, stride):
    rows, expected = [], []
    for row_index, (size, question_length, answer) in enumerate(shapes):
        letters = "abcdefghijklmnopqrstuvwxyz"[:size]
        rows.append(
            make_row(" ".join(letters), " ".join(letters[answer : answer + 2]), question="a " * question_length)
        )
        token_budget, windows = 9 - min(question_length, 3), []
        while not windows or windows[-1].stop < size:
            start = len(windows) * min(stride, token_budget)
            windows.append(range(start, min(start + token_budget, size)))
        for window in windows:
            best = [
                max(
                    (other for other in windows if index in other),
                    key=lambda other: min(index - other[0], other[-1] - index) + len(other) / 100,
                )
                is window
                for index in window
            ]
            contains_answer = answer in window and min(answer + 1, size - 1) in window
            expected.append(
                (
                    row_index,
                    [2 * index for index in window],
                    best,
                    letters[answer : answer + 2] if contains_answer else "",
                )
            )
    records = run_task(load_small_tokenizer(), rows, **TASK, stride=stride).records
    actual = []
    for record in records:
        context = [index for index, end in enumerate(record["token_ends"]) if end]
        text = extract_answer(record, rows[record["example_id"]]["context"]).replace(" ", "")
        assert record["is_impossible"] == (not text) == (record["start_positions"] == record["end_positions"] == 0)
        starts, best = ([record[name][index] for index in context] for name in ("token_starts", "token_is_max_context"))
        actual.append((record["example_id"], starts, best, text))
    assert actual == expected
    assert [record["unique_ids"] for record in records] == [10**9 + row_index for row_index in range(len(records))]


@pytest.mark.parametrize("stride", [3, 128, 250, 379, 380])
def test_max_context_when_last_window_is_much_shorter(stride):
    sizes = [380, 381, 382, 383, 384, 480, 509, 510, 511, 631, 640, 700]
    rows = [make_row("a " * size) for size in sizes]
    records = run_task(load_small_tokenizer(), rows, **TASK | {"max_length": 384, "stride": stride}).records
    expected = []
    for size in sizes:
        windows = [range(start, min(start + 380, size)) for start in range(0, size - 380 + stride, stride)]
        best = [
            max((100 * min(index - w[0], w[-1] - index) + len(w), -w[0]) for w in windows if index in w)[1]
            for index in range(size)
        ]
        expected += [
            ([0] * 3 + [best[index] == -window[0] for index in window] + [0] * 384)[:384] for window in windows
        ]
    assert [record["token_is_max_context"] for record in records] == expected


def test_examples_take_about_four_bytes_per_token():
    task, token_count = parse_task({"type": "question_answering", "max_length": 384}), 1_000_000
    offsets = Ragged.from_matrix(np.arange(token_count, dtype=np.int32)[None] * 4)
    rows = Columns(
        ids=Ragged(np.zeros(token_count, np.uint16), offsets.offsets),
        starts=offsets,
        ends=offsets,
        question=Ragged.from_lists([[5]], np.uint16),
        has_labels=np.ones(1, bool),
        **dict.fromkeys(["answer_first", "answer_last", "offset"], np.zeros(1, np.int64)),
    )
    examples = task.expand(rows, load_small_tokenizer())
    assert examples.nbytes < 4.5 * len(examples["ids"].values)


@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_window_equals_transformers_pair(name):
    context = "The café opened in 1887. 😀 It is in Zürich."
    [record] = run_task(
        load_tokenbeam_tokenizer(name), [make_row(context, "Zürich", question="Where?")], **TASK | {"max_length": 32}
    ).records
    assert strip_padding(record) == load_reference_tokenizer(name)("Where?", context)["input_ids"]
    assert extract_answer(record, context) == "Zürich"


def test_answer_formats_and_bad_rows():
    shapes = [[{"text": "good", "answer_start": 2}], {"text": " good", "answer_start": "1"}]
    rows = [make_row("a good app") | {"answers": answers} for answers in [*shapes, "good", None]]
    rows += [
        make_row("a good app", "good", 4),
        make_row("a good app", "bad", 2),
        make_row("a", question=" "),
        make_row("a \u200b", "\u200b"),
    ]
    result = run_task(load_small_tokenizer(), rows, **TASK)
    assert [extract_answer(record, "a good app") for record in result.records] == ["good"] * 3
    reasons = {
        2: "does not have the form",
        3: "does not have the form",
        5: "not at character 2",
        6: "is blank",
        7: "covers no token",
    }
    assert result.dropped_rows.keys() == reasons.keys()
    assert all(reason in result.dropped_rows[row_index][1] for row_index, reason in reasons.items())


def test_held_out_file_needs_no_answers():
    [record] = run_task(load_small_tokenizer(), [{"context": "a", "question": "a"}], split="test", **TASK).records
    assert (record["start_positions"], record["end_positions"], record["is_impossible"]) == (-1, -1, False)


def test_too_small_max_length_is_rejected():
    with pytest.raises(ConfigError, match="too small for a context"):
        run_task(load_small_tokenizer(), [make_row("a")], **TASK | {"max_length": 6})


def test_squad_2(tmp_path, real_data):
    data = build_files(
        tmp_path, {"train": str(real_data / "squad2_samples/eval-sample.json")}, {"task": TASK | {"max_length": 64}}
    )
    assert [extract_answer(record, "Berlin has 10 inhabitants.") for record in read_split_in_input_order(data)] == [
        "",
        "10",
        "Berlin",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "name"), [("en", BERT), ("en", ROBERTA), ("en", XLM_R), ("zh", MULTILINGUAL), ("zh", XLM_R)]
)
def test_xquad_answers_are_shortest_covering_token_ranges(tmp_path, real_data, language, name):
    path = real_data / f"xquad/xquad.{language}.json"
    paragraphs = [paragraph for article in json.loads(path.read_text())["data"] for paragraph in article["paragraphs"]]
    questions = {
        qa["id"]: (paragraph["context"], qa["answers"][0]) for paragraph in paragraphs for qa in paragraph["qas"]
    }
    task = {"type": "question_answering", "max_length": 384}
    data = build_files(tmp_path, {"train": str(path)}, {"tokenizer": load_reference_tokenizer(name), "task": task})
    answered = set()
    for record in read_split_in_input_order(data):
        if record["is_impossible"]:
            continue
        context, answer = questions[record["qas_id"].decode()]
        encoded = load_reference_tokenizer(name)(
            context, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        start = answer["answer_start"] + len(answer["text"]) - len(answer["text"].lstrip())
        end = start + len(answer["text"].strip())
        assert context[start:end] == answer["text"].strip()
        tokens = zip(encoded.tokens(), encoded["offset_mapping"], strict=True)
        covering = [
            index
            for index, (token, (left, right)) in enumerate(tokens)
            if left < end and right > start and token != "▁"
        ]
        first, last = record["start_positions"], record["end_positions"]
        assert record["input_ids"][first : last + 1] == encoded["input_ids"][covering[0] : covering[-1] + 1]
        assert record["token_starts"][first] <= start and end <= record["token_ends"][last]
        answered.add(record["qas_id"].decode())
    assert answered == questions.keys() and len(answered) == 1190
