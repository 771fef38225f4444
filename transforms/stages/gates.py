"""Checks on a finished version, before `LATEST` moves."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...dataset.errors import TokenbeamError
from ...dataset.manifest import MIXTURE_RULE, UNNAMED_SOURCE, Manifest
from ...dataset.reporting.changes import describe_label_change, find_emptied_files, has_same_tokenizer_settings
from ...dataset.reporting.findings import format_paths
from ..config.filters import FILTER_CLASSES
from ..config.gates import Gates
from ..config.sections import TRAIN


class _Measurement(NamedTuple):
    gate: str
    description: str
    """Its first `{}` is replaced by `fraction`."""
    fraction: float


def check_gates(new: Manifest, previous: Manifest | None, gates: Gates, *, is_tokenizer_changed: bool = False) -> None:
    """Raise a TokenbeamError that lists every one of `gates` that `new` fails, compared with `previous`."""
    failures = list(_describe_failures(new, previous, gates))
    sources = {name: (source.rows.read, source.removed_by_rule) for name, source in new.sources.items()}
    for name, (row_count, removed_by_rule) in (
        sources or {UNNAMED_SOURCE: (new.rows.read, new.removed_by_rule)}
    ).items():
        failures += describe_filter_failures(name, row_count, removed_by_rule, gates)
    if previous and gates.stable_ids:
        failures += [
            f"Stopped by gates.stable_ids: {change} To publish anyway, add --set gates.stable_ids=false for one build."
            for change in _describe_id_changes(new, previous, is_tokenizer_changed=is_tokenizer_changed)
        ]
    if failures:
        state = f"{previous.version} is still the latest version." if previous else "Nothing was published."
        raise TokenbeamError("\n  ".join([*failures, state]))


def describe_filter_failures(
    source: str, row_count: int, removed_by_rule: Mapping[str, int], gates: Gates
) -> Iterator[str]:
    """Yield a message for each filter that drops more than `gates.max_filtered` of the `row_count` rows of `source`."""
    for name in FILTER_CLASSES:
        counts = Counter({rule: count for rule, count in removed_by_rule.items() if rule.startswith(f"{name}.")})
        if gates.max_filtered is not None and counts.total() > gates.max_filtered * row_count:
            ((rule, count),) = counts.most_common(1)
            yield (
                f"Stopped by gates.max_filtered: {name} drops {counts.total() / row_count:.0%} of the {row_count:,} "
                f"rows of {'the input' if source == UNNAMED_SOURCE else source} ({count:,} by {rule}), and the limit "
                f"is {gates.max_filtered:.0%}. The filters are for whole documents of English prose. Remove the "
                "filter for this source, or change its threshold. To build anyway, add --set gates.max_filtered=null "
                "or set that in the config."
            )


def _describe_id_changes(new: Manifest, previous: Manifest, *, is_tokenizer_changed: bool) -> Iterator[str]:
    if label_change := describe_label_change(previous.labels, new.labels):
        yield f"{label_change}. To keep the ids, start task.labels with the labels of {previous.version}, in order."
    if is_tokenizer_changed and has_same_tokenizer_settings(previous, new):
        old_commit, commit = previous.tokenizer.commit, new.tokenizer.commit
        remedy = (
            f"To keep the previous one, add --set tokenizer.revision={old_commit} or set that in the config."
            if old_commit and old_commit != commit
            else f"The previous one is saved in {previous.version}/tokenizer."
        )
        yield f"the tokenizer {new.tokenizer.name} changed, although its settings did not. {remedy}"


def _describe_failures(new: Manifest, previous: Manifest | None, gates: Gates) -> Iterator[str]:
    row_count = new.splits[TRAIN].rows if TRAIN in new.splits else new.rows.kept
    if gates.min_train_rows is not None and row_count < gates.min_train_rows:
        kept = f"{new.rows.kept:,} of the input's {new.rows.read:,} rows were kept"
        remedy = "Check the input, or set split: none" if new.rows.kept else "Check the input"
        if new.rows.filtered == new.rows.read > 0 and new.config["input"]["map"]:
            remedy = f"{new.config['input']['map']} dropped them all: it must return each row that is to stay"
        yield (
            f"Stopped by gates.min_train_rows: train has {row_count:,} rows, and needs {gates.min_train_rows:,}; "
            f"{kept}. {remedy}. To publish anyway, add --set gates.min_train_rows={row_count} or set that in the "
            "config."
        )
    limits = dict(gates)
    for gate, description, fraction in [*_measure_version(new), *(_measure_changes(new, previous) if previous else ())]:
        if (limit := limits[gate]) is not None and fraction > limit + 1e-12:
            yield (
                f"Stopped by gates.{gate}: {description.replace('{}', f'{fraction:.2%}', 1)}, and the limit is "
                f"{limit:.2%}. To publish anyway, add --set gates.{gate}=null or set that in the config."
            )


def _measure_version(manifest: Manifest) -> Iterator[_Measurement]:
    splits = manifest.splits.values()
    truncated = _compute_fraction(sum(split.truncated for split in splits), manifest.rows.kept)
    yield _Measurement("max_truncated", "{} of the rows are truncated", truncated)
    unknown = _compute_fraction(sum(split.unknown_tokens for split in splits), sum(split.tokens for split in splits))
    yield _Measurement("max_unknown_tokens", "{} of the tokens are unknown", unknown)
    yield _measure_dropped_rows(manifest)
    for name, split in manifest.splits.items():
        overlap = _compute_fraction(split.overlap, split.rows)
        yield _Measurement("max_overlap", f"{{}} of the rows in {name} are also in train", overlap)


def _measure_dropped_rows(manifest: Manifest) -> _Measurement:
    """Measure the rows that are empty or that the task filtered. Those that `input.map` drops are deliberate."""
    rows = manifest.rows
    row_count = rows.read - rows.filtered + manifest.filtered_by_task + manifest.filtered_by_rules
    counts = {"empty": rows.empty, "filtered by the task": manifest.filtered_by_task}
    causes = " and ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
    description = f"{{}} of the rows were dropped ({causes}, of {row_count:,})"
    return _Measurement("max_dropped", description, _compute_fraction(sum(counts.values()), row_count))


def _measure_changes(new: Manifest, previous: Manifest) -> Iterator[_Measurement]:
    old_count, new_count = previous.rows.kept, new.rows.kept
    if _get_mixture_settings(previous) != _get_mixture_settings(new):  # The rows that it samples from are compared.
        old_count += previous.removed_by_rule.get(MIXTURE_RULE, 0)
        new_count += new.removed_by_rule.get(MIXTURE_RULE, 0)
    decrease = _compute_fraction(old_count - new_count, old_count)
    yield _Measurement("max_row_drop", f"the rows fell by {{}}, from {old_count:,} to {new_count:,}", decrease)
    if emptied_paths := find_emptied_files(previous, new):
        yield _Measurement("max_row_drop", f"the rows fell by {{}} in {format_paths(emptied_paths)}", 1)
    versions = previous, new
    deltas = _compute_deltas(*([split.label_counts for split in version.splits.values()] for version in versions))
    yield _Measurement("max_label_shift", "the mix of labels moved by {}", sum(map(abs, deltas)) / 2)
    deltas = _compute_deltas(*([split.lengths for split in version.splits.values()] for version in versions))
    max_cumulative_delta = max(map(abs, accumulate(deltas)), default=0)
    yield _Measurement("max_length_shift", "the distribution of lengths moved by {}", max_cumulative_delta)


def _get_mixture_settings(manifest: Manifest) -> object:
    sources = manifest.config["input"].get("sources") or {}
    return manifest.config.get("mixture"), {name: source["weight"] for name, source in sources.items()}


def _compute_deltas(old_counts: Sequence[Mapping[Any, int]], new_counts: Sequence[Mapping[Any, int]]) -> list[float]:
    """Return the change in each key's fraction from `old_counts` to `new_counts`, in the order of the keys."""
    old, new = (sum(map(Counter, counts), Counter[Any]()) for counts in (old_counts, new_counts))
    return [new[key] / new.total() - old[key] / old.total() for key in sorted(old | new)] if old and new else []


def _compute_fraction(count: int, total: int) -> float:
    return count / total if total else 0
