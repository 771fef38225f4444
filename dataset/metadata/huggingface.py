"""The dataset card, from which `datasets.load_dataset` takes the splits and the label names of Parquet shards."""

import json
import re
from typing import Any

from .. import storage
from ..codec.parquet_columns import ColumnType, ParquetLayout
from ..features import Role
from ..manifest import Manifest, Split

CARD_FILE = "README.md"
_ROOT_CONFIG_FILE = ".huggingface.yaml"
_ROOT_CONFIG = b"configs: [{config_name: default, data_files: PASS-THE-VERSION-DIRECTORY-THAT-LATEST-NAMES.parquet}]\n"


def write_root_config(dataset_directory: str, manifest: Manifest) -> None:
    """Make `load_dataset` refuse `dataset_directory`. It would otherwise concatenate the shards of all versions."""
    if manifest.format == "parquet":
        storage.compare_and_swap(f"{dataset_directory}/{_ROOT_CONFIG_FILE}", _ROOT_CONFIG, None)


def render_files(manifest: Manifest) -> dict[str, bytes | str]:
    if manifest.format != "parquet":
        return {}
    # `datasets` fails on a split without records.
    data_files = [
        {"split": name, "path": _list_paths(split)} for name, split in manifest.splits.items() if split.records
    ]
    columns = [_describe_column(*item, manifest) for item in ParquetLayout(manifest.features).column_types.items()]
    fields = {"configs": [{"config_name": "default", "data_files": data_files}], "dataset_info": {"features": columns}}
    # JSON is YAML, except that YAML reads an escaped surrogate pair as two characters.
    header = re.sub(
        r"[^\n -~]", lambda match: f"\\U{ord(match[0]):08x}", json.dumps(fields, ensure_ascii=False, indent=1)
    )
    return {CARD_FILE: f"---\n{header}\n---\n\nTask {manifest.task}, version {manifest.version}. See report.html.\n"}


def _list_paths(split: Split) -> list[str]:
    return [shard.path for shard in split.shards if shard.records]


def _describe_column(name: str, kind: ColumnType, manifest: Manifest) -> dict[str, Any]:
    dtype: Any = kind.dtype
    feature = manifest.features.get(name)
    if feature and feature.role == Role.LABEL and manifest.labels:
        dtype = {"class_label": {"names": {str(index): label for index, label in enumerate(manifest.labels)}}}
    return {"name": name, "list" if kind.is_list else "dtype": dtype}
