"""Checks the output of the peers that are scripts, which a mistake could make faster."""

import json
import os
import subprocess
from random import Random

import numpy as np
import pytest
from support.builds import CHECKOUT, load_reference_tokenizer, write_jsonl

from benchmarks import peers
from benchmarks.bench import BERT, GPT2

pytestmark = pytest.mark.slow

WORDS = ["the", "Tokenizers", "aren't", "naïve", "12,345", "分词器", "🙂", "x=f(y);", "unbelievably", " "]


def run_peer(peer, workload, tokenizer, directory, files):
    command = peers.prepare_command(peer, workload, tokenizer, directory / "out", files)
    process = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""})
    assert process.returncode == 0, process.stderr[-3000:]
    return directory / "out"


def read_records(path):
    import tensorflow as tf

    examples = (tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(path)))
    return [
        {name: list(feature.int64_list.value) for name, feature in example.features.feature.items()}
        for example in examples
    ]


@pytest.fixture
def document_files(tmp_path):
    rng, paths = Random(0), [tmp_path / f"{index}.jsonl" for index in range(3)]
    for path in paths:
        texts = (" ".join(rng.choices([*WORDS, "\n", "\n\n\t"], k=rng.randint(1, 900))) for _ in range(20))
        write_jsonl(path, [{"text": text} for text in texts])
    return paths


def encode_reference_documents(path):
    tokenizer = load_reference_tokenizer(GPT2)
    texts = [json.loads(line)["text"] for line in path.read_bytes().splitlines()]
    return [[*ids, tokenizer.eos_token_id] for ids in tokenizer(texts, verbose=False)["input_ids"]]


def test_specialist_documents_equal_transformers(tmp_path, document_files):
    output_directory = run_peer("specialist", "docs", GPT2, tmp_path, document_files)
    for path, output_path in zip(document_files, sorted(output_directory.iterdir()), strict=True):
        ids = [token_id for document in encode_reference_documents(path) for token_id in document]
        expected = [{"input_ids": ids[start : start + 2048]} for start in range(0, len(ids) - 2047, 2048)]
        assert len(expected) > 1
        assert read_records(output_path) == expected


def test_raw_tokens_equal_transformers(tmp_path, document_files):
    output_directory = run_peer("raw_tokens", "docs", GPT2, tmp_path, document_files)
    for path, output_path in zip(document_files, sorted(output_directory.glob("*.bin")), strict=True):
        ids, lengths = np.fromfile(output_path, np.uint16), np.fromfile(output_path.with_suffix(".lengths"), np.int64)
        actual = [document.tolist() for document in np.split(ids, lengths.cumsum()[:-1])]
        assert actual == encode_reference_documents(path)


def test_specialist_pairs_equal_transformers(tmp_path):
    rng = Random(0)
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 60))) + "." for _ in range(400)]
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    boundary_lengths = [1, 61, 62, 63, 64, 100, 124]
    pairs += [("a " * first, "b " * second) for first in boundary_lengths for second in boundary_lengths]
    path = tmp_path / "pairs.tsv"
    path.write_text("a\tb\tlabel\n" + "".join(f"{a}\t{b}\t{index % 3}\n" for index, (a, b) in enumerate(pairs)))
    encoded = load_reference_tokenizer(BERT)(pairs, truncation=True, padding="max_length", max_length=128)
    expected = [
        {
            "input_ids": encoded["input_ids"][index],
            "input_mask": encoded["attention_mask"][index],
            "segment_ids": encoded["token_type_ids"][index],
            "label_ids": [index % 3],
        }
        for index in range(len(pairs))
    ]
    (output_path,) = run_peer("specialist", "pairs", BERT, tmp_path, [path]).iterdir()
    assert read_records(output_path) == expected


def test_rensa_script_drops_planted_copies(tmp_path):
    rng = Random(0)
    texts = [" ".join(f"w{rng.randrange(1000)}" for _ in range(200)) for _ in range(40)]
    copies = [f"{text.upper()}, more" for text in texts[:10]] + [text[: len(text) // 2] for text in texts[10:20]]
    files = [
        write_jsonl(tmp_path / name, [{"text": text} for text in rows]) for name, rows in (("a", texts), ("b", copies))
    ]
    output_directory = run_peer("rensa_minhash", "docs", GPT2, tmp_path, files)
    assert np.loadtxt(output_directory / "dropped.txt").tolist() == list(range(40, 50))
