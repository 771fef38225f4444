"""Near-deduplication with rensa's MinHash, in one process per core. It writes the indices of the dropped documents.

No Python object is made for a word or a shingle: that would take three times as long. rensa's own index accepts a
matrix of signatures only if it does not verify the candidates, so the parent finds and verifies them with NumPy.
"""

import multiprocessing
import os

os.environ.update(POLARS_MAX_THREADS="1", RAYON_NUM_THREADS="1")

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from rensa import RMinHash

from benchmarks.peers import CPU_COUNT, PeerJob

SIGNATURE_LENGTH, BAND_COUNT, SHINGLE_WORDS, THRESHOLD = 128, 16, 5, 0.8
_NORMALIZED_BYTES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256)).lower()
"""Only ASCII is normalized, which is less than tokenbeam does."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def run_peer(job: PeerJob) -> None:
    with multiprocessing.get_context("fork").Pool(CPU_COUNT) as pool:
        signatures = np.concatenate(pool.map(compute_signatures, job.files, chunksize=1))
    np.savetxt(job.output_directory / "dropped.txt", find_duplicates(signatures), "%d")


def read_texts(path: str) -> pa.LargeBinaryArray:
    return pl.read_ndjson(path, schema={"text": pl.String})["text"].to_arrow().cast(pa.large_binary())


def compute_signatures(path: str) -> np.ndarray:
    _, offsets, data = (texts := read_texts(path)).buffers()
    normalized = pa.py_buffer(data.to_pybytes().translate(_NORMALIZED_BYTES))
    words = pc.ascii_split_whitespace(pa.Array.from_buffers(pa.large_string(), len(texts), [None, offsets, normalized]))
    hashes, word_offsets = pl.from_arrow(words.values).hash().to_numpy(), words.offsets.to_numpy()
    shingles, is_within_document = hashes.copy(), np.ones(len(hashes), bool)
    for shift in range(1, SHINGLE_WORDS):
        shingles[:-shift] *= _MULTIPLIER
        shingles[:-shift] += hashes[shift:]
        is_within_document[np.maximum(word_offsets[1:] - shift, word_offsets[:-1])] = False
    shingle_counts = np.maximum(np.diff(word_offsets) - (SHINGLE_WORDS - 1), 0)
    shingle_offsets = np.append(0, np.cumsum(shingle_counts)).astype(np.uint64)
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(
        shingles[is_within_document], shingle_offsets, SIGNATURE_LENGTH, 0
    )
    return np.array(matrix.to_rows(), np.uint32)


def find_duplicates(signatures: np.ndarray) -> list[int]:
    """Returns the rows that are similar to an earlier kept row with which they share a band."""
    multipliers = np.random.default_rng(0).integers(1 << 63, size=SIGNATURE_LENGTH, dtype=np.uint64)
    bands = signatures.reshape(len(signatures), BAND_COUNT, -1)
    keys = np.einsum("rbv,bv->rb", bands, multipliers.reshape(BAND_COUNT, -1))
    is_shared = pl.DataFrame(keys, orient="row").select(pl.any_horizontal(pl.all().is_duplicated())).to_series()
    kept_by_key: dict[int, list[int]] = {}
    dropped = []
    for row in is_shared.arg_true():
        row_keys = keys[row].tolist()
        candidates = {other for key in row_keys for other in kept_by_key.get(key, ())}
        if any(
            np.count_nonzero(signatures[row] == signatures[other]) >= THRESHOLD * SIGNATURE_LENGTH
            for other in candidates
        ):
            dropped.append(row)
            continue
        for key in row_keys:
            kept_by_key.setdefault(key, []).append(row)
    return dropped
