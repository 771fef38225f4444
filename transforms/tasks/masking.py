"""Selects and masks the tokens that a masked language model predicts."""

import numpy as np

from ...dataset.ragged import Array, Ragged, compute_local_indices
from ..tokenizer.tokenizer import Tokenizer


def draw_random_bits(generator: np.random.PCG64, count: int) -> Array:
    """Return `count` random uint32 values from the raw stream of `generator`, which is stable across NumPy versions."""
    return generator.random_raw((count + 1) // 2).view(np.uint32)[:count]


def choose_positions(
    is_text: Ragged, continues_word: Array | None, target_counts: Array, generator: np.random.PCG64
) -> Array:
    """Return sorted indices into `is_text.values`: random words, up to `target_counts` tokens in each row.

    `continues_word` marks the tokens that continue the preceding word. If it is None, each token is a word.
    """
    starts_word = is_text.values.copy()
    if continues_word is not None:
        starts_word[1:] &= ~(continues_word[1:] & is_text.values[:-1])
        row_starts = is_text.offsets[:-1][is_text.lengths > 0]
        starts_word[row_starts] = is_text.values[row_starts]
    boundaries = np.flatnonzero(starts_word | ~is_text.values)
    starts, sizes = (
        boundaries[starts_word[boundaries]],
        np.diff(boundaries, append=len(starts_word))[starts_word[boundaries]],
    )
    if not len(starts):
        return starts

    # Sorting (random, index) in one integer shuffles each row, and leaves its padding at the end.
    sort_keys = (draw_random_bits(generator, len(starts)).astype(np.int64) >> 1 << 32) | np.arange(len(starts))
    words = Ragged(sort_keys, np.searchsorted(starts, is_text.offsets))
    shuffled = np.sort(words.to_dense(int(words.lengths.max()), np.iinfo(np.int64).max), axis=1)
    remaining, is_selected = target_counts.copy(), np.zeros(len(starts), bool)
    rows = np.flatnonzero(words.lengths)
    for column in range(shuffled.shape[1]):
        word = shuffled[rows, column] & 0xFFFFFFFF
        fits = sizes[word] <= remaining[rows]
        is_selected[word[fits]] = True
        remaining[rows] -= sizes[word] * fits
        rows = rows[(remaining[rows] > 0) & (words.lengths[rows] > column + 1)]
        if not len(rows):
            break
    positions: Array = np.repeat(starts[is_selected], sizes[is_selected]) + compute_local_indices(sizes[is_selected])
    return positions


def apply_masking(ids: Array, positions: Array, tokenizer: Tokenizer, generator: np.random.PCG64) -> Array:
    """Return `ids` with 80% of `positions` set to the mask token, 10% to a random regular token, and 10% unchanged."""
    regular_ids = np.flatnonzero(~tokenizer.is_special_token)
    decile = draw_random_bits(generator, len(positions)) % 10
    masked = ids.copy()
    masked[positions[decile < 8]] = tokenizer.spec.mask_id
    random_positions = positions[decile == 8]
    masked[random_positions] = regular_ids[draw_random_bits(generator, len(random_positions)) % len(regular_ids)]
    return masked
