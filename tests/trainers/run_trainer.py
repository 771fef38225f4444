"""Trains small models with Hugging Face's `Trainer`, resumes them and predicts, as one of several processes.

`python FILE OUTPUT_DIRECTORY DATASET…`, with torch.distributed's environment variables. Each rank writes a JSON file.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

from tokenbeam.dataset import Dataset

BATCH_SIZE, EPOCHS = 2, 2


def create_model(data):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    options = sizes | {"vocab_size": data.manifest.tokenizer.vocab_size, "initializer_range": 0.5}
    if data.manifest.task == "causal_lm":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**options))
    options |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": len(data.labels) or 1}
    return transformers.BertForSequenceClassification(transformers.BertConfig(**options))


def create_trainer(data, directory, *, arguments=None, **options):
    """Return a trainer as docs/training.md creates it."""
    defaults = {"per_device_train_batch_size": BATCH_SIZE, "per_device_eval_batch_size": BATCH_SIZE}
    defaults |= {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_steps": 1}
    args = transformers.TrainingArguments(directory, **defaults | (arguments or {}))
    train = data.trainer_dataset("train", args.train_batch_size * args.world_size)
    options = {"data_collator": train.collate} | options
    return transformers.Trainer(create_model(data), args, train_dataset=train, **options)


def train_and_record(data, directory, checkpoint=None):
    """Return the trainer, and the token ids of each step's rows that have a target."""
    trainer = create_trainer(data, directory, arguments={"num_train_epochs": EPOCHS, "save_steps": 4})
    steps = []

    def record_rows(module, arguments, batch):
        has_target = (batch["labels"] != -100).reshape(len(batch["labels"]), -1).any(dim=1)
        steps.append(batch["input_ids"][has_target].tolist())

    hook = trainer.model.register_forward_pre_hook(record_rows, with_kwargs=True)
    trainer.train(resume_from_checkpoint=checkpoint)
    hook.remove()
    return trainer, steps


def run_scenario(data, directory):
    trainer, steps = train_and_record(data, f"{directory}/whole")
    resumed_trainer, resumed_steps = train_and_record(data, f"{directory}/resumed", f"{directory}/whole/checkpoint-4")
    pairs = zip(trainer.model.parameters(), resumed_trainer.model.parameters(), strict=True)
    return {
        "steps": steps,
        "resumed_steps": resumed_steps,
        "weight_difference": max((first - second).abs().max().item() for first, second in pairs),
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        "predicted_labels": trainer.predict(data.trainer_dataset("train")).label_ids.tolist(),
    }


if __name__ == "__main__":
    output_directory, *paths = sys.argv[1:]
    results = [run_scenario(Dataset.open(path), f"{output_directory}/{index}") for index, path in enumerate(paths)]
    Path(output_directory, f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()
