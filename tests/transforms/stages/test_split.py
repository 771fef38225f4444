from collections import Counter

import pytest
from support.builds import (
    build_files,
    build_rows,
    make_rows,
    read_dropped_rows,
    read_split,
    read_split_assignments,
    read_split_in_input_order,
    write_jsonl,
)

from tokenbeam.dataset.reporting.findings import list_finding_messages


def test_ratios_hold_and_each_row_is_written_once(tmp_path):
    dataset = build_rows(tmp_path, make_rows(4000), {"split.ratios": {"train": 0.6, "tune": 0.3, "final": 0.1}})
    splits = read_split_assignments(dataset)
    assert sorted(splits) == list(range(4000))
    assert {name: count / 4000 for name, count in Counter(splits.values()).items()} == pytest.approx(
        {"train": 0.6, "tune": 0.3, "final": 0.1}, abs=0.025
    )


def test_texts_that_differ_in_case_and_spaces_share_a_split(tmp_path):
    rows = make_rows(300) + [{"text": f"größe {index}", "label": "pos"} for index in range(100)]
    twins = [row | {"text": f" {row['text'].upper().replace(' ', '  ')}"} for row in rows]
    dataset = build_rows(tmp_path, rows + twins)
    splits = read_split_assignments(dataset)
    assert all(splits[row] == splits[row + 400] for row in range(400))
    assert len(set(splits.values())) == 3


def test_added_and_reordered_rows_change_no_split(tmp_path):
    rows = make_rows(500)
    before = read_split_assignments(build_rows(tmp_path, rows))
    after = read_split_assignments(build_rows(tmp_path, make_rows(200, seed=1) + rows[::-1]))
    assert before == {row: after[699 - row] for row in range(500)}
    assert read_split_assignments(build_rows(tmp_path / "seeded", rows, {"seed": 1})) != before


def test_larger_dev_takes_rows_only_from_train(tmp_path):
    before = read_split_assignments(build_rows(tmp_path, make_rows(500)))
    after = read_split_assignments(
        build_rows(tmp_path, make_rows(500), {"split.ratios": {"train": 0.7, "dev": 0.2, "test": 0.1}})
    )
    assert {(before[row], after[row]) for row in before if before[row] != after[row]} == {("train", "dev")}


def test_group_by_keeps_a_group_together_however_its_key_is_typed(tmp_path):
    rows = [
        row | {"user": [index % 50, str(index % 50), float(index % 50)][index % 3]}
        for index, row in enumerate(make_rows(600))
    ]
    keyless = [row | {"user": None} for row in make_rows(100, seed=1)]
    splits = read_split_assignments(build_rows(tmp_path, rows + keyless, {"split.group_by": "user"}))
    assert all(splits[row] == splits[row % 50] for row in range(600))
    assert len({splits[row] for row in range(50)}) == len({splits[row] for row in range(600, 700)}) == 3


def test_dominant_text_is_reported_and_per_row_spreads_it(tmp_path):
    rows = make_rows(300) + [{"text": "love the app", "label": "pos"}] * 300
    dataset = build_rows(tmp_path, rows)
    assert {split for row, split in read_split_assignments(dataset).items() if row >= 300} == {"train"}
    assert any(
        "'love the app'" in finding and "dedup: exact" in finding for finding in list_finding_messages(dataset.manifest)
    )
    spread = build_rows(tmp_path, rows, {"split.per_row": True})
    counts = Counter(split for row, split in read_split_assignments(spread).items() if row >= 300)
    assert 210 < counts["train"] < 270
    assert spread.split("dev").overlap == counts["dev"] > 0


def test_empty_split_is_reported(tmp_path):
    dataset = build_rows(tmp_path, make_rows(20), {"split.ratios": {"train": 0.9999, "dev": 0.0001}})
    assert dataset.split("dev").records == 0
    assert any(
        "dev is empty" in finding and "split.ratios" in finding for finding in list_finding_messages(dataset.manifest)
    )


