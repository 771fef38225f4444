"""Tokenizes JSON Lines files with gigatoken, which also reads and parses them."""

import functools
from pathlib import Path

import awkward
import gigatoken
import numpy as np

from benchmarks.peers import PeerJob


@functools.cache
def load_engine(tokenizer_directory: Path) -> gigatoken.Tokenizer:
    return gigatoken.Tokenizer(str(tokenizer_directory / "tokenizer.json"))


def encode_document_file(job: PeerJob, path: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the uint16 ids of `path`, with EOS after each document, and each document's length including EOS."""
    engine = load_engine(job.tokenizer_directory)
    if engine.vocab_size > 1 << 16:
        raise ValueError(f"The {engine.vocab_size} ids of {job.tokenizer_directory} do not fit in uint16")
    (eos_id,) = engine.encode(job.read_tokenizer_setting("eos_token"))
    documents = engine.encode_files(gigatoken.JsonlFileSource([path]), parallel=not job.has_file_per_core)
    token_counts = np.asarray(awkward.num(documents))
    ids = np.asarray(awkward.flatten(documents)).astype(np.uint16)
    return np.insert(ids, token_counts.cumsum(), eos_id), token_counts + 1
