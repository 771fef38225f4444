"""Computes the MinHash signatures that `dedup: near` caches with the tokens."""

import numpy as np
import pyarrow as pa

from ...dataset.ragged import Array, Ragged
from ..curation.minhash import compute_signatures
from ..hashing import hash_64, mix_keys


def sign_rows(word_hashes: Ragged, keys: list[pa.Array | None], content_hashes: Array) -> Ragged:
    """Return the signature of each row. Rows match only if they are equal in all `keys`, such as their labels."""
    seeds = mix_keys(np.zeros(len(word_hashes), np.uint64), *(hash_64(key) for key in keys if key is not None))
    seeds = np.where(word_hashes.lengths > 0, seeds, content_hashes)  # Otherwise all rows without a word would match.
    return Ragged.from_matrix(compute_signatures(word_hashes, seeds))
