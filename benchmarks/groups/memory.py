"""The peak resident size of all processes of a build."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import corpus
from benchmarks.bench import HEADLINE_TITLES, WORKLOADS, Benchmark
from benchmarks.runner import Result
from benchmarks.table import Comparison, Metric, Target, compute_peak_memory, format_size

_MEMORY_TARGET = Target("≤", 1.5, " GB")


def compare_peak_memory(benchmark: Benchmark) -> Iterator[Comparison]:
    for workload, title in HEADLINE_TITLES.items():
        build = benchmark.create_headline_command(workload)
        yield Comparison(f"Memory, {title.lower()}", [build], compute_peak_memory, _MEMORY_TARGET)
    megabytes = 30 * min(benchmark.scale, 1)  # tokenbeam rejects a row of more than 32 MiB.
    for workload, row_name in [
        ("docs", "document"),
        ("pairs", "sentence pair"),
        ("chat", "conversation"),
        ("squad", "question-answering context"),
    ]:
        # The ordinary rows give every split and label at least one row.
        files = [
            *corpus.generate_large_row(benchmark.corpus_directory, megabytes, workload),
            *WORKLOADS[workload][0](benchmark.corpus_directory, 0.25),
        ]
        build = replace(benchmark.create_build_command(workload, files), is_timed=False)
        label = f"Memory, one {format_size(megabytes)} {row_name}"
        yield Comparison(label, [build], compute_peak_memory, _MEMORY_TARGET)


def compare_memory_growth(benchmark: Benchmark) -> Iterator[Comparison]:
    files = [file for seed in range(5) for file in benchmark.generate_headline_files("docs", seed)]
    builds = [benchmark.create_build_command("docs", inputs) for inputs in (files, files[:50])]
    yield Comparison("Memory, ten times the documents", builds, compute_memory_ratio, Target("≤", 1.2))


def compute_memory_ratio(result: Result, baseline: Result) -> Metric:
    gigabytes, baseline_gigabytes = (compute_peak_memory(build).value for build in (result, baseline))
    ratio = gigabytes / baseline_gigabytes
    return Metric(ratio, f"**{ratio:.2f}×** the memory ({gigabytes:.2f} against {baseline_gigabytes:.2f} GB)")
