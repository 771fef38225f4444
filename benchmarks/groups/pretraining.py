"""A build with filters, decontamination, near-deduplication and a mixture, against a plain build."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from benchmarks import corpus
from benchmarks.bench import Benchmark, Command
from benchmarks.runner import Result
from benchmarks.table import Comparison, Metric, Target, compute_peak_memory, compute_time_ratio

_ITEM_COUNT, _ITEM_WORDS, _QUOTED_ITEM_COUNT = 20_000, 50, 100
_BYTES_PER_TOKEN = 4.2
"""Of the generated documents. It sets a budget with which the mixture writes about as much as the plain build."""


def compare_pretraining(benchmark: Benchmark) -> Iterator[Comparison]:
    plain = benchmark.create_headline_command("docs")
    large = _create_corpus_command(benchmark, list(plain.files))
    small = _create_corpus_command(benchmark, list(plain.files[:10]))
    yield Comparison("All four corpus steps, against a plain build", [large, plain], _compare_to_plain, Target("≤", 3))
    yield Comparison("All four corpus steps: peak memory", [large], compute_peak_memory, Target("≤", 2, " GB"))
    yield Comparison(
        "All four corpus steps: ten times the input",
        [large.exclude_startup(), small.exclude_startup()],
        compute_time_ratio,
        Target("≤", 12),
    )


def _create_corpus_command(benchmark: Benchmark, files: list[Path]) -> Command:
    paths, boundary = list(map(str, files)), len(files) * 7 // 10
    sources = {
        "first": {"files": paths[:boundary], "weight": 0.6},
        "second": {"files": paths[boundary:], "weight": 0.4},
    }
    command = benchmark.create_build_command(
        "docs",
        files,
        input={"files": None, "sources": sources},
        filters=["gopher_quality", "gopher_repetition", "fineweb_quality"],
        decontaminate={"files": str(_generate_benchmark_items(benchmark.corpus_directory))},
        dedup="near",
        mixture={"tokens": int(sum(file.stat().st_size for file in files) / _BYTES_PER_TOKEN), "max_epochs": 4},
    )
    return replace(command, label="tokenbeam, all four corpus steps")


def _generate_benchmark_items(directory: Path) -> Path:
    """Generates items of random words, and a few that are sentences of the documents."""
    sentences, rng = corpus.load_sentences(directory, "english"), Random(0)
    words = " ".join(sentences).split()
    texts = [" ".join(rng.choices(words, k=_ITEM_WORDS)) for _ in range(_ITEM_COUNT)]
    texts += rng.sample(sentences, _QUOTED_ITEM_COUNT)
    content = b"".join(corpus.serialize_json_line(text=text) for text in texts)
    return corpus.create_if_missing(directory / "benchmark_items.jsonl", lambda path: path.write_bytes(content))


def _compare_to_plain(result: Result, plain: Result) -> Metric:
    metric, rows = compute_time_ratio(result, plain), result.build_output["rows"]
    details = f"{1 - rows['kept'] / rows['read']:.0%} of the rows removed"
    return metric._replace(text=f"{metric.text}; {details}, {result.token_count / plain.token_count:.2f}× the tokens")
