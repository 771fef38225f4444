"""Detects a JSON key that occurs twice in an object, where a parser would silently keep the last value."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from ...dataset.errors import format_value
from ..config.sections import ColumnName


def list_used_keys(columns: Iterable[ColumnName]) -> list[str]:
    """Return the keys that `columns` read, with each component of a dotted path."""
    names = [column for column in columns if isinstance(column, str)]
    return sorted({key for name in names for key in (name, *name.split("."))})


def describe_duplicate_key(text: str, keys: Collection[str]) -> str | None:
    """Return the problem if an object in the valid JSON `text` has different values for one of `keys`."""
    duplicate_keys: list[str] = []

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            duplicate_keys.extend(key for key, value in pairs if key in keys and value != members[key])
        return members

    try:
        json.loads(text, object_pairs_hook=build_object)
    except RecursionError:  # orjson accepts a few more levels than this parser has stack for.
        return None
    return format_duplicate_key(duplicate_keys[0]) if duplicate_keys else None


def format_duplicate_key(key: str) -> str:
    return f"it has the key {format_value(key)} twice, with different values. Remove one."
