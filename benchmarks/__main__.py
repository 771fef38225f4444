"""Prints each measurement beside its target. The default groups take 35 minutes on two cores."""

import argparse
import contextlib
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.bench import Benchmark
from benchmarks.chart import render_chart
from benchmarks.environments import CACHE_DIRECTORY
from benchmarks.groups import DEFAULT_GROUPS, GROUPS, STATEFUL_GROUPS
from benchmarks.measure import CommandError
from benchmarks.peers import PEERS
from benchmarks.runner import Runner
from benchmarks.table import HEADER, Comparison, ResultRow


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = [*GROUPS, *STATEFUL_GROUPS]
    other_names = [name for name in names if name not in DEFAULT_GROUPS]
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--only",
        nargs="+",
        choices=names,
        default=list(DEFAULT_GROUPS),
        metavar="GROUP",
        help=f"groups to run (default: {', '.join(DEFAULT_GROUPS)}; others: {', '.join(other_names)})",
    )
    selection.add_argument("--all", action="store_const", const=names, dest="only", help="run every group")
    parser.add_argument("--scale", type=float, default=1, help="multiplier for the input sizes (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="runs per command; the median is reported (default: 3)")
    parser.add_argument(
        "--directory",
        type=Path,
        default=CACHE_DIRECTORY / "benchmarks",
        metavar="DIRECTORY",
        help="directory that caches the generated inputs",
    )
    parser.add_argument("--chart", type=Path, help="output path of an SVG chart of tokenbeam and the measured peers")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    if arguments.chart and not {"headline", "slow_peers"} & set(arguments.only):
        parser.error("--chart requires the headline or slow_peers group")
    return arguments


def measure_comparisons(runner: Runner, comparisons: list[Comparison]) -> Iterator[ResultRow]:
    commands = [command for comparison in comparisons for command in comparison.commands]
    runner.warm_up(commands)
    runner.run_rounds(commands)
    for comparison in comparisons:
        try:
            yield comparison.create_row([runner.get_result(command) for command in comparison.commands])
        except CommandError:  # The runner has printed it.
            yield comparison.create_row(None)


def measure_stateful_groups(runner: Runner, names: Iterable[str]) -> Iterator[ResultRow]:
    for name in names:
        try:
            yield from STATEFUL_GROUPS[name](runner)
        except CommandError as error:
            print(f"  {name}: {error}", file=sys.stderr)
            yield ResultRow(f"`{name}`", "", None)


def collect_throughputs(runner: Runner, comparisons: Iterable[Comparison]) -> dict[str, dict[str, float]]:
    """Returns the MB/s of each tool in each chart panel. Failed commands are omitted."""
    throughputs: dict[str, dict[str, float]] = {}
    for comparison in comparisons:
        for command in comparison.commands if comparison.chart_title else []:
            with contextlib.suppress(CommandError):
                throughput = runner.get_result(command).throughput
                tool = PEERS[command.peer].label if command.peer else "tokenbeam"
                throughputs.setdefault(comparison.chart_title, {})[tool] = throughput
    return throughputs


def main() -> int:
    arguments = parse_arguments()
    benchmark = Benchmark(arguments.directory.resolve(), arguments.scale, arguments.runs)
    runner = Runner(benchmark)
    comparisons = [
        comparison for name, group in GROUPS.items() if name in arguments.only for comparison in group(benchmark)
    ]
    rows: list[ResultRow] = []
    try:
        rows += measure_comparisons(runner, comparisons)
        if arguments.chart:
            arguments.chart.write_text(render_chart(collect_throughputs(runner, comparisons)))
        rows += measure_stateful_groups(runner, [name for name in STATEFUL_GROUPS if name in arguments.only])
    finally:
        print(HEADER, *(row.format_markdown() for row in rows), sep="\n", flush=True)
        shutil.rmtree(benchmark.output_directory, ignore_errors=True)
    return int(any(row.metric is None for row in rows))


if __name__ == "__main__":
    sys.exit(main())
