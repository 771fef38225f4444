"""The JSON Schema and the config reference, against the code."""

import json
import re
import runpy

import pytest
from jsonschema import Draft202012Validator
from support.builds import CHECKOUT, make_config

from tokenbeam.dataset import ConfigError
from tokenbeam.pipeline.cli import run_command
from tokenbeam.pipeline.config import load_config, yaml_file
from tokenbeam.pipeline.config.tree import remove_keys

SCHEMA = json.loads((CHECKOUT / "docs/config.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)


def test_generated_docs_are_up_to_date(capsys):
    for path, text in runpy.run_path(str(CHECKOUT / "scripts/config_reference.py"))["generate_files"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run scripts/config_reference.py."
    assert run_command(["schema"]) == 0
    assert json.loads(capsys.readouterr().out) == SCHEMA
    Draft202012Validator.check_schema(SCHEMA)


def test_reference_example_loads():
    example = yaml_file.parse_yaml(
        re.search("```yaml\n(.*?)```", (CHECKOUT / "docs/config.md").read_text(), re.S)[1], ""
    )
    VALIDATOR.validate(example)
    assert load_config(example).config.task.max_length == 128


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_every_example_config_is_valid(path):
    VALIDATOR.validate(yaml_file.read_config(str(path)))


@pytest.mark.parametrize(
    "keys",
    [
        {"tokenizer": {"name": "a/b", "revision": "main", "options": {"do_lower_case": False}}},
        {"input.files": {"train": ["a", "b"], "dev-2": "c"}, "input.max_bad_rows": "0.1%"},
        {"task.labels": [1, "two", True], "task.text": ["title", 2], "task.carry": {"id": "int64"}},
        {"split": "none", "gates.max_truncated": "5%", "gates.max_row_drop": None},
        {"task.max_length": "${LENGTH:-8}", "output.keep": "${KEEP:-3}", "dedup": "${DEDUP:-exact}"},
        {"split.ratios": {"train": "${TRAIN:-0.5}", "dev": 0.5}, "task.type": "${TASK:-encode}"},
        {"preset": "glue/mrpc", "input.files": {"train": "a"}, "task": {"max_length": 64}},
    ],
    ids=str,
)
def test_schema_and_loader_accept(keys, tmp_path):
    config = make_config(tmp_path, "rows.csv", keys)
    VALIDATOR.validate(config)
    load_config(config)


@pytest.mark.parametrize(
    "invalid_keys",
    [
        *["input", "input.files", "tokenizer", "task", "task.type", "task.max_length", "output.path"],
        {"outptu": {}},
        {"input.tfds": "glue/mrpc"},
        {"input.files": {"../up": "a"}},
        {"input.max_bad_rows": -1},
        {"input.max_bad_rows": "many"},
        {"input.delimiter": "||"},
        {"tokenizer": {"revision": "main"}},
        {"task.type": "clasification"},
        {"task.max_length": 0},
        {"task.max_length": "long"},
        {"task.packing": "best_fit"},
        {"task.type": "chat", "task.packing": "concat"},
        {"task.type": "masked_lm", "task.mask_rate": 15},
        {"split": "all"},
        {"split.ratios": {"train": 1.5, "dev": -0.5}},
        {"dedup": True},
        {"output.hosts": 0},
        {"gates.max_truncated": "150%"},
        {"preset": "glue/mrcp"},
        {"preset": "glue/mrpc", "input.files": {"train": "a"}, "task": {"max_lenght": 64}},
    ],
    ids=str,
)
def test_schema_and_loader_reject(invalid_keys, tmp_path):
    """If `invalid_keys` is a string, that key is removed from the config."""
    is_missing = isinstance(invalid_keys, str)
    config = (
        remove_keys(make_config(tmp_path, "a.csv"), invalid_keys)
        if is_missing
        else make_config(tmp_path, "a.csv", invalid_keys)
    )
    assert not VALIDATOR.is_valid(config)
    with pytest.raises(ConfigError):
        load_config(config)


def test_schema_accepts_custom_task_and_tfds_parameter_string(tmp_path):
    VALIDATOR.validate(make_config(tmp_path, "a.csv", {"task.type": "my_module:Ranking", "task.negatives": 4}))
    tfds_keys = {"input": {"tfds": "dataset=glue/mrpc,text_key=sentence1"}, "task": {"max_length": 128}}
    VALIDATOR.validate(make_config(tmp_path, "a.csv", tfds_keys))
