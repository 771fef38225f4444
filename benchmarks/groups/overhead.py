"""Costs that do not depend on the input size: per file, per build and per command."""

import sys
from collections.abc import Iterator

from benchmarks import corpus
from benchmarks.bench import TOKENBEAM_COMMAND, Benchmark, Command
from benchmarks.runner import Result, Runner, compute_median
from benchmarks.table import Comparison, Metric, ResultRow, Target, compute_speedup, compute_time_ratio

_JOINED_FILE_COUNT = 10


def compare_small_files(benchmark: Benchmark) -> Iterator[Comparison]:
    file_count = max(round(10_000 * benchmark.scale), 2 * _JOINED_FILE_COUNT)
    files = benchmark.generate_files(corpus.generate_pairs, 40, file_count)
    joined_files = corpus.join_files(files, _JOINED_FILE_COUNT)
    yield Comparison(
        f"{file_count:,} small files, against the same rows in {_JOINED_FILE_COUNT}",
        [benchmark.create_build_command("pairs", inputs) for inputs in (files, joined_files)],
        compute_time_per_file,
        Target("≤", 0.5, " ms"),
    )


def compute_time_per_file(result: Result, baseline: Result) -> Metric:
    extra_file_count = len(result.command.files) - len(baseline.command.files)
    milliseconds = (result.seconds - baseline.seconds) * 1000 / extra_file_count
    text = f"**{milliseconds:.2f} ms** per file ({result.seconds:.1f} against {baseline.seconds:.1f} s)"
    return Metric(milliseconds, text)


def compare_api(benchmark: Benchmark) -> Iterator[Comparison]:
    files = benchmark.generate_headline_files("docs")[:50]
    script = f"from tokenbeam.pipeline import build; build({str(benchmark.write_config('docs', files))!r})"
    commands = [
        Command("build()", (sys.executable, "-P", "-c", script), tuple(files)),
        benchmark.create_build_command("docs", files),
    ]
    yield Comparison("`build()`, against the command line", commands, compute_speedup, Target("≥", 1))


def compare_startup(benchmark: Benchmark) -> Iterator[Comparison]:
    commands = [
        benchmark.create_build_command("pairs", corpus.generate_pairs(benchmark.corpus_directory, 0.25)),
        Command("import apache_beam", (sys.executable, "-P", "-c", "import apache_beam")),
    ]
    label = "A 1,000-row build from the second run on, against `import apache_beam`"
    yield Comparison(label, commands, compute_time_ratio, Target("≤", 1.75))


def measure_cli_latency(runner: Runner) -> Iterator[ResultRow]:
    benchmark = runner.benchmark
    build = benchmark.create_build_command("pairs", benchmark.generate_tiny_input("pairs"))
    runner.run_once(build)
    expect_config_error = ("sh", "-c", '"$@"; test $? = 2', "-")
    for command in [
        Command("`--help`", (*TOKENBEAM_COMMAND, "--help")),
        Command("`versions`", (*TOKENBEAM_COMMAND, "versions", benchmark.output_directory)),
        Command("A config error", (*expect_config_error, *build.argv, "--set", "tsak=1")),
    ]:
        runs = [runner.run_once(command, clean_output=False) for _ in range(benchmark.run_count)]
        seconds = compute_median(runs).wall_seconds
        yield ResultRow(command.label, "", Metric(seconds, f"**{seconds:.2f} s**"), Target("≤", 1, " s"))
