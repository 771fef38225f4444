"""The metadata files that `tfds.builder_from_directory` reads."""

import json
from typing import Any

from ..codec.shard_formats import get_shard_format
from ..features import Feature, Role, get_names_by_role
from ..manifest import Manifest


def render_files(manifest: Manifest) -> dict[str, bytes | str]:
    if not get_shard_format(manifest).is_readable_by_tfds:
        return {}  # With metadata, TFDS would open the shards and report them as corrupt.
    features = {
        name: _build_class_label_node(feature, len(manifest.labels))
        if feature.role == Role.LABEL and manifest.labels
        else _build_tensor_node(feature)
        for name, feature in manifest.features.items()
    }
    contents: dict[str, bytes | str] = {
        "dataset_info.json": json.dumps(_build_dataset_info(manifest), indent=1),
        "features.json": json.dumps(
            _build_node("features_dict.FeaturesDict", featuresDict={"features": features}), indent=1
        ),
    }
    # TFDS splits this file into lines and strips them. If that would change a label, the file is omitted.
    label_name = get_names_by_role(manifest.features).get(Role.LABEL)
    if label_name and manifest.labels and all(label.strip().splitlines() == [label] for label in manifest.labels):
        contents[f"{label_name}.labels.txt"] = "".join(f"{label}\n" for label in manifest.labels)
    return contents


def _build_dataset_info(manifest: Manifest) -> dict[str, Any]:
    return {
        "name": "tokenbeam_dataset",
        "version": "1.0.0",
        "description": f"Task {manifest.task}, tokenizer {manifest.tokenizer.name}, version {manifest.version}.",
        "fileFormat": manifest.format,
        "splits": [
            {
                "name": name,
                "filepathTemplate": "{SPLIT}/{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
                "shardLengths": [shard.records for shard in split.shards],
                "numBytes": sum(shard.bytes for shard in split.shards),
            }
            for name, split in manifest.splits.items()
            if split.records  # One split without shards would keep TFDS from reading "all".
        ],
    }


def _build_tensor_node(feature: Feature) -> dict[str, Any]:
    shape = {"dimensions": [-1] if feature.shape is None else feature.shape}
    return _build_node("tensor_feature.Tensor", tensor={"dtype": feature.dtype, "shape": shape, "encoding": "none"})


def _build_class_label_node(feature: Feature, class_count: int) -> dict[str, Any]:
    node = _build_node("class_label_feature.ClassLabel", classLabel={"numClasses": class_count})
    for length in reversed([-1] if feature.shape is None else feature.shape):
        node = _build_node("sequence_feature.Sequence", sequence={"feature": node, "length": length})
    return node


def _build_node(class_name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", **content}
