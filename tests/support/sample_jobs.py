"""Small builds that every runner and store must turn into the same bytes, and the command line to run them."""

import csv
import functools
import gzip
import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tokenbeam.dataset import Dataset, storage
from tokenbeam.pipeline import build

CHECKOUT = Path(__file__).parents[2]
TOKENBEAM = Path(sys.executable).with_name("tokenbeam")
WORDS = ["the", "a", "film", "plot", "was", "not", "very", "good", "bad", "unfunnily", "42", "naïve", "東京", ",", "."]
USER_CODE = "def shout(row):\n    return row | {'text': row['text'] + ' !'}\n"

CONFIGS = {
    "classification": {
        "input": {"files": "reviews", "map": "hooks:shout"},
        "tokenizer": "google-bert/bert-base-uncased",
        "task": {"type": "classification", "max_length": 32},
        "dedup": "exact",
        "output": {"path": "out", "shards": 24},
    },
    "packed": {
        "input": {"files": "documents"},
        "tokenizer": "openai-community/gpt2",
        "task": {"type": "causal_lm", "max_length": 64, "packing": "best_fit"},
        "split": {"ratios": {"train": 0.8, "dev": 0.2}},
        "output": {"path": "out", "shards": 6},
    },
    "corpus": {
        "input": {
            "sources": {
                "first": {"files": "documents/0.jsonl", "weight": 0.5},
                "others": {"files": "documents/[1-3].jsonl", "weight": 0.5, "filters": []},
            }
        },
        "filters": ["fineweb_quality"],
        "decontaminate": {"files": "benchmark.jsonl"},
        "dedup": "near",
        "mixture": {"max_epochs": 2},
        "gates": {"max_filtered": None},
        "tokenizer": "openai-community/gpt2",
        "task": {"type": "causal_lm", "max_length": 64},
        "split": {"ratios": {"train": 0.8, "dev": 0.2}},
        "output": {"path": "out", "shards": 6},
    },
}


def write_job(name, directory, format=None, **overrides):
    """Write the input, module and config of job `name` to `directory`, and return the config's path."""
    rng = random.Random(0)
    for part in range(4):
        # A tenth of the rows are duplicates.
        texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 90))) if row % 10 else "good" for row in range(500)]
        if name == "corpus":
            texts[1::5] = [f"{text} ." for text in texts[2::5]]
            storage.write(f"{directory}/benchmark.jsonl", json.dumps({"text": max(texts, key=len)}))
        if name != "classification":
            storage.write(
                f"{directory}/documents/{part}.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts)
            )
        else:
            table = io.StringIO()
            csv.writer(table).writerows([("text", "label"), *((text, len(text) % 3) for text in texts)])
            storage.write(f"{directory}/reviews/{part}.csv.gz", gzip.compress(table.getvalue().encode(), mtime=0))
    storage.write(f"{directory}/hooks.py", USER_CODE)
    if format:
        overrides["output"] = CONFIGS[name]["output"] | {"format": format}
    storage.write(f"{directory}/config.yaml", json.dumps(CONFIGS[name] | overrides))
    return f"{directory}/config.yaml"


def write_second_night(directory, format):
    """Build an incremental version in `directory` locally, then add a file. Return the config's path."""
    output = {"path": "out", "format": format, "hosts": 3, "incremental": True}
    config = write_job("packed", directory, output=output)
    content = storage.read(path := f"{directory}/documents/0.jsonl")
    storage.delete([path])
    build(config)
    storage.write(path, content)
    return config


def read_job_output(path):
    """Return the shard digests, counts and labels of the dataset at `path`, which must not depend on the runner."""
    dataset = Dataset.open(path)
    shards = [shard.path for split in dataset.manifest.splits.values() for shard in split.shards]
    digests = {shard: hashlib.sha256(storage.read(f"{dataset.path}/{shard}")).hexdigest() for shard in shards}
    assert digests
    assert dataset.manifest.rows.kept > 0
    splits = {name: split.model_dump(exclude={"segments"}) for name, split in dataset.manifest.splits.items()}
    return digests, splits, dataset.manifest.rows, dataset.manifest.sources, dataset.labels


@functools.cache
def build_expected_output(name, format=None):
    """Build job `name` on one local thread, and return its `read_job_output`."""
    with tempfile.TemporaryDirectory() as directory:
        dataset = build(
            write_job(name, directory, format),
            beam_args=["--direct_running_mode=multi_threading", "--direct_num_workers=1"],
        )
        assert dataset.manifest.rows.read == 2000
        assert name != "corpus" or len({rule.partition("_")[0] for rule in dataset.manifest.removed_by_rule}) == 5
        return read_job_output(dataset.path)


def start_job(*command):
    env = os.environ | {"TOKENBEAM_VENV": sys.prefix}
    return subprocess.Popen(list(map(str, command)), env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_job(process, status=0):
    """Wait for `process`, assert that it exits with `status`, and return its `stdout` and `stderr`."""
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def run_job(*command, status=0):
    return wait_for_job(start_job(*command), status)
