"""The tables of a corpus's sources and of the rows that its steps removed, for the report and the terminal."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..manifest import DECONTAMINATION_STEP, SourceSummary
from .formatting import format_percent, shorten_text

type Table = list[list[object]]
"""A header and its rows."""

_MAX_SOURCE_COLUMNS = 6


def tabulate_sources(sources: Mapping[str, SourceSummary]) -> Table:
    """Return each source's part of train, or no rows at all if there are no `sources`."""
    total_tokens = sum(source.train_tokens for source in sources.values())
    rows: Table = [
        [
            name,
            source.rows.read,
            source.train_rows,
            source.train_tokens,
            format_percent(source.train_tokens, total_tokens),
            "-" if source.weight is None else format_percent(source.weight),
            f"{source.epochs:.2f}" if source.epochs >= 0.1 else f"{source.epochs:.2g}",
        ]
        for name, source in sources.items()
    ]
    return (
        [["source", "rows read", "train rows", "train tokens", "of train", "weight", "epochs"], *rows] if rows else []
    )


def tabulate_removals(
    removed_by_rule: Mapping[str, int], row_count: int, sources: Mapping[str, SourceSummary], *, by_rule: bool = False
) -> Table:
    """Return how many of `row_count` rows each step removed, in all and from each of a few `sources`.

    With `by_rule`, each rule of a filter has a row of its own.
    """

    def count_steps(counts: Mapping[str, int]) -> Counter[str]:
        steps = Counter[str]()
        for rule, count in counts.items():
            steps[rule if by_rule or not _is_filter_rule(rule) else rule.partition(".")[0]] += count
        return steps

    totals = count_steps(removed_by_rule)
    has_source_columns = 1 < len(sources) <= _MAX_SOURCE_COLUMNS
    columns = {name: count_steps(source.removed_by_rule) for name, source in sources.items() if has_source_columns}
    rows: Table = [
        [step, totals[step], format_percent(totals[step], row_count), *(counts[step] for counts in columns.values())]
        for step in sorted(totals, key=get_step_order)
    ]
    return [["removed by", "rows", "of all", *columns], *rows] if rows else []


def get_step_order(rule: str) -> tuple[bool, str]:
    """Return a sort key for the order in which the steps run: filters, decontamination, deduplication, the mixture."""
    return not _is_filter_rule(rule), rule


def describe_counterpart(line: Mapping[str, Any]) -> str:
    """Return the benchmark item or the kept row that the row with this `line` in `rejected/` matched, if any."""
    if item := line.get("item"):
        return f"item {item['position']:,} of {shorten_text(item['file'])}"
    if "kept_file" in line:
        file_name = line["kept_file"].rpartition("/")[2]
        return f"{line['similarity']:.0%} similar to row {line['kept_position']:,} of {shorten_text(file_name)}"
    return ""


def _is_filter_rule(rule: str) -> bool:
    return rule.partition(".")[0] not in (DECONTAMINATION_STEP, "dedup", "mixture")
