"""Access to nested dicts by dotted keys. No function here mutates its arguments."""

import os
from collections.abc import Mapping
from typing import Any

type Tree = dict[str, Any]


def get_key(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, Mapping) else None
    return tree


def set_key(tree: Any, key: str, value: Any) -> Tree:
    first, _, rest = key.partition(".")
    children = dict(tree) if isinstance(tree, Mapping) else {}
    return children | {first: set_key(children.get(first), rest, value) if rest else value}


def remove_keys(tree: Tree, *keys: str) -> Tree:
    for key in keys:
        first, _, rest = key.partition(".")
        if not rest:
            tree = {name: value for name, value in tree.items() if name != first}
        elif isinstance(tree.get(first), dict):
            tree = tree | {first: remove_keys(tree[first], rest)}
    return tree


def merge_trees(defaults: Any, overrides: Any) -> Any:
    """Return `overrides` merged recursively over `defaults`, with tuples and paths converted to JSON types."""
    if isinstance(overrides, Mapping):
        base = defaults if isinstance(defaults, Mapping) else {}
        return {**base, **{str(key): merge_trees(base.get(key), value) for key, value in overrides.items()}}
    if isinstance(overrides, list | tuple):
        return [merge_trees(None, item) for item in overrides]
    return os.fspath(overrides) if isinstance(overrides, os.PathLike) else overrides
