"""Locates files that exist in a source checkout but not in an installed wheel."""

from pathlib import Path


def find_checkout_file(name: str) -> str | None:
    root = Path(__file__).resolve().parents[2]
    return str(root / name) if (root / name).is_file() else None
