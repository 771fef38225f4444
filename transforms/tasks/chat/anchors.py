"""Loss masks from the positions of special tokens, without offsets and without encoding each segment.

A tokenizer splits a text at special tokens first. If a segment ends with a special token and then only template text,
as in `<|im_start|>assistant\\n`, it therefore ends a known number of tokens after that special token, its anchor.
"""

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....dataset.ragged import Array, Ragged
from ...tokenizer.tokenizer import Tokenizer
from .layout import Layout


class _Anchors(NamedTuple):
    special_ids: list[int]
    """All special tokens of a layout, in order."""
    indices: list[int]
    """For each segment but the last, the index of its anchor in `special_ids`. Empty if a segment has no anchor."""
    suffixes: list[str]
    """For each segment but the last, its text from the anchor on."""


def compute_anchored_masks(
    ids: Ragged, layouts: list[Layout | None], tokenizer: Tokenizer, token_pattern: re.Pattern[str]
) -> tuple[Ragged, Array]:
    """Return the loss masks of `ids`, whose rows have `layouts`, and whether each row's mask is valid.

    A mask is valid if the row has exactly its layout's special tokens, and no token crosses a segment boundary.
    """
    index_by_layout = {layout: index for index, layout in enumerate(dict.fromkeys(layouts))}
    layout_indices = np.fromiter(map(index_by_layout.__getitem__, layouts), np.int64, len(layouts))
    anchors = [_find_anchors(layout, tokenizer, token_pattern) for layout in index_by_layout]
    anchor_indices = Ragged.from_lists([entry.indices for entry in anchors], np.int64)
    suffixes = pa.array([suffix for entry in anchors for suffix in entry.suffixes], pa.large_string())
    suffix_ids = tokenizer.encode(suffixes, parse_special=True)

    positions = np.flatnonzero(tokenizer.is_special_token.take(ids.values))
    special_ids = Ragged(ids.values[positions], np.searchsorted(positions, ids.offsets))
    expected_ids = Ragged.from_lists([entry.special_ids for entry in anchors], ids.values.dtype).take(layout_indices)
    is_valid = compare_rows(special_ids, expected_ids) & (anchor_indices.lengths[layout_indices] > 0)

    # From here on, an array has one element for each segment boundary of each valid row.
    suffix_table = Ragged(np.arange(len(suffixes)), anchor_indices.offsets).take(layout_indices[is_valid])
    rows, suffix_indices = np.repeat(np.flatnonzero(is_valid), suffix_table.lengths), suffix_table.values
    starts = positions[special_ids.offsets[rows] + anchor_indices.values[suffix_indices]]
    ends = np.minimum(starts + suffix_ids.lengths[suffix_indices], ids.offsets[rows + 1])
    is_boundary = compare_rows(ids.gather_spans(starts, ends - starts), suffix_ids.take(suffix_indices))
    if (unknown_id := tokenizer.spec.unknown_id) is not None:  # One unknown token can span both segments.
        is_boundary &= ids.values[ends - 1] != unknown_id
    is_valid[rows[~is_boundary]] = False

    # Each row has an even number of boundaries, so runs without and with loss alternate across all rows.
    run_lengths = np.diff(ends[is_valid[rows]], prepend=0, append=len(ids.values))
    return Ragged(np.repeat((np.arange(len(run_lengths)) % 2).astype(np.uint8), run_lengths), ids.offsets), is_valid


def compare_rows(first: Ragged, second: Ragged) -> Array:
    """Return whether each row of `first` equals that of `second`, which has the same dtype."""
    is_equal: Array = pc.equal(first.to_binary(), second.to_binary()).to_numpy(zero_copy_only=False)
    return is_equal


@functools.lru_cache(maxsize=256)
def _find_anchors(layout: Layout | None, tokenizer: Tokenizer, token_pattern: re.Pattern[str]) -> _Anchors:
    anchors, token_ids = _Anchors([], [], []), tokenizer.spec.special_tokens
    if layout is None:
        return anchors
    for segment_number, literals in enumerate(layout.literals, 1):
        for literal in literals:
            matches = [m for m in token_pattern.finditer(literal) if tokenizer.is_special_token[token_ids[m[0]]]]
            anchors.special_ids.extend(token_ids[match[0]] for match in matches)
        if segment_number < len(layout.literals):
            # Trimmed offsets assign a trailing space to the next segment, so such a mask is left to the offsets.
            if not matches or literals[-1].endswith(" "):
                return _Anchors([], [], [])
            anchors.indices.append(len(anchors.special_ids) - 1)
            anchors.suffixes.append(literals[-1][matches[-1].start() :])
    return anchors
