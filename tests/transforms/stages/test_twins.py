"""Twins, dominant texts, shared texts and `per_row`, through whole builds."""

import csv
from collections import Counter
from random import Random

import pytest
from support.builds import (
    WORDS,
    build_files,
    build_rows,
    load_reference_tokenizer,
    make_rows,
    read_dropped_rows,
    read_split,
    read_split_assignments,
    write_jsonl,
)
from support.tokenization import BERT

SPLITS = ["train", "dev", "test"]
PAIRS = {"task.text_pair": "other"}


def assign_without_dropping(tmp_path, rows, overrides):
    """Return each row's split from a build whose graph neither drops twins nor pins texts."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for predicate in "should_drop_twins", "is_grouped_by_text":
            monkeypatch.setattr(f"tokenbeam.pipeline.graph.{predicate}", lambda config: False)
        return read_split_assignments(build_rows(tmp_path / "assigned", rows, overrides))


def assert_twins_are_dropped(dataset, assigned, get_twin_key):
    first_split = {}
    for example_id, split in assigned.items():
        key = get_twin_key(example_id)
        first_split[key] = min(first_split.get(key, split), split, key=SPLITS.index)
    expected = {index: split for index, split in assigned.items() if first_split[get_twin_key(index)] == split}
    dropped = sorted(assigned.keys() - expected)
    assert len(dropped) > 10
    assert read_split_assignments(dataset) == expected
    assert [(row["position"] - 1, row["outcome"]) for row in read_dropped_rows(dataset)] == [
        (index, "duplicate") for index in dropped
    ]
    assert dataset.manifest.rows.duplicate == len(dropped)
    twin_counts = {name: split.twins_dropped for name, split in dataset.manifest.splits.items() if split.twins_dropped}
    assert twin_counts == Counter(assigned[index] for index in dropped)
    assert [split.overlap for split in dataset.manifest.splits.values()] == [0, 0, 0]


@pytest.mark.parametrize("beam_args", [[], ["--experiments=tokenbeam_fan_out=2"]])
def test_rows_with_equal_ids_stay_in_the_first_split_only(tmp_path, small_blocks, beam_args):
    rows = [row | {"text": f"{row['text']} {emoji}"} for emoji in "😀🎉" for row in make_rows(150)]
    dataset = build_rows(tmp_path, rows, {}, beam_args)
    assert_twins_are_dropped(dataset, assign_without_dropping(tmp_path, rows, {}), lambda index: index % 150)
    assert "train has the same token ids" in read_dropped_rows(dataset)[0]["reason"]


@pytest.mark.parametrize("overrides", [{}, {"task.max_length": 12, "task.pairs": "bert"}])
def test_swapped_pairs_stay_in_the_first_split_only(tmp_path, overrides):
    random = Random(0)
    pairs = [
        [f"{index} {' '.join(random.choices(WORDS, k=random.randint(1, 9)))}" for _ in "ab"] for index in range(150)
    ]
    rows = [{"text": pair[first], "other": pair[1 - first], "label": 1} for first in (0, 1) for pair in pairs]
    dataset = build_rows(tmp_path, rows, PAIRS | overrides)
    assert_twins_are_dropped(
        dataset, assign_without_dropping(tmp_path, rows, PAIRS | overrides), lambda index: index % 150
    )


def test_twins_in_different_groups_stay_in_the_first_split_only(tmp_path):
    rows = [row | {"user": f"{copy} {index // 3}"} for copy in "ab" for index, row in enumerate(make_rows(150))]
    overrides = {"split.group_by": "user"}
    dataset = build_rows(tmp_path, rows, overrides)
    assert_twins_are_dropped(dataset, assign_without_dropping(tmp_path, rows, overrides), lambda index: index % 150)


def test_given_held_out_files_keep_their_twins(tmp_path):
    rows = make_rows(100)
    files = {"train": write_jsonl(tmp_path / "a.jsonl", rows), "test": write_jsonl(tmp_path / "b.jsonl", rows)}
    dataset = build_files(tmp_path, files, {"split.ratios": {"train": 0.7, "dev": 0.3}})
    assert (dataset.manifest.rows.kept, dataset.split("test").overlap) == (200, dataset.split("train").rows)


def test_dominant_text_goes_to_train_and_stays_there(tmp_path, small_blocks):
    candidates = [{"text": f"love {word}", "label": "pos"} for word in WORDS]
    assigned = read_split_assignments(build_rows(tmp_path / "probe", candidates, {"gates.min_train_rows": None}))
    dominant = next(row for index, row in enumerate(candidates) if assigned[index] != "train")
    rows = [row for other in make_rows(200) for row in (dominant, other)]
    expected = assign_without_dropping(tmp_path, rows, {}) | dict.fromkeys(range(0, 400, 2), "train")
    assert read_split_assignments(build_rows(tmp_path, rows)) == expected
    assert read_split_assignments(build_rows(tmp_path, [dominant, *make_rows(400)]))[0] == "train"
    assert read_split_assignments(build_rows(tmp_path / "fresh", [dominant, *make_rows(400)]))[0] != "train"


def test_small_split_of_equally_frequent_texts_is_not_emptied(tmp_path):
    rows = make_rows(40) * 10
    dataset = build_rows(tmp_path, rows)
    assert dataset.manifest.pinned_groups == []
    assert min(split.rows for split in dataset.manifest.splits.values()) >= 10


def test_per_row_moves_no_row_when_a_file_grows(tmp_path, small_blocks):
    rows = [make_rows(7)[index * index % 7] for index in range(700)]
    before = read_split_assignments(build_rows(tmp_path, rows[:330], {"split.per_row": True}))
    after = read_split_assignments(build_rows(tmp_path, rows, {"split.per_row": True}))
    assert before == {index: after[index] for index in range(330)}
    assert Counter(after.values()) == pytest.approx({"train": 560, "dev": 70, "test": 70}, abs=30)


def count_shared_texts(dataset, pairs):
    example_ids = {name: [record["example_id"] for record in read_split(dataset, name)] for name in SPLITS}
    train_texts = {text for index in example_ids["train"] for text in pairs[index] if text}
    return [0, *(sum(not train_texts.isdisjoint(pairs[index]) for index in example_ids[name]) for name in SPLITS[1:])]


def test_pairs_that_share_a_text_with_train_are_counted_once(tmp_path, small_blocks):
    random = Random(1)
    pairs = [[f"app {random.randrange(1500)} is fine", f"app {random.randrange(1500)} is fine"] for _ in range(500)]
    pairs += pairs[:50] + [[f"bad {index}", ""] for index in range(50)]
    rows = [{"text": first, "other": second, "label": 1} for first, second in pairs]
    dataset = build_rows(tmp_path, rows, PAIRS)
    expected = count_shared_texts(dataset, pairs)
    assert [split.shared_text for split in dataset.manifest.splits.values()] == expected
    assert 0 < expected[1] < dataset.split("dev").rows


@pytest.mark.slow
def test_shared_texts_in_qnli(tmp_path, real_data):
    path, tokenizer = real_data / "glue/QNLI/dev.tsv", load_reference_tokenizer(BERT)
    with path.open(encoding="utf-8") as file:
        pairs = [row[1:3] for row in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)][1:]
    overrides = {"tokenizer": tokenizer, "task.text": "question", "task.text_pair": "sentence"}
    dataset = build_files(tmp_path, str(path), overrides)
    expected = count_shared_texts(dataset, [[tuple(tokenizer.tokenize(text)) for text in pair] for pair in pairs])
    assert [split.shared_text for split in dataset.manifest.splits.values()] == expected
    assert expected[1] > dataset.split("dev").rows / 2
