"""Runs a tokenizer or a task as a build does, without files or a Beam runner."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from support.builds import create_small_vocabulary, load_reference_tokenizer
from tokenbeam.dataset.ragged import Padded, Ragged, compute_offsets
from tokenbeam.transforms.config.sections import TokenizerOptions
from tokenbeam.transforms.hashing import mix_keys
from tokenbeam.transforms.readers.base import ParsedRows, SourceFile
from tokenbeam.transforms.readers.batch import Batch
from tokenbeam.transforms.tasks import parse_task
from tokenbeam.transforms.tokenizer import loading
from tokenbeam.transforms.tokenizer.tokenizer import Tokenizer

BERT, CASED, MULTILINGUAL = (f"google-bert/bert-base-{kind}" for kind in ("uncased", "cased", "multilingual-cased"))
ROBERTA, XLM_R = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
GPT2, SMOLLM2, T5 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"


def convert_tokenizer(tokenizer, **options):
    """Return the tokenbeam `Tokenizer` for the transformers `tokenizer`."""
    with tempfile.TemporaryDirectory() as directory:
        return Tokenizer(loading.save_tokenizer(tokenizer, TokenizerOptions(name="given", **options), Path(directory)))


@functools.cache
def load_tokenbeam_tokenizer(name, **options):
    return convert_tokenizer(load_reference_tokenizer(name), **options)


@functools.cache
def load_small_tokenizer():
    return convert_tokenizer(loading.load_tokenizer(TokenizerOptions(name=create_small_vocabulary())))


def encode_texts(tokenizer, texts, **options):
    return tokenizer.encode(pa.array(texts, pa.large_string()), **options).to_lists()


class TaskResult(NamedTuple):
    records: list
    dropped_rows: dict
    """Each row's outcome and reason, by its index."""
    labels: list


def run_task(tokenizer, rows, *, split=None, seed=0, **task):
    """Run `task` on the dicts `rows`, and return its records in input order as dicts of Python values."""
    task = parse_task(task)
    batch = Batch(
        ParsedRows(rows, np.arange(len(rows))), SourceFile("rows.jsonl", "rows.jsonl", split, 1, "", "jsonl", None)
    )
    columns = task.tokenize(batch, tokenizer).add(example_id=np.arange(len(rows)))
    columns = columns.where(~np.isin(columns["example_id"], list(batch.dropped_rows)))
    labels = []
    if "label" in columns:
        names = columns["label"]
        flat = (names.flatten() if pa.types.is_nested(names.type) else names).to_pylist()
        labels = sorted(set(flat) - {None})
        ids = np.array([-1 if name is None else labels.index(name) for name in flat], np.int32)
        is_list = pa.types.is_nested(names.type)
        columns = columns.add(label=Ragged.from_lengths(ids, names.value_lengths().to_numpy()) if is_list else ids)
    if not len(columns):
        return TaskResult([], batch.dropped_rows, labels)
    columns = columns.add(
        key=mix_keys(seed, columns["example_id"]), offset=compute_offsets(task.weights(columns, tokenizer))[:-1]
    )
    examples = task.expand(columns, tokenizer)
    examples = examples.add(key=mix_keys(examples["key"], examples.get("part", 0)))
    records = []
    for batch_examples in task.arrange(examples, np.arange(len(examples))):
        features = {name: _to_lists(column) for name, column in task.records(batch_examples, tokenizer).items()}
        records += [dict(zip(features, values, strict=True)) for values in zip(*features.values(), strict=True)]
    return TaskResult(records, batch.dropped_rows, labels)


def strip_padding(record, feature="input_ids", mask="input_mask"):
    """Return `feature` of `record` without the padding that `mask` indicates."""
    return record[feature][: sum(record[mask])]


def _to_lists(column):
    if isinstance(column, Padded):
        return column.rows.to_dense(column.width, column.fill).tolist()
    return column.to_lists() if isinstance(column, Ragged) else column.tolist()
