"""The rows of the result table: the commands that each compares, its metric and its target."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from benchmarks.bench import Command
from benchmarks.runner import Result

HEADER = "| What | Input | Measured | Target | Verdict |\n| --- | --- | --- | --- | --- |"
MIN_NET_SECONDS = 3
"""Below this time excluding startup, the variance of the startup time is a large part of a result."""


class Target(NamedTuple):
    operator: Literal["≥", "≤"]
    limit: float
    unit: str = "×"

    def is_met_by(self, value: float) -> bool:
        return value >= self.limit if self.operator == "≥" else value <= self.limit

    def __str__(self) -> str:
        return f"{self.operator} {self.limit:g}{self.unit}"


class Metric(NamedTuple):
    value: float
    """In the unit of the row's target."""
    text: str


class ResultRow(NamedTuple):
    label: str
    input_size: str
    metric: Metric | None
    """None if a command failed."""
    target: Target | None = None

    def format_markdown(self) -> str:
        if self.metric is None:
            verdict = "**failed**"
        elif self.target is None:
            verdict = ""
        else:
            verdict = "met" if self.target.is_met_by(self.metric.value) else "**not met**"
        measured = self.metric.text if self.metric else ""
        return f"| {self.label} | {self.input_size} | {measured} | {self.target or ''} | {verdict} |"


class Comparison(NamedTuple):
    """A row whose commands have not run yet. `compute_metric` receives one `Result` for each of `commands`."""

    label: str
    commands: Sequence[Command]
    compute_metric: Callable[..., Metric]
    target: Target | None = None
    chart_title: str | None = None
    """The chart panel that shows the throughputs of `commands`, if any."""

    def create_row(self, results: Sequence[Result] | None) -> ResultRow:
        """Returns the row for `results`, which is None if a command failed."""
        sizes = dict.fromkeys(format_size(command.megabytes) for command in self.commands if command.files)
        input_size = " against ".join(sizes)
        if all(command.excludes_startup for command in self.commands):
            input_size += ", excluding startup"
        elif any(command.excludes_startup for command in self.commands):
            input_size += ", excluding the peer's startup"
        if results is None:
            return ResultRow(self.label, input_size, None, self.target)
        metric = self.compute_metric(*results)
        net_seconds = [result.seconds for result in results if result.command.excludes_startup]
        if net_seconds and min(net_seconds) < MIN_NET_SECONDS:
            metric = metric._replace(text=f"{metric.text}; imprecise: {min(net_seconds):.1f} s after startup")
        return ResultRow(self.label, input_size, metric, self.target)


def format_size(megabytes: float) -> str:
    return f"{megabytes / 1000:.3g} GB" if megabytes >= 999.5 else f"{megabytes:.3g} MB"


def compute_speedup(result: Result, baseline: Result) -> Metric:
    ratio = result.throughput / baseline.throughput
    return Metric(ratio, f"**{ratio:.2f}×** the speed ({result.throughput:.1f} against {baseline.throughput:.1f} MB/s)")


def compute_time_ratio(result: Result, baseline: Result) -> Metric:
    ratio = result.seconds / baseline.seconds
    return Metric(ratio, f"**{ratio:.2f}×** the time ({result.seconds:.1f} against {baseline.seconds:.1f} s)")


def compute_time_per_token_ratio(result: Result, baseline: Result) -> Metric:
    nanoseconds, baseline_nanoseconds = (build.seconds * 1e9 / build.token_count for build in (result, baseline))
    ratio = nanoseconds / baseline_nanoseconds
    return Metric(
        ratio, f"**{ratio:.2f}×** the time per token ({nanoseconds:.0f} against {baseline_nanoseconds:.0f} ns)"
    )


def compute_peak_memory(result: Result) -> Metric:
    gigabytes = result.measurement.peak_bytes / 1e9
    return Metric(gigabytes, f"**{gigabytes:.2f} GB**")
