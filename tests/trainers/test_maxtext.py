"""The MaxText recipe of docs/training.md, through MaxText's own input pipeline, which is installed on first use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.builds import CHECKOUT, build_rows, make_rows

pytestmark = pytest.mark.slow

LENGTH, BATCH_SIZE, EOS_ID = 16, 4, 50256
TEXTS = [row["text"] for row in make_rows(60)] + [" ".join(map(str, range(40)))]


def build_corpus(directory, output_format, tokenizer_options):
    overrides = {
        "tokenizer": {"name": "openai-community/gpt2", "options": tokenizer_options},
        "task": {"type": "causal_lm", "max_length": LENGTH, "packing": "none", "pad": False},
        "split.ratios": {"train": 0.8, "dev": 0.2},
        "output.format": output_format,
        "output.shards": 2,
    }
    return build_rows(directory, [{"text": text} for text in TEXTS], overrides)


def list_flags(data, *extra_flags):
    return [
        *("dataset_type=grain", f"grain_file_type={data.manifest.format.replace('_', '')}"),
        *(f"grain_train_files={data.path}/train/*", "tokenize_train_data=false", "train_data_columns=['input_ids']"),
        *(f"grain_eval_files={data.path}/dev/*", "tokenize_eval_data=false", "eval_data_columns=['input_ids']"),
        *("tokenizer_type=huggingface", f"tokenizer_path={data.path}/tokenizer"),
        *(f"max_target_length={LENGTH}", f"vocab_size={data.manifest.tokenizer.vocab_size}"),
        # The rest is not part of the recipe.
        *(f"per_device_batch_size={BATCH_SIZE}", "eval_interval=1"),
        *("grain_worker_count=0", "grain_worker_count_eval=0"),
        *(f"max_prefill_predict_length={LENGTH}", f"base_output_directory={Path(data.path).parents[1]}/maxtext"),
        *extra_flags,
    ]


def run_maxtext(flag_lists):
    """Return, for each of `flag_lists`, the rows that MaxText would train on and those that it would evaluate."""
    script = "from benchmarks.environments import ensure_environment; print(ensure_environment('maxtext'))"
    python = subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT, text=True).strip()
    environment = os.environ | {"PYTHONPATH": "", "JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1"}
    command = [python, Path(__file__).with_name("read_maxtext.py"), json.dumps(flag_lists)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])


def list_sequences(rows):
    """Return, for each attention segment of `rows`, its tokens and the targets that count in the loss within it."""
    sequences = []
    for row in rows:
        row = {name: np.array(values) for name, values in row.items()}
        for segment in set(row["inputs_segmentation"].tolist()) - {0}:
            indices = np.flatnonzero(row["inputs_segmentation"] == segment)
            assert row["inputs_position"][indices].tolist() == list(range(len(indices)))
            targets = row["targets"][indices[:-1]][row["targets_segmentation"][indices[:-1]] > 0]
            sequences.append((row["inputs"][indices].tolist(), targets.tolist()))
    return sorted(sequences)


def read_documents(data, split):
    return sorted(ids.tolist() for ids in data.head(split, data.split(split).records)["input_ids"])


def test_maxtext_trains_on_every_token_of_separate_documents(tmp_path):
    pad_token = {"pad_token": "<|pad|>"}
    array_record, tfrecord = (build_corpus(tmp_path / name, name, pad_token) for name in ("array_record", "tfrecord"))
    eos_padded = build_corpus(tmp_path / "eos", "array_record", {})
    elastic_flags = ["grain_use_elastic_iterator=true", "grain_elastic_num_shards=4"]
    cases = [(array_record, []), (tfrecord, []), (array_record, elastic_flags)]
    *results, eos_result = run_maxtext([list_flags(data, *flags) for data, flags in [*cases, (eos_padded, [])]])

    for (data, flags), split_rows in zip(cases, results, strict=True):
        for split, rows in zip(["train", "dev"], split_rows, strict=True):
            actual, expected = list_sequences(rows), [(ids, ids[1:]) for ids in read_documents(data, split)]
            if flags == elastic_flags:  # That iterator omits the last batch if it is partial.
                omitted = [sequence for sequence in expected if sequence not in actual]
                assert sum(len(ids) for ids, _ in omitted) <= (BATCH_SIZE - 1) * LENGTH
                expected = [sequence for sequence in expected if sequence not in omitted]
            assert actual == expected
            assert max(max(row["inputs_segmentation"]) for row in rows) > 1, "MaxText must have packed documents"
    # The reason for the recipe's pad token: MaxText takes no loss on the pad id, so EOS would never be learned.
    assert not any(EOS_ID in targets for _, targets in list_sequences(eos_result[0]))
