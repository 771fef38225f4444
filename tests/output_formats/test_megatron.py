"""Megatron shards in megatron-core, which is installed on first use and runs in a subprocess."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.builds import CHECKOUT

from tokenbeam.dataset.codec.base import RecordBatch
from tokenbeam.dataset.codec.shard_files import write_shard_files
from tokenbeam.dataset.codec.shard_formats import get_shard_format
from tokenbeam.dataset.ragged import Ragged

pytestmark = pytest.mark.slow

CASES = [(65_499, np.uint16, "uint16"), (65_500, np.uint16, "int32"), (200_000, np.uint32, "int32")]
"""The vocabulary size, the dtype of the tokenizer's ids, and Megatron's dtype."""


def make_documents(vocab_size):
    return [[vocab_size - 1], list(range(300)), [7, vocab_size - 1, 0], [1, 2]]


def write_documents(directory, vocab_size, dtype):
    """Write a shard in two batches, and return its path without the extension."""
    documents = make_documents(vocab_size)
    shard = write_shard_files(
        str(directory),
        get_shard_format(SimpleNamespace(format="megatron", compression="none")),
        [RecordBatch({"input_ids": Ragged.from_lists(part, dtype)}, {}) for part in (documents[:1], documents[1:])],
        split="train",
        shard_index=0,
        shard_count=1,
        tokenizer=SimpleNamespace(vocab_size=vocab_size, pad_id=0),
        default_features={},
    )
    return f"{directory}/{shard.path.removesuffix('.bin')}"


def test_indexed_dataset_reads_the_documents_and_its_builder_writes_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenbeam.dataset.codec.megatron._INDEX_BATCH_SIZE", 3)
    prefixes = [write_documents(tmp_path / str(vocab_size), vocab_size, dtype) for vocab_size, dtype, _ in CASES]
    script = "from benchmarks.environments import ensure_environment; print(ensure_environment('megatron'))"
    python = subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT, text=True).strip()
    [packages] = Path(python).parents[1].glob("lib/*/site-packages")
    command = [sys.executable, "-P", Path(__file__).with_name("read_megatron.py"), tmp_path, *prefixes]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(packages)})
    assert process.returncode == 0, process.stderr[-3000:]
    for index, (vocab_size, _, dtype) in enumerate(CASES):
        actual = json.loads((tmp_path / f"{index}.json").read_text())
        assert actual == {"dtype": dtype, "documents": make_documents(vocab_size)}
        for suffix in ".bin", ".idx":
            assert Path(prefixes[index] + suffix).read_bytes() == (tmp_path / f"{index}{suffix}").read_bytes()
