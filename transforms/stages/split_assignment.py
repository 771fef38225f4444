"""Assigns rows to splits by a hash of their group, so that a row's split does not depend on its position."""

from collections.abc import Collection

import numpy as np

from ...dataset.ragged import Array
from ..config.sections import TRAIN
from ..hashing import mix_keys, to_unit_interval
from ..runtime.config import Config
from .hash_lookup import is_in_sorted


def has_ratio_splits(config: Config) -> bool:
    return len(config.ratios) > 1


def should_drop_twins(config: Config) -> bool:
    return has_ratio_splits(config) and not config.split.per_row


def is_grouped_by_text(config: Config) -> bool:
    """Return whether rows are split by ratios with the default grouping, under which a text can be pinned to train."""
    return should_drop_twins(config) and config.split.group_by is None


def assign_splits(group_hashes: Array, config: Config, pinned_groups: Collection[int]) -> Array:
    """Return the index in `config.splits` for each of `group_hashes`. The `pinned_groups` go to train, which is 0."""
    if not has_ratio_splits(config):
        return np.zeros(len(group_hashes), np.uint8)
    # Train lies between the others, so that a change to the ratio of dev or test exchanges rows with train alone.
    held_out = sorted(set(config.ratios) - {TRAIN}, key=lambda name: ("test" in name.lower(), name))
    train_position = len(held_out) - (len(held_out) > 1 or "test" in "".join(held_out).lower())
    names = [*held_out[:train_position], TRAIN, *held_out[train_position:]]
    boundaries = np.cumsum([config.ratios[name] for name in names])[:-1]
    split_indices = np.array([config.splits.index(name) for name in names], np.uint8)
    splits: Array = split_indices[
        np.searchsorted(boundaries, to_unit_interval(mix_keys(config.seed, group_hashes)), "right")
    ]
    splits[is_in_sorted(group_hashes, np.array(sorted(pinned_groups), np.uint64))] = 0
    return splits
