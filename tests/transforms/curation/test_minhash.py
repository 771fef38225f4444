from random import Random

import numpy as np
import pyarrow as pa
import pytest
from support.near_deduplication import compute_jaccard, list_shingles, sign_rows

from tokenbeam.dataset.ragged import Ragged
from tokenbeam.transforms.curation import minhash
from tokenbeam.transforms.curation.minhash import SIGNATURE_LENGTH
from tokenbeam.transforms.curation.words import split_words
from tokenbeam.transforms.hashing import compute_digest


def compute_reference_signature(words, seed):
    hashes = []
    for shingle in list_shingles(words):
        total = (seed + sum(map(int.__mul__, shingle, minhash._WORD_MULTIPLIERS.tolist()))) % 2**64
        hashes.append(divmod((total ^ total >> 32) * int(minhash._MIX_MULTIPLIER) % 2**64, 2**32))
    minima = (min((high * factor + low) % 2**32 for high, low in hashes) for factor in minhash._MULTIPLIERS.tolist())
    return [(minimum ^ minimum >> 16) % 2**16 for minimum in minima]


def test_signatures_equal_plain_loop():
    random = Random(0)
    rows = [[random.getrandbits(64) for _ in range(length)] for length in [*range(14), 259, 260, 261, 262, 520, 0]]
    seeds = [random.getrandbits(64) for _ in rows]
    signatures = minhash.compute_signatures(Ragged.from_lists(rows, np.uint64), np.array(seeds, np.uint64))
    assert signatures.tolist() == list(map(compute_reference_signature, rows, seeds))


@pytest.mark.parametrize(("length", "shared_length"), [(6, 5), (14, 12), (204, 124), (204, 184)])
def test_estimate_has_binomial_mean_and_deviation(length, shared_length):
    rows = np.arange(2000 * length).reshape(2000, length).tolist()
    prefixes, indices = [row[:shared_length] for row in rows], np.arange(len(rows))
    estimates = minhash.count_matches(sign_rows(rows), indices, sign_rows(prefixes), indices) / SIGNATURE_LENGTH
    similarity = compute_jaccard(rows[0], prefixes[0])
    assert estimates.mean() == pytest.approx(similarity, abs=0.004)
    assert estimates.std() == pytest.approx((similarity * (1 - similarity) / SIGNATURE_LENGTH) ** 0.5, rel=0.07)


def test_distinct_short_rows_share_no_band():
    """With 32 bits for a shingle, about ten of these pairs would have equal signatures."""
    signatures = sign_rows([[word] for word in range(300_000)])
    keys = minhash.hash_bands(signatures, minhash.choose_bands(8, 0)[:1])
    assert len(np.unique(keys)) == len(signatures)


def test_match_counts_equal_numpy():
    generator = np.random.default_rng(0)
    first, second = generator.integers(0, 2, (2, 20, SIGNATURE_LENGTH), np.uint16)
    second[0] = first[0]
    rows, other_rows = np.divmod(np.arange(400), 20)
    expected = (first[rows] == second[other_rows]).sum(axis=1)
    assert minhash.count_matches(first, rows, second, other_rows).tolist() == expected.tolist()


def test_band_keys_are_equal_only_for_same_band_and_values():
    signatures, bands = (
        np.random.default_rng(0).integers(0, 2, (50, SIGNATURE_LENGTH), np.uint16),
        minhash.choose_bands(3, 1),
    )
    values = [(index, *signature[band].tolist()) for signature in signatures for index, band in enumerate(bands)]
    keys = minhash.hash_bands(signatures, bands).ravel().tolist()
    assert len(set(keys)) == len(set(values)) == len(set(zip(keys, values, strict=True)))


def test_bands_follow_from_threshold():
    assert [minhash.compute_band_width(threshold) for threshold in (0.5, 0.7, 0.8, 0.9, 1)] == [3, 6, 8, 14, 128]
    first, second = ({frozenset(band) for band in minhash.choose_bands(8, seed).tolist()} for seed in (0, 1))
    assert set().union(*first) == set(range(SIGNATURE_LENGTH))
    assert not first & second


def test_signatures_match_their_cache_version():
    words = split_words(pa.array(["One two, three four five SIX seven 分词器", "é"], pa.large_string()))
    signatures = minhash.compute_signatures(words.hashes, np.arange(2, dtype=np.uint64))
    assert compute_digest(signatures.tolist())[:12] == "b2a90c40c20a", "Increment CACHE_VERSION, and update this value."
