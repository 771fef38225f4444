"""Datasets built from the sample configs, read by the loaders, by other libraries and by Hugging Face models."""

import functools
import sys
from pathlib import Path

import grain
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tensorflow_transform as tft
import torch
import transformers
from support import synthetic_datasets

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.manifest import Split
from tokenbeam.dataset.reporting.findings import list_token_findings
from tokenbeam.dataset.reporting.html import splits_long_rows
from tokenbeam.dataset.verify import verify_version
from tokenbeam.pipeline.builder import run_build
from tokenbeam.pipeline.progress import Progress

# PyTorch's models import triton, its GPU compiler, whose LLVM crashes a process that already has TensorFlow's.
sys.modules.setdefault("triton", None)

CONFIGS = Path(__file__).parents[2] / "configs"
MODELS = {
    "classification": "BertForSequenceClassification",
    "regression": "BertForSequenceClassification",
    "token_classification": "BertForTokenClassification",
    "question_answering": "BertForQuestionAnswering",
    "masked_lm": "BertForPreTraining",
    "causal_lm": "GPT2LMHeadModel",
    "chat": "LlamaForCausalLM",
    "seq2seq": "T5ForConditionalGeneration",
}


def parametrize_tasks(*tasks):
    cases = [pytest.param(task, marks=[] if task == "classification" else pytest.mark.slow) for task in tasks]
    return pytest.mark.parametrize("task", cases)


@pytest.fixture(scope="module")
def build_sample(tmp_path_factory):
    @functools.cache
    def build_sample(task):
        overrides = [f"output.path={tmp_path_factory.mktemp(task)}"]
        return Dataset.open(run_build(CONFIGS / f"{task}.yaml", overrides, progress=Progress(quiet=True)).path)

    return build_sample


def convert_to_rows(columns):
    """Return one dict for each row of the equal-length `columns`, with bytes decoded to text."""
    lists = [np.asarray(values).tolist() for values in columns.values()]
    decoded = [[value.decode() if isinstance(value, bytes) else value for value in values] for values in lists]
    return [dict(zip(columns, row, strict=True)) for row in zip(*decoded, strict=True)]


def create_small_model(data):
    model = getattr(transformers, MODELS[data.manifest.task])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    sizes["vocab_size"] = data.manifest.tokenizer.vocab_size
    sizes["num_labels"] = 1 if data.manifest.task == "regression" else len(data.labels) or 2
    # Large weights, so that a token that is counted or seen by mistake changes the loss.
    return model(model.config_class(initializer_range=1.0, decoder_start_token_id=0, **sizes)).eval()


@parametrize_tasks(*MODELS, "encode")
def test_tf_transform_tfds_and_grain_read_the_same_records(build_sample, task):
    data = build_sample(task)
    assert verify_version(data) == []
    spec, builder = tft.TFTransformOutput(data.path).transformed_feature_spec(), tfds.builder_from_directory(data.path)
    for name, split in data.manifest.splits.items():
        expected, paths = (
            convert_to_rows(data.head(name, split.records)),
            [f"{data.path}/{shard.path}" for shard in split.shards],
        )
        assert len(expected) == split.records == builder.info.splits[name].num_examples > 0
        assert convert_to_rows(tf.io.parse_example(list(tf.data.TFRecordDataset(paths)), spec)) == expected
        from_grain = [record for path in paths for record in grain.experimental.TFRecordIterDataset(path)]
        assert convert_to_rows(tf.io.parse_example(from_grain, spec)) == expected
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        assert (
            convert_to_rows(next(iter(builder.as_dataset(split=name, read_config=in_order).batch(split.records))))
            == expected
        )
    if data.labels:
        assert builder.info.features["label_ids"].names == data.labels
        assert tft.TFTransformOutput(data.path).vocabulary_by_name("label_ids") == [
            label.encode() for label in data.labels
        ]


@parametrize_tasks(*MODELS, "encode")
@pytest.mark.parametrize("names", [None, "huggingface", "model_garden"])
def test_loaders_yield_equal_batches(build_sample, task, names):
    data = build_sample(task)
    arrays, tensors, graph = (
        [synthetic_datasets.convert_to_lists(batch) for batch in load("train", 7, shuffle=False, names=names)]
        for load in (data.numpy, data.torch, data.tf_data)
    )
    assert arrays == tensors == graph
    assert sum(sum(batch["is_real_example"]) for batch in arrays) == data.split("train").records


@pytest.mark.slow
@parametrize_tasks(*MODELS)
def test_huggingface_loss_excludes_padding_rows(build_sample, task):
    data = build_sample(task)
    model, count = create_small_model(data), data.split("train").records
    [exact], [padded] = (data.torch("train", size, shuffle=False, names="huggingface") for size in (count, count + 3))
    with torch.no_grad():
        loss = model(**exact).loss.item()
        assert 0 < loss < np.inf
        assert model(**padded).loss.item() == pytest.approx(loss, rel=1e-4)


@parametrize_tasks(*MODELS)
def test_batch_of_only_padding_rows_has_zero_loss_and_gradients(build_sample, task):
    data = build_sample(task)
    model, world_size = create_small_model(data), data.split("train").records + 1
    [batch] = data.torch("train", 2, names="huggingface", rank=world_size - 1, world_size=world_size)
    loss = model(**{name: values.to("cpu") for name, values in batch.items()}).loss
    loss.backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    assert loss.item() == 0 and gradients and not any(gradient.any() for gradient in gradients)


@pytest.mark.slow
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize(
    ("task", "model_name"), [("causal_lm", "openai-community/gpt2"), ("chat", "HuggingFaceTB/SmolLM2-135M-Instruct")]
)
def test_pretrained_packed_loss_equals_loss_of_separate_documents(build_sample, task, model_name, attention):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        model_name, attn_implementation=attention, dtype=torch.float32
    )
    batch = next(
        batch for batch in build_sample(task).torch("train", 1, names="huggingface") if batch["segment_ids"].max() > 1
    )
    total_loss = 0
    with torch.no_grad():
        for document_id in range(1, batch["segment_ids"].max() + 1):
            input_ids, labels = (batch[name][batch["segment_ids"] == document_id] for name in ("input_ids", "labels"))
            logits = model(input_ids[None]).logits[0]
            total_loss += torch.nn.functional.cross_entropy(logits[:-1], labels[1:], reduction="sum").item()
        expected = total_loss / (batch["labels"] != -100).sum().item()
        assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-4)


@parametrize_tasks(*MODELS, "encode")
def test_report_describes_long_row_handling_of_each_task(build_sample, task):
    manifest = build_sample(task).manifest
    splitting_tasks = {"causal_lm", "masked_lm", "question_answering", "token_classification"}
    assert splits_long_rows(manifest) == (task in splitting_tasks)
    expected_settings = {
        "question_answering": "task.max_question_length",
        "seq2seq": "task.max_length or task.max_target_length",
    }.get(task, "task.max_length")
    [finding] = list_token_findings([Split(records=1, shards=[], rows=1, truncated=1)], manifest.config["task"])
    assert finding.remedy.startswith(f"Raise {expected_settings} to keep")
