"""Compares decontamination with a plain Python oracle."""

import itertools
import json
import random
import re
import textwrap
from fractions import Fraction

import pyarrow as pa
import pytest
from support.words import split_words_in_python

from tokenbeam.transforms.config.decontamination import DecontaminationOptions
from tokenbeam.transforms.curation.decontamination import BenchmarkIndex, read_benchmarks
from tokenbeam.transforms.curation.words import split_words

QUESTION = "Janet’s ducks lay 1,000 eggs per day, and she sells the remainder at the farmers' market for $2 each."
SHORT_QUESTION = "What is Janet's remainder of 1,000 eggs?"


def write_benchmark(directory, items, name="test.jsonl"):
    rows = (item if isinstance(item, dict) else {"text": item} for item in items)
    directory.mkdir(exist_ok=True)
    (directory / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(directory / name)


def build_index(**options):
    return BenchmarkIndex.from_bytes(read_benchmarks(DecontaminationOptions(**options), []).to_bytes())


def find_matches(index, texts):
    return index.find_matches(split_words(pa.array(texts, pa.large_string())))


def count_words(words):
    scripts = {"[一-鿿]": Fraction(1, 2), "[ぁ-ヿ]": Fraction(1, 3), "[ก-๛]": Fraction(1, 4)}
    return sum(
        1 if word.isascii() else next((weight for script, weight in scripts.items() if re.match(script, word)), 1)
        for word in words
    )


def find_positions_in_python(items, texts, ngram):
    """Return, by index in `texts`, the line number of the item with the text's first n-gram."""
    positions = {}
    for position, item in enumerate(items, 1):
        words = split_words_in_python(item)
        if min(ngram, 8) <= count_words(words) < ngram:
            positions.setdefault("".join(words), position)
        for start in range(len(words)):
            ends = (end for end in range(start + ngram, len(words) + 1) if count_words(words[start:end]) >= ngram)
            if end := next(ends, None):
                positions.setdefault("".join(words[start:end]), position)
    max_length = max(map(len, positions))

    def iterate_runs(words):
        for start in range(len(words)):
            for run in itertools.accumulate(words[start : start + max_length]):
                if len(run) > max_length:
                    break
                yield run

    first_runs = (next(filter(positions.get, iterate_runs(split_words_in_python(text))), None) for text in texts)
    return {row: positions[run] for row, run in enumerate(first_runs) if run}


def assert_equals_oracle(index, items, texts, ngram):
    actual = {row: match.position for row, match in find_matches(index, texts).items()}
    assert actual == find_positions_in_python(items, texts, ngram)
    return actual


@pytest.mark.parametrize("ngram", [1, 2, 3, 5, 8, 13, 20])
def test_random_rows_equal_the_oracle(tmp_path, ngram):
    generator = random.Random(ngram)
    vocabularies = [
        ["a", "b", "ab", "0"],
        ["the", "then", "Éte", "ete", "x" * 7, "x" * 8, "x" * 33, "x" * 130, "слово"],
        [*"中文字かなกขค", "a", "한글"],
    ]

    def join_words(words):
        return "".join(word + generator.choice([" ", " ", " ", "", "-\n", ", ", "\0"]) for word in words)

    match_count = 0
    for vocabulary in vocabularies:
        item_words = [generator.choices(vocabulary, k=generator.randrange(4 * ngram + 8)) for _ in range(12)]
        rows = []
        for words in generator.choices(item_words, k=150):
            start, end = sorted(generator.choices(range(-5, len(words) + 5), k=2))
            prefix, suffix = (generator.choices([*vocabulary, "z"], k=generator.randrange(3)) for _ in range(2))
            rows.append(join_words([*prefix, *words[max(start, 0) : max(end, 0)], *suffix]))
        items = list(map(join_words, item_words))
        index = build_index(files=write_benchmark(tmp_path, items), ngram=ngram)
        match_count += len(assert_equals_oracle(index, items, rows, ngram))
    assert 40 < match_count < 420


def test_gsm8k_planted_in_web_documents_equals_the_oracle(real_data):
    path = real_data / "instruct/gsm8k/test.jsonl"
    questions = [json.loads(line)["question"] for line in path.open()]
    documents = [json.loads(line)["text"] for line in (real_data / "documents/c4_demo.jsonl").open()]
    rewrites = [
        str.upper,
        lambda text: textwrap.fill(text, 20),
        lambda text: re.sub(r"[^\w\s]", "", text),
        lambda text: re.sub(r"(\w{3})(\w{3})", "\\1-\n\\2", text),
        lambda text: " ".join(text.split()[1:15]),
    ]
    generator, planted = random.Random(0), {}
    for row, rewrite in zip(range(0, len(documents), 2), itertools.cycle(rewrites)):
        planted[row] = generator.randrange(len(questions))
        before, _, after = documents[row].partition(". ")
        documents[row] = f"{before} {rewrite(questions[planted[row]])} {after}"
    index = build_index(files={"gsm8k": str(path)}, text="question")
    positions = assert_equals_oracle(index, questions, documents, 13)
    assert list(positions) == list(planted)
    # Lines 489 and 762 share an n-gram, which is attributed to the first.
    assert [(positions[row], index + 1) for row, index in planted.items() if positions[row] != index + 1] == [
        (489, 762)
    ]


@pytest.mark.parametrize("item", [QUESTION, SHORT_QUESTION])
def test_match_ignores_case_punctuation_and_line_breaks(tmp_path, item):
    copies = [
        item.upper(),
        re.sub("['’,]", "", item),
        re.sub("['’,]", " ", item),
        item.replace("remainder", "re-\nmain\xadder").replace(" ", "\r\n"),
        f"Question 7:{item}Answer: 9",
    ]
    other_texts = ["", item.replace("eggs", "egg").replace("sells", "buys"), item[:25], item[25:40]]
    index = build_index(files={"eggs": write_benchmark(tmp_path, ["Why?", item])})
    assert find_matches(index, copies + other_texts) == dict.fromkeys(range(len(copies)), ("eggs", "test.jsonl", 2))


def test_match_consists_of_whole_words_of_one_row(tmp_path):
    index = build_index(files=write_benchmark(tmp_path, [SHORT_QUESTION]))
    texts = [f"Some{SHORT_QUESTION}", SHORT_QUESTION.replace("eggs", "eggshells"), *SHORT_QUESTION.partition("of")]
    assert find_matches(index, texts) == {}


@pytest.mark.parametrize(("first_character", "ngram_length"), [("一", 26), ("ꀀ", 26), ("ァ", 39), ("ก", 52)])
def test_several_characters_of_a_script_without_spaces_count_as_one_word(tmp_path, first_character, ngram_length):
    item = "".join(chr(ord(first_character) + offset) for offset in random.Random(0).choices(range(10), k=80))
    index = build_index(files=write_benchmark(tmp_path, [item]))
    assert list(find_matches(index, [item[5 : 4 + ngram_length], item[5 : 5 + ngram_length]])) == [1]


def test_summary_counts_short_and_ignored_items(tmp_path):
    items = [" ".join(f"w{length}x{index}" for index in range(length)) for length in (0, 7, 8, 12, 13)]
    index = build_index(files=write_benchmark(tmp_path, items))
    assert index.summaries["test"].model_dump() == {"items": 5, "short_items": 2, "ignored_items": 2}
    assert list(find_matches(index, items)) == [2, 3, 4]


def test_columns_and_list_elements_form_no_ngram_across_their_boundary(tmp_path):
    texts = [" ".join(f"{letter}{index}" for index in range(10)) for letter in "abcd"]
    item = {"question": texts[0], "choices": {"text": texts[1:3], "label": [1, None]}, "source": texts[3]}
    index = build_index(files=write_benchmark(tmp_path, [item]), text=["question", "choices"])
    spanning_texts = [f"{first[3:]} {second[:-3]}" for first, second in itertools.pairwise(texts)]
    assert list(find_matches(index, texts + spanning_texts)) == [0, 1, 2]
    assert index.summaries["test"].model_dump() == {"items": 1, "short_items": 1, "ignored_items": 0}


def test_match_is_the_first_item_with_the_first_ngram_whatever_the_config_order(tmp_path):
    files = {
        "b": write_benchmark(tmp_path / "b", [SHORT_QUESTION, QUESTION]),
        "a": [write_benchmark(tmp_path / "a", ["", QUESTION, QUESTION], name) for name in ("2.jsonl", "1.jsonl")],
    }
    matches = find_matches(build_index(files=files), [f"{QUESTION} {SHORT_QUESTION}", f"{SHORT_QUESTION} {QUESTION}"])
    assert matches == {0: ("a", "1.jsonl", 2), 1: ("b", "test.jsonl", 1)}


def test_repetitive_row_matches_only_at_its_end(tmp_path):
    items = [f"{'0 ' * 12}1", f"{'0' * 40} {'0 ' * 11}2", f"{'word ' * 100_000}"]
    index = build_index(files=write_benchmark(tmp_path, items))
    zeros = "0 " * 200_000
    assert find_matches(index, [zeros, f"{zeros}2"]) == {1: ("test", "test.jsonl", 2)}


def test_digest_changes_only_with_the_possible_matches(tmp_path):
    def compute_digest(items=(QUESTION, "Why?"), name="a", file_name="test.jsonl", directory="first", **options):
        return build_index(files={name: write_benchmark(tmp_path / directory, items, file_name)}, **options).digest

    assert {
        compute_digest(directory="second"),
        compute_digest([QUESTION.upper(), "How?", "When?"]),
        compute_digest([{"question": QUESTION, "answer": 1}], text="question"),
    } == {compute_digest()}
    digests = [
        compute_digest(),
        compute_digest(name="b"),
        compute_digest(file_name="dev.jsonl"),
        compute_digest(ngram=12),
        compute_digest(["Why?", QUESTION]),
        compute_digest([QUESTION.replace("$2", "$3")]),
        compute_digest([QUESTION.replace("1,000", "1000")]),
        compute_digest([QUESTION, SHORT_QUESTION]),
    ]
    assert len(set(digests)) == len(digests)
