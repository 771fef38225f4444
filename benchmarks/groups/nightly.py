"""Rebuilds of the headline pairs, against a full build."""

import json
import shutil
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.runner import Runner, compute_median
from benchmarks.table import Metric, ResultRow, Target, format_size


def measure_rebuilds(runner: Runner) -> Iterator[ResultRow]:
    benchmark = runner.benchmark
    build = benchmark.create_headline_command("pairs")
    (replacement_file,) = benchmark.generate_files(corpus.generate_pairs, 20, 1, seed=9)
    changed_file = build.files[50]
    full_runs, unchanged_runs, changed_runs = [], [], []
    for _ in range(benchmark.run_count):
        full_runs.append(runner.run_once(build))
        unchanged_runs.append(runner.run_once(build, clean_output=False))
        backup_path = changed_file.rename(benchmark.directory / "backup")
        try:
            shutil.copy(replacement_file, changed_file)
            changed_runs.append(runner.run_once(build, clean_output=False))
        finally:
            backup_path.replace(changed_file)
    for label, runs, max_percent in [
        ("Rebuild with no change", unchanged_runs, 10),
        ("Rebuild with 1% of the files changed", changed_runs, 50),
    ]:
        median_run = compute_median(runs)
        percent = 100 * median_run.wall_seconds / compute_median(full_runs).wall_seconds
        text = f"**{percent:.1f}%** of a full build's time"
        if runs is changed_runs:
            tokenized_bytes = json.loads(median_run.stdout)["work"]["tokenized_bytes"]
            text += f"; {tokenized_bytes / 1e6 / build.megabytes:.1%} tokenized"
        yield ResultRow(label, format_size(build.megabytes), Metric(percent, text), Target("≤", max_percent, "%"))
