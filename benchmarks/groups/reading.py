"""The speed of `verify` and of the loaders on a built dataset."""

import os
from collections.abc import Iterator

from benchmarks import corpus, loaders
from benchmarks.bench import HEADLINE_TITLES, TOKENBEAM_COMMAND, WORKLOADS, Command
from benchmarks.runner import Runner, compute_median
from benchmarks.table import Metric, ResultRow, Target, format_size


def measure_reading(runner: Runner) -> Iterator[ResultRow]:
    benchmark = runner.benchmark
    for workload, megabytes in ("pairs", 300), ("docs", 600):
        files = benchmark.generate_files(WORKLOADS[workload][0], megabytes)
        runner.run_once(benchmark.create_build_command(workload, files))
        command = Command(
            f"`verify` on one core, {HEADLINE_TITLES[workload].lower()}",
            (*TOKENBEAM_COMMAND, "verify", benchmark.output_directory),
            tuple(benchmark.output_directory.glob("*/*/*.tfrecord")),
            cores=(min(os.sched_getaffinity(0)),),
        )
        runs = [runner.run_once(command, clean_output=False) for _ in range(benchmark.run_count)]
        throughput = command.megabytes / compute_median(runs).wall_seconds
        metric = Metric(throughput, f"**{throughput:.0f} MB/s**")
        yield ResultRow(command.label, format_size(command.megabytes), metric, Target("≥", 300, " MB/s"))
        yield from _measure_resuming(str(benchmark.output_directory), HEADLINE_TITLES[workload], command.megabytes)
    build = benchmark.create_build_command("pairs", benchmark.generate_files(corpus.generate_pairs, 20, 2))
    runner.run_once(build)
    for label, throughput, peer_throughput, min_speedup in loaders.compare_loaders(str(benchmark.output_directory)):
        ratio = throughput / peer_throughput
        metric = Metric(ratio, f"**{ratio:.1f}×** the speed ({throughput:,.0f} records/s)")
        yield ResultRow(f"Loading: {label}", format_size(build.megabytes), metric, Target("≥", min_speedup))


def _measure_resuming(dataset_path: str, title: str, megabytes: float) -> Iterator[ResultRow]:
    for library in "numpy", "torch", "tf_data":
        seconds = loaders.measure_resume_seconds(dataset_path, library)
        label = f"First batch of `{library}` after a resume, slowest of four steps, {title.lower()}"
        yield ResultRow(label, format_size(megabytes), Metric(seconds, f"**{seconds:.2f} s**"), Target("≤", 2, " s"))
    for library in "numpy", "tf_data":
        ratio = loaders.measure_host_read_ratio(dataset_path, library)
        label = f"Most bytes that `{library}` reads on one of {loaders.HOST_COUNT} hosts, {title.lower()}"
        yield ResultRow(
            label, format_size(megabytes), Metric(ratio, f"**{ratio:.2f}×** its fraction"), Target("≤", 1.5)
        )
