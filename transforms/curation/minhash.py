"""MinHash signatures of word 5-grams, and the bands by which locality-sensitive hashing finds similar signatures.

Two signatures agree at each index with a probability equal to the Jaccard similarity of the two sets of 5-grams.
"""

import functools
import math

import numpy as np

from ...dataset.kernels import Input, Output, kernel, subroutine
from ...dataset.ragged import Array, Ragged
from ..hashing import mix_keys

SIGNATURE_LENGTH = 128
"""The number of uint16 values in a signature. An estimate near 0.8 has a standard deviation of 0.035."""
SHINGLE_WORDS = 5
_MIN_CANDIDATE_PROBABILITY = 0.9
"""The probability with which two signatures whose similarity equals the threshold must share a band."""
_SHINGLES_PER_BLOCK = 256

_MULTIPLIERS = (mix_keys(1, np.arange(SIGNATURE_LENGTH)) | np.uint64(1)).astype(np.uint32)
_WORD_MULTIPLIERS = mix_keys(2, np.arange(SHINGLE_WORDS)) | np.uint64(1)
_MIX_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


def compute_signatures(word_hashes: Ragged, seeds: Array) -> Array:
    """Return the (rows, `SIGNATURE_LENGTH`) signatures of the rows of `word_hashes`.

    Each row's uint64 in `seeds` enters the hash of each of its shingles, so rows with different seeds have nothing in
    common. A row with fewer than `SHINGLE_WORDS` words is a single shingle.
    """
    signatures = np.empty((len(word_hashes), SIGNATURE_LENGTH), np.uint16)
    low, high = np.empty((2, _SHINGLES_PER_BLOCK), np.uint32)
    minima, words = np.empty(SIGNATURE_LENGTH, np.uint32), word_hashes.values
    _compute_signatures(words, word_hashes.offsets, seeds, _MULTIPLIERS, low, high, minima, signatures.reshape(-1))
    return signatures


def count_matches(signatures: Array, rows: Array, other_signatures: Array, other_rows: Array) -> Array:
    """Return the number of equal values in each pair of `signatures[rows]` and `other_signatures[other_rows]`."""
    counts = np.empty(len(rows), np.uint8)
    _count_matches(signatures.reshape(-1), rows, other_signatures.reshape(-1), other_rows, counts)
    return counts


def compute_min_match_count(threshold: float) -> int:
    return math.ceil(threshold * SIGNATURE_LENGTH)


