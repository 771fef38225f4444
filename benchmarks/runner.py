"""Runs commands in alternation, and reduces the runs of each to their median."""

import json
import os
import shutil
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import Benchmark, Command
from benchmarks.measure import CommandError, Measurement, measure_command


class Result(NamedTuple):
    command: Command
    seconds: float
    """The median wall time, minus the startup time if `command.excludes_startup`."""
    measurement: Measurement

    @property
    def throughput(self) -> float:
        """MB of input per second."""
        return self.command.megabytes / self.seconds

    @property
    def build_output(self) -> dict[str, Any]:
        """The parsed output of `tokenbeam build --json`."""
        return json.loads(self.measurement.stdout)

    @property
    def token_count(self) -> int:
        return sum(split["tokens"] for split in self.build_output["splits"].values())


class Runner:
    """Measures each distinct command once per round, and retains the measurements."""

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark = benchmark
        self._measurements: dict[Command, list[Measurement]] = {}
        self._errors: dict[Command, CommandError] = {}

    def warm_up(self, commands: Iterable[Command]) -> None:
        """Runs an unreported tiny build of each workload in `commands`, which compiles and caches its kernels."""
        for workload in dict.fromkeys(command.workload for command in commands if command.workload):
            command = self.benchmark.create_build_command(workload, self.benchmark.generate_tiny_input(workload))
            self._try_command(replace(command, label=f"warm-up, {workload}"))

    def run_rounds(self, commands: Iterable[Command]) -> None:
        """Runs `commands` in order, `run_count` times, so that a change in the machine's speed affects all of them.

        A command that fails is not repeated. `get_result` raises its error.
        """
        pending = [command for command in dict.fromkeys(commands) if command not in self._measurements]
        for round_index in range(self.benchmark.run_count):
            for command in pending:
                is_due = command not in self._errors and (command.is_timed or round_index == 0)
                if is_due and (measurement := self._try_command(command)):
                    self._measurements.setdefault(command, []).append(measurement)

    def get_result(self, command: Command) -> Result:
        """Returns the result of `command`, first running it if no round included it."""
        self.run_rounds([command])
        if command in self._errors:
            raise self._errors[command]
        measurement = compute_median(self._measurements[command])
        startup_seconds = self._measure_startup_seconds(command, measurement) if command.excludes_startup else 0
        return Result(command, max(measurement.wall_seconds - startup_seconds, 1e-3), measurement)

    def run_once(self, command: Command, *, clean_output: bool = True) -> Measurement:
        """Measures one run of `command`, with its input in the page cache and no pending writes."""
        if clean_output:
            shutil.rmtree(self.benchmark.output_directory, ignore_errors=True)
        _load_into_page_cache(command.files)
        os.sync()
        measurement = measure_command(command.argv, command.cores)
        summary = (
            f"{measurement.wall_seconds:.1f} s, {measurement.cpu_seconds:.1f} s of CPU, "
            f"{measurement.peak_bytes / 1e6:.0f} MB of memory"
        )
        print(f"  {command.label}: {command.megabytes:.1f} MB in {summary}", file=sys.stderr, flush=True)
        return measurement

    def _try_command(self, command: Command) -> Measurement | None:
        try:
            return self.run_once(command)
        except CommandError as error:
            print(f"  {command.label}: {error}", file=sys.stderr, flush=True)
            self._errors[command] = error
            return None

    def _measure_startup_seconds(self, command: Command, measurement: Measurement) -> float:
        """Returns the time of `command` on a tiny input, in the worker mode that `measurement` used."""
        workload, tokenizer = command.workload, command.tokenizer
        files = self.benchmark.generate_tiny_input(workload)
        if command.peer:
            return self.get_result(self.benchmark.create_peer_command(command.peer, workload, files, tokenizer)).seconds
        uses_worker_processes = measurement.process_count > 2  # The launcher and the tokenizer loader.
        options = command.options or ("--direct_running_mode=multi_processing",) * uses_worker_processes
        tiny_build = self.benchmark.create_build_command(
            workload, files, tokenizer, options=options, cores=command.cores
        )
        return self.get_result(tiny_build).seconds


def compute_median(measurements: Sequence[Measurement]) -> Measurement:
    """Returns the median run of `measurements` by wall time, with the peak memory of all runs."""
    ordered = sorted(measurements, key=lambda measurement: measurement.wall_seconds)
    return replace(
        ordered[len(ordered) // 2],
        wall_seconds=statistics.median(measurement.wall_seconds for measurement in ordered),
        peak_bytes=max(measurement.peak_bytes for measurement in ordered),
    )


def _load_into_page_cache(files: Iterable[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass
