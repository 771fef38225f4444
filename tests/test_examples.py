"""Each example, run as a user would run it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tokenbeam.dataset import Dataset

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run_example(example, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TPU_NAME"}
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.check_output(command, env=environment, text=True)


def parse_losses(output):
    return [float(loss) for loss in re.findall(r" loss:? (\S+)", output)]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reviews")
    return directory, run_example("reviews_pytorch.py", ROOT / "configs/samples/reviews/*.csv", directory)


def test_dataframe(tmp_path, tokenizer):
    texts = ["The kettle is on.", "Is there any milk left?", "No."]
    expected = tokenizer(texts, padding="max_length", max_length=10)
    printed = re.findall(r"\[([\d ]+)\]", run_example("dataframe.py", tmp_path))
    assert [list(map(int, row.split())) for row in printed] == expected["input_ids"] + expected["attention_mask"]


def test_tsv_regression(tmp_path, tokenizer):
    texts = {number / 4: f"Parcel {number} came {'very ' * number}late." for number in range(150)}
    lines = [f"7\tpost\t2026\t{label}\t{text}\n" for label, text in texts.items()]
    for shard in range(3):
        (tmp_path / f"part-{shard}.tsv").write_text("".join(lines[shard::3]))
    output = run_example("tsv_regression.py", tmp_path / "*.tsv", tmp_path / "out").splitlines()
    assert {"input_ids (32, 128) int32", "segment_ids (32, 128) int32", "label_ids (32,) float32"} <= set(output)

    data = Dataset.open(tmp_path / "out")
    heads = [data.head(split, len(texts)) for split in ("train", "dev", "test")]
    actual = {
        label: ids.tolist() for head in heads for label, ids in zip(head["label_ids"], head["input_ids"], strict=True)
    }
    options = {"padding": "max_length", "truncation": True, "max_length": 128}
    assert actual == {label: tokenizer(text, **options)["input_ids"] for label, text in texts.items()}


def test_reviews_pytorch(reviews):
    directory, output = reviews
    data = Dataset.open(directory)
    assert data.labels == list("12345") and data.manifest.features["input_ids"].shape == [160]
    first, _, last = parse_losses(output)
    assert last < first
    assert re.search(rf"dev: \d+ of {data.split('dev').records} correct", output)


def test_keras_strategy(reviews):
    first, _, last = parse_losses(run_example("keras_strategy.py", reviews[0]))
    assert last < first
