"""Input writers and wrappers for the tests of `tokenbeam init`. Paths are relative to the working directory."""

import csv
import json
from pathlib import Path

import pytest

from support.builds import create_small_vocabulary
from tokenbeam.dataset.errors import ConfigError
from tokenbeam.pipeline.config import load_config, yaml_file
from tokenbeam.pipeline.inference import generate_config

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROW_COUNT = 60
INDICES = list(range(ROW_COUNT))
SENTENCES = [f"the app {index} is very good" for index in INDICES]
OTHER_SENTENCES = [f"is version {index} slow or not" for index in INDICES]
DOCUMENTS = [f"{sentence}. " * 50 for sentence in SENTENCES]


def cycle_values(*values):
    return [values[index % len(values)] for index in INDICES]


def write_text(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_lines(path, template):
    """Write ROW_COUNT lines. `template` may use {index}, {label} (0 or 1), {text} and {other}."""
    rows = zip(INDICES, SENTENCES, OTHER_SENTENCES, strict=True)
    lines = (template.format(index=index, label=index % 2, text=text, other=other) for index, text, other in rows)
    return write_text(path, "".join(f"{line}\n" for line in lines))


def write_table(path, columns):
    """Write the dict `columns` as CSV or JSON Lines, according to the extension of `path`."""
    rows = list(zip(*columns.values(), strict=True))
    if path.endswith(".jsonl"):
        return write_text(path, "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
    with open(write_text(path, ""), "w", newline="") as stream:
        csv.writer(stream).writerows([list(columns), *rows])
    return path


def infer_config(path, tokenizer=None):
    """Return the config that init writes for `path`, after checking that it loads."""
    config = yaml_file.parse_yaml(generate_config([str(path)], tokenizer or create_small_vocabulary()), "init")
    load_config(config)
    return config


def infer_task(path, tokenizer=None):
    return remove_lengths(infer_config(path, tokenizer)["task"])


def infer_questions(path, tokenizer=None):
    """Return the questions and the starter config of init's error for `path`, after checking that the config loads."""
    with pytest.raises(ConfigError) as error:
        generate_config([str(path)], tokenizer or create_small_vocabulary())
    questions, _, text = str(error.value).partition("edit it as described above:\n\n")
    config = yaml_file.parse_yaml(text, "init")
    load_config(config)
    return questions, config


def remove_lengths(task):
    return {key: value for key, value in task.items() if not key.endswith("length")}
