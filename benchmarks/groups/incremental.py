"""Nights of `output.incremental` that each add 1% of the headline input, against the full build."""

import json
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import HEADLINE_TITLES, WORKLOADS, Command
from benchmarks.runner import Runner
from benchmarks.table import Metric, ResultRow, Target, format_size

_NIGHT_COUNTS = {"docs": 100, "pairs": 3}
_FIRST_NIGHT_COUNT = 3
_WORKER_OPTIONS = ("--direct_running_mode=multi_threading",)
"""The default for 2 GB on two cores. The tiny builds that measure the startup time get the same workers."""


def measure_nights(runner: Runner) -> Iterator[ResultRow]:
    for workload, night_count in _NIGHT_COUNTS.items():
        yield from _measure_workload(runner, workload, night_count)


def _measure_workload(runner: Runner, workload: str, night_count: int) -> Iterator[ResultRow]:
    benchmark, generate = runner.benchmark, WORKLOADS[workload][0]
    files = benchmark.generate_headline_files(workload)
    new_files = benchmark.generate_files(generate, 20 * night_count, night_count, seed=9)
    tiny_files = generate(benchmark.corpus_directory, 0.05, 2)
    directory = benchmark.directory / "nights"
    sections = {"input": {"files": str(directory)}, "output": {"incremental": True, "keep": 2}}
    command = replace(
        benchmark.create_build_command(workload, files, options=_WORKER_OPTIONS, **sections),
        label=f"tokenbeam, {workload}, night",
    )

    def run_nights(first_files: list[Path], added_files: list[Path]) -> list[tuple[float, int]]:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        return [
            _run_night(runner, command, directory, night, night_files)
            for night, night_files in enumerate([first_files, *([file] for file in added_files)])
        ]

    tiny_runs = [run_nights(tiny_files[:1], tiny_files[1:]) for _ in range(benchmark.run_count + 1)][1:]
    full_startup, night_startup = (statistics.median(run[night][0] for run in tiny_runs) for night in (0, 1))
    (full_seconds, full_bytes), *nights = run_nights(files, new_files)
    full_seconds -= full_startup
    size = f"{format_size(command.megabytes)}, excluding startup"
    rows = [("a night", statistics.median, nights[:_FIRST_NIGHT_COUNT], 5, 2)]
    if night_count > _FIRST_NIGHT_COUNT:
        rows.append((f"the mean of {night_count} nights", statistics.mean, nights, 10, 10))
    for name, aggregate, selected, max_time, max_bytes in rows:
        label = f"{HEADLINE_TITLES[workload]}, {name} with 1% new input"
        seconds, byte_count = (aggregate(values) for values in zip(*selected, strict=True))
        time_percent, byte_percent = 100 * (seconds - night_startup) / full_seconds, 100 * byte_count / full_bytes
        time_text = (
            f"**{time_percent:.1f}%** of a full build ({seconds - night_startup:.2f} against {full_seconds:.1f} s)"
        )
        yield ResultRow(f"{label}: time", size, Metric(time_percent, time_text), Target("≤", max_time, "%"))
        byte_text = f"**{byte_percent:.1f}%** of a full build's"
        yield ResultRow(f"{label}: bytes written", size, Metric(byte_percent, byte_text), Target("≤", max_bytes, "%"))


def _run_night(runner: Runner, command: Command, directory: Path, night: int, files: list[Path]) -> tuple[float, int]:
    """Adds `files` to `directory` and builds it. Returns the seconds, and the bytes of the version's new files."""
    for index, file in enumerate(files):
        (directory / f"{night:03}-{index:03}{file.suffix}").symlink_to(file)
    measurement = runner.run_once(replace(command, files=tuple(files)), clean_output=not night)
    statuses = [path.stat() for path in Path(json.loads(measurement.stdout)["path"]).rglob("*") if path.is_file()]
    return measurement.wall_seconds, sum(status.st_size for status in statuses if status.st_nlink == 1)
