"""Tests the order of runs and the table's arithmetic, with scripted measurements instead of processes."""

from dataclasses import replace

import pytest

from benchmarks.__main__ import collect_throughputs, measure_comparisons
from benchmarks.bench import Benchmark, Command
from benchmarks.groups.overhead import compute_time_per_file
from benchmarks.measure import CommandError, Measurement
from benchmarks.runner import Result, Runner
from benchmarks.table import Comparison, Target, compute_peak_memory, compute_speedup, compute_time_ratio


class ScriptedRunner(Runner):
    """Returns the next of `seconds_by_label[command.label]` for each run. None is a failure."""

    def __init__(self, directory, **seconds_by_label):
        super().__init__(Benchmark(directory))
        self.seconds_by_label = seconds_by_label
        self.run_order = []

    def run_once(self, command, *, clean_output=True):
        self.run_order.append(command.label)
        if (seconds := self.seconds_by_label[command.label].pop(0)) is None:
            raise CommandError("exited with status 1")
        return Measurement(seconds, seconds, int(seconds * 1e8), "", 1)


def make_command(label, **fields):
    return Command(label, (label,), **fields)


def format_rows(runner, *comparisons):
    return [row.format_markdown() for row in measure_comparisons(runner, list(comparisons))]


@pytest.fixture
def files(tmp_path):
    (path := tmp_path / "input").write_bytes(bytes(2_000_000))
    return (path,)


def test_commands_alternate_and_report_the_median(tmp_path, files):
    runner = ScriptedRunner(tmp_path, a=[900, 1, 4], b=[2, 8, 1], c=[7])
    first, second = make_command("a", files=files), make_command("b", files=files)
    rows = format_rows(
        runner,
        Comparison("Time", [first, second], compute_time_ratio, Target("≤", 2)),
        Comparison("Speed", [first, second], compute_speedup, Target("≥", 1)),
        Comparison("Peak", [second], compute_peak_memory),
        Comparison("Untimed", [make_command("c", is_timed=False)], compute_peak_memory, Target("≤", 0.5, " GB")),
    )
    assert runner.run_order == list("abcabab")
    assert rows == [
        "| Time | 2 MB | **2.00×** the time (4.0 against 2.0 s) | ≤ 2× | met |",
        "| Speed | 2 MB | **0.50×** the speed (0.5 against 1.0 MB/s) | ≥ 1× | **not met** |",
        "| Peak | 2 MB | **0.80 GB** |  |  |",
        "| Untimed |  | **0.70 GB** | ≤ 0.5 GB | **not met** |",
    ]


def test_failed_command_affects_only_its_rows(tmp_path, files):
    runner = ScriptedRunner(tmp_path, a=[1, 1, 1], b=[1, None], c=[4, 4, 4])
    build = make_command("a", files=files)
    comparisons = [
        Comparison(peer, [build, make_command(label, files=files, peer=peer)], compute_speedup, Target("≥", 2), "Panel")
        for label, peer in [("b", "expert"), ("c", "datatrove")]
    ]
    assert [row.split("|")[-2].strip() for row in format_rows(runner, *comparisons)] == ["**failed**", "met"]
    assert collect_throughputs(runner, comparisons) == {"Panel": {"tokenbeam": 2, "datatrove": 0.5}}


def test_startup_is_subtracted_only_where_requested(tmp_path, files, monkeypatch):
    monkeypatch.setattr(Benchmark, "generate_tiny_input", lambda *_: [])
    monkeypatch.setattr(Benchmark, "create_build_command", lambda *_, **__: make_command("tiny"))
    runner = ScriptedRunner(tmp_path, a=[6, 6, 6], b=[12, 12, 12], tiny=[3, 9, 4])
    builds = [make_command(label, files=files) for label in "ab"]
    assert format_rows(
        runner,
        Comparison("Net", [build.exclude_startup() for build in builds], compute_time_ratio),
        Comparison("Whole", builds, compute_time_ratio),
    ) == [
        "| Net | 2 MB, excluding startup | "
        "**0.25×** the time (2.0 against 8.0 s); imprecise: 2.0 s after startup |  |  |",
        "| Whole | 2 MB | **0.50×** the time (6.0 against 12.0 s) |  |  |",
    ]


def test_time_per_file_counts_only_the_extra_files(files):
    many_files = make_command("a", files=files * 1010)
    few_files = replace(many_files, files=files * 10)
    assert compute_time_per_file(Result(many_files, 4.5, None), Result(few_files, 4, None)).value == 0.5
