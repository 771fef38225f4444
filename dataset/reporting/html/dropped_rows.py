"""Samples the dropped rows in `rejected/`, which may hold billions."""

import gzip
import heapq
from collections.abc import Iterator
from typing import Any

import orjson

from ... import storage
from ...manifest import Manifest
from ..sources import get_step_order
from .charts import OUTCOMES

_MAX_REASONS = 8
_MAX_ROWS_PER_REASON = 3
_MAX_FILES = 16
_MAX_BYTES_PER_FILE = 1 << 17

type Row = dict[str, Any]


def sample_dropped_rows(directory: str, manifest: Manifest) -> list[list[Row]]:
    """Return dropped rows of the version in `directory`, grouped by outcome and reason, with bad rows first."""
    groups: dict[str, dict[str, list[Row]]] = {outcome: {} for outcome in OUTCOMES}
    for row in _read_first_rows(directory):
        reasons = groups[row["outcome"]]
        if "rule" not in row and (row["reason"] in reasons or len(reasons) < _MAX_REASONS):
            reasons.setdefault(row["reason"], []).append(row)
    for row in sorted(manifest.removal_samples, key=lambda row: get_step_order(row["rule"])):
        groups[row["outcome"]].setdefault(row["rule"], []).append(row)
    return [rows[:_MAX_ROWS_PER_REASON] for reasons in groups.values() for rows in reasons.values()]


def _read_first_rows(directory: str) -> Iterator[Row]:
    paths = (
        entry.path for entry in storage.walk(f"{directory}/rejected") if entry.path.endswith((".jsonl", ".jsonl.gz"))
    )
    for path in heapq.nsmallest(_MAX_FILES, paths):
        with storage.open_stream(path) as raw_stream:
            stream = gzip.GzipFile(fileobj=raw_stream) if path.endswith(".gz") else raw_stream
            complete_lines = stream.read(_MAX_BYTES_PER_FILE).split(b"\n")[:-1]
        yield from map(orjson.loads, complete_lines)