def test_given_splits_with_dev_taken_from_train(tmp_path, small_blocks):
    train, held_out = make_rows(300), make_rows(40, seed=1)
    files = {
        "train": [
            write_jsonl(tmp_path / f"train-{index}.jsonl", train[index * 100 : index * 100 + 100])
            for index in (2, 0, 1)
        ],
        "blind": write_jsonl(tmp_path / "blind.jsonl", [{"text": row["text"]} for row in held_out + train[:30]]),
    }
    dataset = build_files(tmp_path, files, {"split.ratios": {"train": 0.8, "dev": 0.2}})
    both = sorted(read_split(dataset) + read_split(dataset, "dev"), key=lambda record: record["example_id"])
    assert [record["example_id"] for record in both] == list(range(300))
    assert [dataset.labels[record["label_ids"]] for record in both] == [row["label"] for row in train]
    assert [(record["example_id"], record["label_ids"]) for record in read_split_in_input_order(dataset, "blind")] == [
        (index, -1) for index in range(70)
    ]
    assert dataset.split("blind").overlap == sum(record["example_id"] < 30 for record in read_split(dataset))
    assert [split.labelled for split in dataset.manifest.splits.values()] == [True, False, True]


@pytest.mark.parametrize("beam_args", [[], ["--experiments=tokenbeam_fan_out=2"]])
def test_dedup_keeps_the_first_of_equal_rows_across_files(tmp_path, small_blocks, beam_args):
    rows = [make_rows(150)[index * index % 150] | {"label": ["neg", "pos", "POS"][index % 3]} for index in range(600)]
    for part in range(6):
        write_jsonl(tmp_path / "in" / f"{part}.jsonl", rows[part * 100 : part * 100 + 100])
    dataset = build_files(tmp_path, str(tmp_path / "in"), {"dedup": "exact"}, beam_args)
    first_indices = {(row["text"], row["label"].lower()): index for index, row in reversed(list(enumerate(rows)))}
    assert sorted(read_split_assignments(dataset)) == sorted(first_indices.values())
    assert (dataset.manifest.rows.kept, dataset.manifest.rows.duplicate) == (
        len(first_indices),
        600 - len(first_indices),
    )
    listed = {int(row["file"][-7]) * 100 + row["position"] - 1 for row in read_dropped_rows(dataset)}
    assert listed == set(range(600)) - set(first_indices.values())


def test_dedup_drops_train_row_and_keeps_test_row(tmp_path):
    rows = make_rows(20)
    files = {"train": write_jsonl(tmp_path / "a.jsonl", rows), "test": write_jsonl(tmp_path / "b.jsonl", rows[:5])}
    dataset = build_files(tmp_path, files, {"dedup": "exact"})
    assert (dataset.split("train").rows, dataset.split("test").rows, dataset.split("test").overlap) == (15, 5, 0)


def test_unicode_normalization_does_not_change_split(tmp_path):
    splits = read_split_assignments(
        build_rows(
            tmp_path,
            [{"text": f"{cafe} {index}", "label": 1} for index in range(99) for cafe in ("caf\xe9", "cafe\u0301")],
        )
    )
    assert all(splits[row] == splits[row + 1] for row in range(0, 198, 2))


def test_test_rows_are_independent_of_other_split_names(tmp_path):
    def get_rows_by_split(**held_out):
        splits = read_split_assignments(
            build_rows(tmp_path, make_rows(300), {"split.ratios": {"train": 1 - len(held_out) / 10, **held_out}})
        )
        return {name: {row for row in splits if splits[row] == name} for name in held_out}

    expected = get_rows_by_split(dev=0.1, test=0.1)
    assert get_rows_by_split(validation=0.1, test=0.1) == {"validation": expected["dev"], "test": expected["test"]}
    assert get_rows_by_split(dev=0.1) | get_rows_by_split(test=0.1) == expected


def test_dedup_keeps_unlabelled_rows_and_case_sensitive_labels(tmp_path):
    train = write_jsonl(tmp_path / "a.jsonl", [{"text": "good", "label": label} for label in ("US", "us", "us")])
    files = {"train": train, "test": write_jsonl(tmp_path / "b.jsonl", [{"text": "bad"}] * 3)}
    dataset = build_files(tmp_path, files, {"dedup": "exact", "task.labels": ["US", "us"]})
    assert (dataset.split("train").rows, dataset.split("test").rows) == (2, 3)
