"""The time per token of other tasks, formats and options, against that of a headline workload."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import corpus
from benchmarks.bench import HEADLINE_TITLES, WORKLOADS, Benchmark, Command
from benchmarks.table import Comparison, Target, compute_time_per_token_ratio

_FORMATS = {"Quoted CSV": "csv", "JSON Lines": "jsonl", "Parquet": "parquet"}
_COMPRESSIONS = {"gzip": "gz", "zstd": "zst", "bzip2": "bz2", "xz": "xz"}


def compare_tasks(benchmark: Benchmark) -> Iterator[Comparison]:
    for label, workload, megabytes, baseline_workload in [
        ("Tagging", "tagging", 300, "pairs"),
        ("Question answering", "squad", 80, "pairs"),
        ("seq2seq", "seq2seq", 250, "pairs"),
        ("Chat", "chat", 500, "docs"),
    ]:
        build = benchmark.create_build_command(workload, benchmark.generate_files(WORKLOADS[workload][0], megabytes))
        yield _compare_time_per_token(benchmark, label, build, baseline_workload, 2)
    files = benchmark.generate_files(corpus.generate_short_pairs, 200)
    build = benchmark.create_build_command("pairs", files, task={"max_length": 32})
    yield _compare_time_per_token(benchmark, "Short rows", build, "pairs", 2)


def compare_formats(benchmark: Benchmark) -> Iterator[Comparison]:
    pairs = benchmark.generate_files(corpus.generate_pairs, 300)
    single_file = benchmark.generate_files(corpus.generate_pairs, 300, 1)
    docs = benchmark.generate_files(corpus.generate_documents, 600)
    cases: list[tuple[str, str, list[Path], dict[str, Any]]] = [
        *((name, "pairs", corpus.convert_files(pairs, format), {}) for name, format in _FORMATS.items()),
        *(
            (f"TSV in {name}", "pairs", corpus.compress_files(pairs, suffix), {})
            for name, suffix in _COMPRESSIONS.items()
        ),
        ("One large file", "pairs", single_file, {}),
        ("One large gzip file", "pairs", corpus.compress_files(single_file, "gz"), {}),
        ("`dedup: exact`", "pairs", pairs, {"dedup": "exact"}),
        ("gzip shards", "pairs", pairs, {"output": {"compression": "gzip"}}),
        ("Plain text", "docs", benchmark.generate_files(corpus.generate_text_documents, 600), {}),
        ("Book-length rows", "docs", benchmark.generate_files(corpus.generate_books, 600), {}),
        ("`packing: best_fit`", "docs", docs, {"task": {"packing": "best_fit"}}),
        ("`packing: none`", "docs", docs, {"task": {"packing": "none"}}),
    ]
    for label, workload, files, sections in cases:
        build = benchmark.create_build_command(workload, files, **sections)
        yield _compare_time_per_token(benchmark, label, build, workload, 1.5)
    build = benchmark.create_build_command("masked_lm", benchmark.generate_files(corpus.generate_masked_lm, 300))
    yield _compare_time_per_token(benchmark, "`masked_lm`", build, "pairs", 1.5)


def _compare_time_per_token(
    benchmark: Benchmark, label: str, build: Command, baseline_workload: str, max_ratio: float
) -> Comparison:
    """Compares `build` with the headline build of `baseline_workload`, excluding startup since input sizes differ."""
    return Comparison(
        f"{label}, against {HEADLINE_TITLES[baseline_workload].lower()}",
        [build.exclude_startup(), benchmark.create_headline_command(baseline_workload).exclude_startup()],
        compute_time_per_token_ratio,
        Target("≤", max_ratio),
    )
