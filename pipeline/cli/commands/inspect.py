"""`tokenbeam inspect`"""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....dataset import Dataset
from ....dataset.features import Feature
from ....dataset.manifest import EXACT_DUPLICATE_RULE, Manifest, SourceSummary
from ....dataset.reporting.findings import list_finding_messages
from ....dataset.reporting.formatting import (
    escape_invisible_characters,
    format_bytes,
    format_count,
    format_feature_type,
    shorten_text,
)
from ....dataset.reporting.html import REPORT_FILE
from ....dataset.reporting.html.charts import compute_label_rows
from ....dataset.reporting.record_rendering import RecordColumns, RecordRenderer, RenderedRecord
from ....dataset.reporting.sources import tabulate_removals, tabulate_sources
from ...terminal import format_table, print_json, print_result
from ..record_view import print_records


def run(arguments: Namespace) -> int:
    dataset = Dataset.open(arguments.dataset)
    manifest = dataset.manifest
    split = arguments.split or max(manifest.splits, key=lambda name: manifest.splits[name].records > 0)
    columns = dataset.head(split, arguments.records)
    records = RecordRenderer.from_dataset(dataset).render(columns)
    if arguments.json:
        fields = {"version", "task", "tokenizer", "features", "labels", "rows", "removed_by_rule", "sources", "splits"}
        result = manifest.model_dump(mode="json", include=fields, exclude={"splits": {"__all__": {"shards"}}})
        details = {
            "findings": list_finding_messages(manifest),
            "split": split,
            "records": convert_records_to_json(columns, records),
        }
        print_json({"path": dataset.path, **result, **details})
        return 0
    print_result(escape_invisible_characters(dataset.path))
    print_result(escape_invisible_characters(f"{manifest.task} with {manifest.tokenizer.name}") + "\n")
    tables = [
        format_split_table(manifest),
        *format_source_tables(manifest.sources, manifest.removed_by_rule, manifest.rows.read),
        format_feature_table(manifest.features),
        _format_label_table(manifest),
    ]
    print_result("\n\n".join(filter(None, tables)))
    print_records(split, records)
    notes = [f"! {escape_invisible_characters(finding)}" for finding in list_finding_messages(manifest)]
    print_result("\n".join(["", *notes, f"More in {escape_invisible_characters(dataset.path)}/{REPORT_FILE}"]))
    return 0


def format_split_table(manifest: Manifest) -> str:
    rows: list[list[object]] = [["split", "rows", "records", "truncated", "padding", "shards", "size"]]
    for name, split in manifest.splits.items():
        fractions = [split.truncated / max(split.rows, 1), split.padding / max(split.tokens + split.padding, 1)]
        size = format_bytes(sum(shard.bytes for shard in split.shards))
        rows.append(
            [name, split.rows, split.records, *(f"{fraction:.1%}" for fraction in fractions), len(split.shards), size]
        )
    return format_table(rows)


def format_source_tables(
    sources: Mapping[str, SourceSummary], removed_by_rule: Mapping[str, int], row_count: int
) -> list[str]:
    """Return the tables of `sources` and of the steps that removed some of `row_count` rows, if there are any."""
    tables = [tabulate_removals(removed_by_rule, row_count, sources), tabulate_sources(sources)]
    is_trivial = not sources and removed_by_rule.keys() <= {EXACT_DUPLICATE_RULE}  # The row counts say the same.
    return [] if is_trivial else [format_table(table) for table in tables if table]


def format_feature_table(features: Mapping[str, Feature]) -> str:
    rows = [
        ["feature", "type"],
        *([escape_invisible_characters(name), format_feature_type(feature)] for name, feature in features.items()),
    ]
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name.ljust(width)}  {feature_type}" for name, feature_type in rows)


def convert_records_to_json(columns: RecordColumns, records: list[RenderedRecord]) -> list[dict[str, Any]]:
    """Return the stored features from `columns` and the decoded text for each of `records`."""
    return [
        {
            "features": {name: np.asarray(column[row]).tolist() for name, column in columns.items()},
            "text": {line.name: line.text for line in record.lines},
        }
        for row, record in enumerate(records)
    ]


def _format_label_table(manifest: Manifest) -> str:
    if not (labels := compute_label_rows(manifest)):
        return ""
    header = ["label", "id", *(name for name, split in manifest.splits.items() if split.label_counts)]
    rows = [
        [escape_invisible_characters(shorten_text(label.name, 40)), str(label.id), *(cell.rows for cell in label.cells)]
        for label in labels
    ]
    omitted_count = len(manifest.labels) - len(labels)
    return format_table([header, *rows]) + (
        f"\nand {format_count(omitted_count, 'more label')}" if omitted_count else ""
    )
