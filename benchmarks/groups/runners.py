"""The headline build of pairs on one core, on two, and on a local Flink cluster."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Benchmark
from benchmarks.runner import Runner
from benchmarks.table import Comparison, ResultRow, Target, compute_speedup


def compare_core_counts(benchmark: Benchmark) -> Iterator[Comparison]:
    files, cores = benchmark.generate_headline_files("pairs"), tuple(sorted(os.sched_getaffinity(0)))
    builds = [benchmark.create_build_command("pairs", files, cores=cores[:count]).exclude_startup() for count in (2, 1)]
    yield Comparison("Two cores, against one", builds, compute_speedup, Target("≥", 1.8))


def measure_flink(runner: Runner) -> Iterator[ResultRow]:
    benchmark, script = runner.benchmark, Path(__file__).parents[2] / "deploy/flink-cluster.sh"
    environment = os.environ | {
        "PYTHON": sys.executable,
        "FLINK_DIR": str(benchmark.directory / "flink"),
        "FLINK_PORT": "18081",
    }
    # A new runner repeats the local build, in alternation with Flink's, even if an earlier group has measured it.
    runner = Runner(benchmark)
    try:
        start_result = subprocess.run([script, "start"], env=environment, check=True, stdout=subprocess.PIPE, text=True)
        options = tuple(start_result.stdout.split())
        # The first job warms up the cluster's JVMs.
        runner.run_once(
            benchmark.create_build_command("pairs", benchmark.generate_tiny_input("pairs"), options=options)
        )
        builds = [
            benchmark.create_build_command(
                "pairs", benchmark.generate_headline_files("pairs"), options=options
            ).exclude_startup(),
            benchmark.create_headline_command("pairs").exclude_startup(),
        ]
        runner.run_rounds(builds)
        results = [runner.get_result(build) for build in builds]
    finally:
        subprocess.run([script, "stop"], env=environment, check=True, stdout=sys.stderr)
    yield Comparison("Flink, against local", builds, compute_speedup, Target("≥", 0.7)).create_row(results)
