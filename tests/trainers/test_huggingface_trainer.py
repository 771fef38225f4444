"""`Dataset.trainer_dataset` in Hugging Face's `Trainer`."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from support import synthetic_datasets
from support.builds import build_rows, make_rows
from trainers.run_trainer import create_model, create_trainer

from tokenbeam.dataset import ConfigError

# PyTorch's models import triton, its GPU compiler, whose LLVM crashes a process that already has TensorFlow's.
sys.modules.setdefault("triton", None)

TEXTS = [row["text"] for row in make_rows(14)]
RECORD_COUNT = 9
ONE_STEP = {"max_steps": 1, "per_device_train_batch_size": 16, "save_strategy": "no"}


def build_corpus(directory, **options):
    task = {"type": "causal_lm", "max_length": 16} | options
    return build_rows(directory, [{"text": text} for text in TEXTS], {"task": task, "split": "none"})


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    data = build_corpus(tmp_path_factory.mktemp("packed"))
    assert data.split("train").records == 11 < len(TEXTS)
    return data


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    columns = synthetic_datasets.make_classification_columns(RECORD_COUNT)
    splits = {"train": columns, "test": columns | {"label_ids": np.full(RECORD_COUNT, -1)}}
    return synthetic_datasets.write_dataset(tmp_path_factory.mktemp("reviews"), splits, shards=[4, 5])


def compute_document_loss(model, documents):
    """Return the mean loss of all tokens, with one call of `model` for each of `documents`."""
    losses = [model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() for ids in documents]
    return np.average(losses, weights=[len(ids) - 1 for ids in documents])


def list_documents(data):
    batch = data.encode(TEXTS)
    return [ids[mask > 0].tolist() for ids, mask in zip(batch["input_ids"], batch["input_mask"], strict=True)]


def compute_logits(data, split):
    records = {name: torch.from_numpy(values) for name, values in data.head(split, RECORD_COUNT).items()}
    return create_model(data)(records["input_ids"], records["input_mask"]).logits.detach(), records["label_ids"]


@pytest.mark.parametrize("options", [{}, {"packing": "none", "pad": False}], ids=["packed", "unpadded"])
def test_causal_loss_equals_that_of_separate_documents(packed, tmp_path, options):
    data = build_corpus(tmp_path, **options) if options else packed
    expected = compute_document_loss(create_model(data), list_documents(data))
    # Neither the tokenizer nor `use_cache` may change which tokens attend to each other.
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{data.path}/tokenizer")
    arguments = ONE_STEP | {"use_cache": True, "per_device_eval_batch_size": 16}
    trainer = create_trainer(data, tmp_path, arguments=arguments, processing_class=tokenizer)
    assert trainer.evaluate(data.trainer_dataset("train"))["eval_loss"] == pytest.approx(expected, rel=1e-5)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_packed_records_fail_with_another_collator(packed, tmp_path, has_tokenizer):
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{packed.path}/tokenizer") if has_tokenizer else None
    arguments = {"per_device_train_batch_size": 1}
    trainer = create_trainer(packed, tmp_path, arguments=arguments, data_collator=None, processing_class=tokenizer)
    with pytest.raises((ConfigError, ValueError)) as error:
        trainer.train()
    assert "data_collator=dataset.collate" in f"{error.value} {error.value.__cause__}"


def test_classification_loss_and_predictions(reviews, tmp_path):
    logits, labels = compute_logits(reviews, "train")
    trainer = create_trainer(reviews, tmp_path, arguments=ONE_STEP)
    output = trainer.predict(reviews.trainer_dataset("test"))
    np.testing.assert_allclose(output.predictions, logits, atol=1e-5)
    assert output.label_ids is None and "test_loss" not in output.metrics
    expected = torch.nn.functional.cross_entropy(logits, labels).item()
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_padding_rows_add_no_loss(tmp_path, task):
    columns = synthetic_datasets.make_classification_columns(3)
    columns |= {"label_ids": np.array([1, 2, 3], np.float32)} if task == "regression" else {}
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, task=task)
    dataset, model = data.trainer_dataset("train", 8), create_model(data)

    def compute_loss(*indices):
        return model(**dataset.collate(dataset.__getitems__(indices))).loss.item()

    assert len(dataset) == 8
    assert compute_loss(7, 2, 3, 0) == pytest.approx(compute_loss(2, 0), rel=1e-5) != 0
    assert compute_loss(4, 5) == 0
    with pytest.raises(IndexError):
        dataset[8]


@pytest.mark.slow
def test_two_processes_train_on_each_record_once_and_resume(reviews, packed, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, Path(__file__).with_name("run_trainer.py"), tmp_path, reviews.path, packed.path]
    processes = [subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()

    results_by_rank = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01"]
    for data, results in zip([reviews, packed], zip(*results_by_rank, strict=True), strict=True):
        steps = [first + second for first, second in zip(*(result["steps"] for result in results), strict=True)]
        epochs = [[row for step in epoch for row in step] for epoch in (steps[:3], steps[3:])]
        records = next(iter(data.numpy("train", data.split("train").records, shuffle=False, names="huggingface")))
        assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(records["input_ids"].tolist())
        assert epochs[0] != epochs[1]
        for result in results:
            assert result["resumed_steps"] == result["steps"][4:]
            assert result["weight_difference"] < 1e-7
            assert result["predicted_labels"] == records["labels"].tolist()
            assert np.isfinite(result["losses"]).all()

    # The loss of the first packed step is the mean over the tokens of both processes.
    eos_id = list_documents(packed)[0][-1]
    rows = [np.array(row)[np.array(row) > 0] for row in steps[0]]
    documents = [ids.tolist() for row in rows for ids in np.split(row, np.flatnonzero(row[:-1] == eos_id) + 1)]
    assert results[0]["losses"][0] == pytest.approx(compute_document_loss(create_model(packed), documents), abs=1e-3)
