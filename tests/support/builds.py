"""Helpers for tests of whole builds."""

import functools
import gzip
import json
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from tokenbeam.pipeline import build
from tokenbeam.pipeline.config.tree import set_key

CHECKOUT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "tokenbeam.pipeline.cli"]
WORDS = ["good", "bad", "app", "slow", "fast", "the", "a", "is", "very", "not", "crash", "love", "hate", "fine"]


@functools.cache
def _get_temporary_directory():
    return tempfile.TemporaryDirectory(prefix="tokenbeam-tests-")


@functools.cache
def create_small_vocabulary():
    """Return the path of a BERT vocabulary of letters and a few words, which loads quickly."""
    characters = string.ascii_lowercase + string.digits
    pieces = [
        *characters,
        *string.punctuation,
        *(f"##{character}" for character in characters),
        *sorted(set(WORDS) - {"a"}),
    ]
    path = Path(_get_temporary_directory().name, "vocab.txt")
    path.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]) + "\n")
    return str(path)


@functools.cache
def load_reference_tokenizer(name):
    """Return the transformers tokenizer that ids are compared with. It can also be a config's `tokenizer`."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, split_special_tokens=True)


def make_config(directory, files, overrides=None):
    """Return a classification config that writes to `directory/out`, with `overrides` such as `{"seed": 1}`."""
    config = {
        "input": {"files": files},
        "tokenizer": create_small_vocabulary(),
        "task": {"type": "classification", "max_length": 32},
        "output": {"path": str(directory / "out")},
    }
    for key, value in (overrides or {}).items():
        config = set_key(config, key, value)
    return config


def build_files(directory, files, overrides=None, beam_args=()):
    """Build in this process."""
    __import__("transformers.models.auto.tokenization_auto")  # The tokenizer then loads without a subprocess.
    return build(make_config(directory, files, overrides), beam_args)


def build_rows(directory, rows, overrides=None, beam_args=()):
    return build_files(directory, write_jsonl(directory / "rows.jsonl", rows), overrides, beam_args)


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_config(directory, files, overrides=None):
    path = directory / "config.yaml"
    path.write_text(json.dumps(make_config(directory, files, overrides), default=str))
    return path


def run_cli(*arguments, **options):
    """Run the command line in a subprocess."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def read_split(dataset, split="train"):
    """Return the records of `split` in the stored order, as dicts of Python values that protobuf parsed."""
    from tokenbeam.dataset.codec.tfrecord import read_records

    records = []
    for shard in dataset.split(split).shards:
        with open(f"{dataset.path}/{shard.path}", "rb") as stream:
            records += [
                _parse_record(record, dataset)
                for chunk in read_records(stream, dataset.manifest.compression)
                for record in chunk
            ]
    return records


def read_split_in_input_order(dataset, split="train"):
    return sorted(read_split(dataset, split), key=lambda record: record["example_id"])


def read_shard_bytes(dataset):
    return {shard.path: Path(dataset.path, shard.path).read_bytes() for shard in dataset.manifest.shards}


def read_dropped_rows(dataset):
    return [
        json.loads(line)
        for path in sorted(Path(dataset.path).glob("rejected/*"))
        for line in (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).splitlines()
    ]


def _parse_record(record, dataset):
    from tensorflow.core.example.example_pb2 import Example

    features = Example.FromString(record).features.feature
    values = {name: list(getattr(feature, feature.WhichOneof("kind")).value) for name, feature in features.items()}
    return {name: value[0] if dataset.manifest.features[name].shape == [] else value for name, value in values.items()}


def make_rows(count, seed=0, labels=("neg", "pos")):
    """Return `count` rows with distinct texts."""
    random = Random(seed)
    return [
        {
            "text": f"{' '.join(random.choices(WORDS, k=random.randint(1, 8)))} {seed} {row}",
            "label": random.choice(labels),
        }
        for row in range(count)
    ]


def read_split_assignments(dataset):
    """Return the name of the split for each `example_id`."""
    return {record["example_id"]: name for name in dataset.manifest.splits for record in read_split(dataset, name)}
