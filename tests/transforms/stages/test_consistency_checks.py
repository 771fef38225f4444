"""Loses or repeats one element at each point of the graph, and checks that nothing is published."""

import itertools

import pytest
from support.builds import build_files, make_rows, write_jsonl

from tokenbeam.dataset import TokenbeamError
from tokenbeam.transforms import beam_stages

OVERRIDES = {"dedup": "exact", "task.text_pair": "other"}


@pytest.fixture
def input_directory(tmp_path, small_blocks):
    rows = make_rows(120)
    rows = [row | {"other": rows[index // 2]["text"]} for index, row in enumerate(rows)]
    swapped = [row | {"text": row["other"], "other": row["text"]} for row in rows[:40]]
    for index, part in enumerate([rows[:60], rows[60:], swapped, rows[:10]]):
        write_jsonl(tmp_path / "in" / f"{index}.jsonl", part)
    return str(tmp_path / "in")


def intercept_outputs(monkeypatch, get_copy_count):
    """Emit each output of each stage `get_copy_count(channel, index)` times. `index` counts within the channel."""
    process, counters = beam_stages.StageFn.process, {}

    def process_and_intercept(self, *arguments):
        for output in process(self, *arguments):
            channel = self.stage.__qualname__, self.source, output.tag
            yield from [output] * get_copy_count(channel, next(counters.setdefault(channel, itertools.count())))

    monkeypatch.setattr(beam_stages.StageFn, "process", process_and_intercept)


def assert_fault_is_detected(tmp_path, input_directory, monkeypatch, is_target, copy_count):
    with monkeypatch.context() as patch:
        intercept_outputs(patch, lambda channel, index: copy_count if is_target(channel, index) else 1)
        with pytest.raises(TokenbeamError, match="Consistency check failed"):
            build_files(tmp_path, input_directory, OVERRIDES)
    assert not (tmp_path / "out/LATEST").exists()


@pytest.mark.parametrize(
    ("tag", "copy_count"),
    [("WorkUnit", 0), ("WorkUnit", 2), ("InputRange", 0), ("FileBatch", 0), ("RoutedExamples", 0), ("ChunkSummary", 0)],
)
def test_lost_or_repeated_element_stops_the_build(tmp_path, input_directory, monkeypatch, tag, copy_count):
    def is_target(channel, index):
        return channel[2] == tag and index == 1

    assert_fault_is_detected(tmp_path, input_directory, monkeypatch, is_target, copy_count)


@pytest.mark.slow
def test_loss_on_every_channel_is_detected_or_harmless(tmp_path, input_directory, monkeypatch):
    counts = {}
    with monkeypatch.context() as patch:
        intercept_outputs(patch, lambda channel, index: counts.update({channel: index + 1}) or 1)
        expected = build_files(tmp_path / "intact", input_directory, OVERRIDES).manifest
    assert expected.rows.duplicate > 10
    # The others carry a single element, without which the runner itself fails or publishes nothing.
    channels = [channel for channel in counts if channel[2] not in ("RowPlan", "ShardPlan", "Manifest", "str")]
    detected_count = 0
    losses = [(channel, index) for channel in channels for index in {0, counts[channel] - 1}]
    for number, (channel, lost_index) in enumerate(losses):
        with monkeypatch.context() as patch:
            intercept_outputs(patch, lambda *output: int(output != (channel, lost_index)))  # noqa: B023
            try:
                actual = build_files(tmp_path / str(number), input_directory, OVERRIDES).manifest
            except TokenbeamError as error:
                assert "Consistency check failed" in str(error), channel
                detected_count += 1
            else:  # Only the loss of an element without rows goes unnoticed.
                assert (actual.rows, actual.splits) == (expected.rows, expected.splits), channel
    assert detected_count > len(channels)
