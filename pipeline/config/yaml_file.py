"""Parses YAML 1.2 config files and `--set` values."""

from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError

from ...dataset import storage
from ...dataset.errors import ConfigError, format_value
from .tree import Tree, merge_trees

_TEXT_KEYS = {"labels", "column_names", "revision", "prefix", "path", "files"}
"""Under these keys, scalars such as `007` and `1.50` are parsed as strings, so that they match the input files."""
_MAX_NODE_COUNT = 1_000_000


def read_config(path: str) -> Tree:
    if storage.stat(path) is None:
        raise ConfigError(f"There is no config at {path}. `tokenbeam init FILE...` writes one.")
    tree = parse_yaml(storage.read(path), path)
    if not isinstance(tree, dict):
        raise ConfigError(f"{path} is not a config: it needs the keys input, tokenizer, task and output.")
    return tree


def parse_override(override: str) -> tuple[str, Any]:
    key, has_value, text = override.partition("=")
    if not has_value or not all(key.split(".")):
        raise ConfigError(f"--set {format_value(override)}: write it as key.path=value, such as task.max_length=256.")
    leaf_key = key.rpartition(".")[2]
    try:
        value = parse_yaml(text, "--set", is_text=leaf_key in _TEXT_KEYS)
    except ConfigError:
        return key, text  # Such as the glob *.csv, which is not YAML.
    return key, text if isinstance(value, str | dict) and not text.startswith(("{", '"', "'")) else value


def parse_yaml(text: str | bytes, name: str, *, is_text: bool = False) -> Any:
    yaml = YAML(typ="safe", pure=True)
    try:
        node = yaml.compose(text)
        _tag_text_scalars(node, is_text, name)
        return None if node is None else merge_trees(None, yaml.constructor.construct_document(node))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply"))
        problem = problem.partition(" with value ")[0]  # A duplicate key's value may be a credential.
        hint = " Put quotes around a value that starts with * or {." if "alias" in f"{error}" else ""
        raise ConfigError(
            f"{name}{f', line {mark.line + 1}' if mark else ''}: not valid YAML ({problem}).{hint}"
        ) from None


def _tag_text_scalars(root: Any, is_text: bool, name: str) -> None:
    """Retag timestamps, and scalars under `_TEXT_KEYS`, as strings in the YAML node tree `root`."""
    pending = [(root, is_text)]
    for _ in range(_MAX_NODE_COUNT):
        if not pending:
            return
        node, is_text = pending.pop()
        if isinstance(node, MappingNode):
            pending += [(value, is_text or str(key.value) in _TEXT_KEYS) for key, value in node.value]
        elif isinstance(node, SequenceNode):
            pending += [(item, is_text) for item in node.value]
        elif isinstance(node, ScalarNode) and (
            str(node.tag).endswith("timestamp") or (is_text and not str(node.tag).endswith("null"))
        ):
            node.tag = "tag:yaml.org,2002:str"
    raise ConfigError(f"{name}: its aliases expand to more than {_MAX_NODE_COUNT:,} values.")
