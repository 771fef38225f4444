"""Config shorthands for known datasets: `preset`, and Model Garden's parameter string for `input.tfds`."""

import functools
from pathlib import Path
from typing import Any

from ...dataset.errors import ConfigError, format_suggestion, format_value
from ...transforms.config.sections import InputOptions
from ...transforms.readers.files import list_files
from . import yaml_file
from .tree import Tree, get_key, merge_trees, remove_keys, set_key

_TFDS_KEYS = {
    "dataset": "input.tfds.name",
    "data_dir": "input.tfds.data_dir",
    "text_key": "task.text",
    "text_b_key": "task.text_pair",
    "label_key": "task.label",
    "weight_key": "task.weight",
}
_IGNORED_TFDS_KEYS = ["module_import", "test_label"]  # A prepared set needs no code, and a missing label is -1.
_TFDS_SPLITS = {"train_split": "train", "dev_split": "validation", "test_split": "test"}


@functools.cache
def load_presets() -> dict[str, Tree]:
    presets = {}
    for name, preset in yaml_file.read_config(str(Path(__file__).with_name("presets.yaml"))).items():
        for language in [] if name.startswith(".") else preset.get("languages", [""]):
            splits = {
                split: [file.format(language=language) for file in files] for split, files in preset["splits"].items()
            }
            presets[name.format(language=language)] = remove_keys(preset, "languages") | {"splits": splits}
    return presets


def apply_preset(tree: Tree) -> Tree:
    name = tree.get("preset")
    if name is None:
        return tree
    if not isinstance(name, str) or name not in load_presets():
        suggestion = format_suggestion(name, load_presets())
        raise ConfigError(f"preset: {format_value(name)} is not one of {', '.join(load_presets())}.{suggestion}")
    preset = load_presets()[name]
    tree = dict(merge_trees(remove_keys(preset, "splits"), tree))
    directory = get_key(tree, "input.files")
    if not isinstance(directory, str):
        return tree
    if not (files := find_splits(directory, preset)):
        names = ", ".join(file for files in preset["splits"].values() for file in files)
        raise ConfigError(f"preset {name}: {directory} has none of {names}. Set input.files to their directory.")
    return set_key(tree, "input.files", files)


def find_splits(directory: str, preset: Tree) -> dict[str, str]:
    """Return the path or glob of each split of `preset` that exists in `directory`."""
    paths = {
        split: next((path for name in names if _matches_any_file(path := f"{directory}/{name}")), "")
        for split, names in preset["splits"].items()
    }
    return {split: path for split, path in paths.items() if path}


def expand_tfds_shorthand(tree: Tree) -> Tree:
    """Expand a string in `input.tfds`, such as `glue/mrpc` or `dataset=glue/mrpc,text_key=sentence1`, into keys."""
    text = get_key(tree, "input.tfds")
    if not isinstance(text, str):
        return tree
    if "=" not in text:
        return set_key(tree, "input.tfds", {"name": text})
    parameters = {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in text.split(","))}
    known_keys = [*_TFDS_KEYS, *_TFDS_SPLITS, *_IGNORED_TFDS_KEYS, "is_regression", "label_type"]
    if "skip_label" in parameters:
        raise ConfigError("input.tfds: instead of skip_label, set input.max_bad_rows, or drop rows with input.map.")
    for key in sorted(parameters.keys() - set(known_keys)):
        suggestion = format_suggestion(key, known_keys)
        raise ConfigError(f"input.tfds: {format_value(key)} is not one of {', '.join(known_keys)}.{suggestion}")
    is_regression = (
        parameters.get("is_regression", "0").lower() not in ("false", "0") or parameters.get("label_type") == "float"
    )
    expanded: Any = {"task": {"type": "regression" if is_regression else "classification", "pairs": "bert"}}
    for key in parameters.keys() & _TFDS_KEYS.keys():
        expanded = set_key(expanded, _TFDS_KEYS[key], parameters[key])
    if parameters.keys() & _TFDS_SPLITS.keys():
        splits = {key.removesuffix("_split"): parameters.get(key, default) for key, default in _TFDS_SPLITS.items()}
        expanded = set_key(
            expanded, "input.tfds.splits", {split: tfds_split for split, tfds_split in splits.items() if tfds_split}
        )
    result: Tree = merge_trees(expanded, remove_keys(tree, "input.tfds"))
    return result


def _matches_any_file(pattern: str) -> bool:
    try:
        return bool(list_files(InputOptions(files=pattern, format="text"), []))
    except ConfigError:
        return False