@functools.cache
def compute_band_width(threshold: float) -> int:
    """Return the largest number of values in a band at which rows with similarity `threshold` still share a band."""
    return max(
        width
        for width in range(1, SIGNATURE_LENGTH + 1)
        if 1 - (1 - threshold**width) ** (SIGNATURE_LENGTH // width) >= _MIN_CANDIDATE_PROBABILITY
    )


def choose_bands(width: int, seed: int) -> Array:
    """Return (bands, `width`) distinct indices into a signature. Each `seed` combines the indices differently."""
    indices = np.argsort(mix_keys(3, seed, np.arange(SIGNATURE_LENGTH)))
    return indices[: SIGNATURE_LENGTH // width * width].reshape(-1, width)


def hash_bands(signatures: Array, bands: Array) -> Array:
    """Return (rows, bands) uint64 keys. Two keys are equal if they hash the same values at the same indices."""
    keys = np.empty((len(signatures), len(bands)), np.uint64)
    multipliers = mix_keys(4, np.arange(bands.size)) | np.uint64(1)
    _hash_bands(signatures.reshape(-1), bands.reshape(-1), bands.shape[1], multipliers, keys.reshape(-1))
    return keys


@subroutine
def _hash_shingle(words: Array, start: int, word_count: int, seed: np.uint64) -> np.uint64:
    for index in range(word_count):
        seed += words[np.uint64(start + index)] * _WORD_MULTIPLIERS[index]
    return (seed ^ seed >> np.uint64(32)) * _MIX_MULTIPLIER


@subroutine
def _permute_shingle(low: np.uint32, high: np.uint32, multiplier: np.uint32) -> np.uint32:
    """Both halves of a shingle's hash count: with 32 bits, a million short rows would have a hundred equal pairs."""
    return np.uint32(np.uint32(high * multiplier) + low)


@kernel
def _compute_signatures(
    words: Input[np.uint64],
    offsets: Input[np.int64],
    seeds: Input[np.uint64],
    multipliers: Input[np.uint32],
    low: Output[np.uint32],
    high: Output[np.uint32],
    minima: Output[np.uint32],
    signatures: Output[np.uint16],
) -> None:
    for row in range(len(seeds)):
        start, stop, seed = offsets[row], offsets[row + 1], seeds[row]
        word_count = min(stop - start, SHINGLE_WORDS)
        last_start = stop - word_count
        for index in range(SIGNATURE_LENGTH):
            minima[index] = 0xFFFFFFFF
        for block_start in range(start, last_start + 1, _SHINGLES_PER_BLOCK):
            # Four shingles share each load and store of `minima`. Repeating the last one changes no minimum.
            count = min(last_start - block_start + 4 & ~3, _SHINGLES_PER_BLOCK)
            for index in range(count):
                shingle_start = min(block_start + index, last_start)
                if word_count == SHINGLE_WORDS:  # A constant count lets the compiler unroll the loop.
                    shingle = _hash_shingle(words, shingle_start, SHINGLE_WORDS, seed)
                else:
                    shingle = _hash_shingle(words, shingle_start, word_count, seed)
                low[index], high[index] = shingle, shingle >> np.uint64(32)
            for first in range(0, count, 4):
                low0, low1, low2, low3 = low[first], low[first + 1], low[first + 2], low[first + 3]
                high0, high1, high2, high3 = high[first], high[first + 1], high[first + 2], high[first + 3]
                for index in range(len(multipliers)):
                    multiplier = multipliers[index]
                    minima[index] = min(
                        min(_permute_shingle(low0, high0, multiplier), _permute_shingle(low1, high1, multiplier)),
                        min(_permute_shingle(low2, high2, multiplier), _permute_shingle(low3, high3, multiplier)),
                        minima[index],
                    )
        # The high bits of a long row's minimum are 0, and the low bits depend on only the low bits of the halves.
        for index in range(SIGNATURE_LENGTH):
            signatures[np.uint64(row * SIGNATURE_LENGTH + index)] = minima[index] ^ minima[index] >> 16


@kernel
def _hash_bands(
    signatures: Input[np.uint16],
    indices: Input[np.int64],
    width: int,
    multipliers: Input[np.uint64],
    keys: Output[np.uint64],
) -> None:
    band_count = len(indices) // width
    for row in range(len(signatures) // SIGNATURE_LENGTH):
        for band in range(band_count):
            key = multipliers[band * width] >> np.uint64(1)
            for slot in range(np.uint64(band * width), np.uint64((band + 1) * width)):
                key += np.uint64(signatures[np.uint64(row * SIGNATURE_LENGTH + indices[slot])]) * multipliers[slot]
            keys[row * band_count + band] = key


@kernel
def _count_matches(
    signatures: Input[np.uint16],
    rows: Input[np.int64],
    other_signatures: Input[np.uint16],
    other_rows: Input[np.int64],
    counts: Output[np.uint8],
) -> None:
    for pair in range(len(counts)):
        start, other_start = np.uint64(rows[pair] * SIGNATURE_LENGTH), np.uint64(other_rows[pair] * SIGNATURE_LENGTH)
        count = np.uint16(0)
        for index in range(np.uint64(SIGNATURE_LENGTH)):
            count = np.uint16(count + (signatures[start + index] == other_signatures[other_start + index]))
        counts[pair] = count
