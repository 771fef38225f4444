"""The time of a build in each `output.format`, against TFRecord and against a peer that writes only raw tokens."""

from collections.abc import Iterator

from benchmarks.bench import HEADLINE_TITLES, Benchmark, Command
from benchmarks.peers import PEERS
from benchmarks.table import Comparison, Target, compute_speedup, compute_time_ratio

_FORMATS_BY_WORKLOAD = {"docs": ["array_record", "parquet", "megatron"], "pairs": ["array_record", "parquet"]}


def compare_output_formats(benchmark: Benchmark) -> Iterator[Comparison]:
    def create_command(workload: str, format: str) -> Command:
        files = benchmark.generate_headline_files(workload)
        return benchmark.create_build_command(workload, files, output={"format": format})

    for workload, formats in _FORMATS_BY_WORKLOAD.items():
        for format in formats:
            yield Comparison(
                f"{HEADLINE_TITLES[workload]} as `{format}`, against `tfrecord`",
                [create_command(workload, format), benchmark.create_headline_command(workload)],
                compute_time_ratio,
                Target("≤", 1.3),
            )
    peer_command = benchmark.create_peer_command("raw_tokens", "docs", benchmark.generate_headline_files("docs"))
    yield Comparison(
        f"{HEADLINE_TITLES['docs']} as `megatron`, against {PEERS['raw_tokens'].label}",
        [create_command("docs", "megatron"), peer_command],
        compute_speedup,
        Target("≥", 0.4),
    )
