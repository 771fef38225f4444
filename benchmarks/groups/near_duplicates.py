"""`dedup: near` against datatrove's MinHash pipeline and a script on rensa, on documents with planted near copies."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks import corpus
from benchmarks.bench import Benchmark
from benchmarks.peers import read_documents
from benchmarks.runner import Result
from benchmarks.table import Comparison, Metric, Target, compute_peak_memory, compute_speedup, compute_time_ratio

_COPY_PROBABILITY = 0.05
_WORDS_PER_EDIT = 150
"""A copy then has a similarity of about 0.93 to its original."""


def compare_near_duplicates(benchmark: Benchmark) -> Iterator[Comparison]:
    files = plant_near_copies(benchmark.generate_headline_files("docs"))
    build = benchmark.create_build_command("docs", files, dedup="near")
    # datatrove neither tokenizes nor writes here, and the build does.
    datatrove_files = plant_near_copies(benchmark.generate_files(corpus.generate_documents, 20, 2))
    datatrove = benchmark.create_peer_command("datatrove_minhash", "docs", datatrove_files).exclude_startup()
    label = "A whole build with `dedup: near`, against datatrove's four MinHash stages"
    yield Comparison(label, [build, datatrove], compute_speedup, Target("≥", 20))

    script, reader = (benchmark.create_peer_command(peer, "docs", files) for peer in ("rensa_minhash", "rensa_reader"))
    commands = [build, benchmark.create_headline_command("docs"), script, reader]
    label = "The time that `dedup: near` adds to a build, against that which a rensa script adds to reading"
    yield Comparison(label, commands, compute_added_time_speedup, Target("≥", 2))
    label = "A whole build with `dedup: near`, against the rensa script, which does not tokenize"
    yield Comparison(label, [build, script], compute_speedup)

    small_build = benchmark.create_build_command("docs", files[: len(files) // 10], dedup="near")
    yield Comparison("`dedup: near`, ten times the input", [build, small_build], compute_time_ratio, Target("≤", 12))
    yield Comparison("Memory, `dedup: near`", [build], compute_peak_memory, Target("≤", 2, " GB"))


def compute_added_time_speedup(build: Result, plain_build: Result, script: Result, reader: Result) -> Metric:
    """`plain_build` lacks the planted copies, so both builds write the same, and only `build` tokenizes them."""
    seconds, peer_seconds = max(build.seconds - plain_build.seconds, 1e-3), script.seconds - reader.seconds
    ratio = peer_seconds / seconds
    return Metric(ratio, f"**{ratio:.2f}×** the speed ({seconds:.1f} against {peer_seconds:.1f} s)")


def plant_near_copies(files: list[Path]) -> list[Path]:
    """Returns copies of `files`, each with near copies of some documents of the previous file, or the first's own."""

    def write_file(index: int, target: Path) -> None:
        rng, lines = Random(index), files[index].read_bytes().splitlines(keepends=True)
        for text in read_documents(os.fspath(files[max(index - 1, 0)])):
            if rng.random() < _COPY_PROBABILITY:
                words = text.split(" ")
                for position in rng.sample(range(len(words)), len(words) // _WORDS_PER_EDIT):
                    words[position] = rng.choice(words)
                lines.insert(rng.randrange(len(lines) + 1), corpus.serialize_json_line(text=" ".join([*words, "More"])))
        target.write_bytes(b"".join(lines))

    return [
        corpus.create_if_missing(Path(f"{file.parent}-near-copies", file.name), functools.partial(write_file, index))
        for index, file in enumerate(files)
    ]
