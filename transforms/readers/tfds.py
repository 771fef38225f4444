"""Reads the shards of a prepared TensorFlow Datasets dataset directly, without importing TFDS."""

import fnmatch
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...dataset import storage
from ...dataset.codec.tfrecord import CorruptRecordError, read_records
from ...dataset.errors import ConfigError, format_suggestion, format_value, format_values
from ...dataset.storage import Entry
from ..config.sections import TfdsOptions
from .base import FileRange, InputFileError, ParsedRows, RawBlock, ReadOptions, open_decompressed_file
from .example_decoder import decode_example_columns

FORMAT_NAME = "tfds"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def resolve_options(options: TfdsOptions) -> TfdsOptions:
    """Return `options` with the default version and splits filled in."""
    name, _, version = options.name.partition(":")
    directory = f"{options.data_dir}/{name}"
    versions = [child for child in storage.list_directories(directory) if re.fullmatch(r"\d+\.\d+\.\d+", child)]
    if not versions or (version and version not in versions):
        names = sorted(child for child in storage.list_directories(directory) if not child.startswith("."))
        hint = f" That directory has {format_values(names)}." if names else ""
        raise ConfigError(
            f"input.tfds: {options.name} is not prepared in {directory}.{hint} Set input.tfds.data_dir, or run "
            f"`tfds build {name}`."
        )
    version = version or max(versions, key=lambda candidate: [*map(int, candidate.split("."))])
    options = options.model_copy(update={"name": f"{name}:{version}"})
    tfds_splits = [split["name"] for split in _read_dataset_info(options)["splits"]]
    splits = options.splits or {split.replace("validation", "dev"): split for split in tfds_splits}
    for split in set(splits.values()) - set(tfds_splits):
        raise ConfigError(
            f"input.tfds: {name} has no split {format_value(split)}, only {format_values(tfds_splits)}."
            f"{format_suggestion(split, tfds_splits)}"
        )
    return options.model_copy(update={"splits": splits})


def list_shards(options: TfdsOptions) -> dict[str, list[Entry]]:
    """Return the shard files of each split in `options.splits`."""
    info, directory = _read_dataset_info(options), get_directory(options)
    if info.get("fileFormat", "tfrecord") != "tfrecord":
        raise ConfigError(f"input.tfds: {options.name} is prepared as {info['fileFormat']}. Prepare it as tfrecord.")
    entries, tfds_splits = list(storage.walk(directory)), {split["name"]: split for split in info["splits"]}
    shards = {}
    for split, name in (options.splits or {}).items():
        template = tfds_splits[name].get("filepathTemplate", _DEFAULT_TEMPLATE)
        wildcards = dict.fromkeys(["SHARD_X_OF_Y", "SHARD_INDEX", "NUM_SHARDS"], "[0-9]*[0-9]")
        pattern = template.format(DATASET=info["name"], SPLIT=name, FILEFORMAT="tfrecord", **wildcards)
        shards[split] = [entry for entry in entries if fnmatch.fnmatchcase(entry.path[len(directory) + 1 :], pattern)]
        if len(shards[split]) != (expected_count := len(tfds_splits[name].get("shardLengths", []))):
            problem = f"{directory} has {len(shards[split])} of the {expected_count} shards of {name}"
            raise ConfigError(f"input.tfds: {problem}. Prepare the data set again.")
    return shards


def read_class_names(options: TfdsOptions) -> dict[str, list[str]]:
    names = {}
    for name, feature in _read_features(options).items():
        item = feature.get("sequence", {}).get("feature", feature)
        if "classLabel" in item and storage.stat(
            path := f"{get_directory(options)}/{name.replace('/', '-')}.labels.txt"
        ):
            names[_to_column_name(name)] = storage.read(path).decode().rstrip("\n").split("\n")
        elif "classLabel" in item:
            names[_to_column_name(name)] = [str(label) for label in range(int(item["classLabel"].get("numClasses", 0)))]
    return names


def read(file_range: FileRange, options: ReadOptions) -> Iterator[RawBlock]:
    tfds_options = options.input.tfds
    assert tfds_options
    sequence_prefixes = tuple(
        f"{name}/" for name, feature in _read_features(tfds_options).items() if "sequence" in feature
    )
    parse = partial(_parse, sequence_prefixes=sequence_prefixes, class_names=read_class_names(tfds_options))
    rows_before = 0
    with open_decompressed_file(file_range.file) as stream:
        try:
            for records in read_records(stream):
                yield RawBlock(partial(parse, records, rows_before), sum(map(len, records)))
                rows_before += len(records)
        except CorruptRecordError as error:
            raise InputFileError(f"{error}. Prepare the data set again.") from error


def _parse(
    records: list[bytes], rows_before: int, sequence_prefixes: tuple[str, ...], class_names: dict[str, list[str]]
) -> ParsedRows:
    try:
        decoded = decode_example_columns(records)
    except ValueError as error:
        raise InputFileError(f"its records are not tf.train.Examples ({error}). Prepare the data set again.") from error
    columns = {}
    for name, column in sorted(decoded.items()):
        is_scalar = (
            not f"{name}/".startswith(sequence_prefixes)
            and column.type != pa.null()
            and len(column.flatten()) == len(column)
        )
        columns[_to_column_name(name)] = column.flatten() if is_scalar else column
    return ParsedRows(pa.table(columns), rows_before + 1 + np.arange(len(records)), class_names=class_names)


def get_directory(options: TfdsOptions) -> str:
    return f"{options.data_dir}/{options.name.replace(':', '/')}"


def _read_dataset_info(options: TfdsOptions) -> Any:
    return json.loads(storage.read(f"{get_directory(options)}/dataset_info.json"))


def _read_features(options: TfdsOptions) -> dict[str, Any]:
    saved = json.loads(storage.read(f"{get_directory(options)}/features.json"))
    return dict(_flatten_features(saved.get("featuresDict") or saved.get("content", {})))  # Older TFDS says `content`.


def _flatten_features(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, feature in group.get("features", {}).items():
        nested_group = feature.get("featuresDict")
        yield from _flatten_features(nested_group, f"{prefix}{name}/") if nested_group else [(prefix + name, feature)]


def _to_column_name(name: str) -> str:
    return name.replace("/", ".")
