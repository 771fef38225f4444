"""The metadata files that `tft.TFTransformOutput` reads: the schema and the label vocabulary."""

import gzip
from typing import Any

import pyarrow as pa
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from .. import storage
from ..codec import tfrecord
from ..errors import TokenbeamError
from ..features import Feature, Role, get_names_by_role
from ..manifest import NO_LABEL, Manifest

SCHEMA_FILE = "transformed_metadata/schema.pbtxt"
_ASSETS_DIRECTORY = "transform_fn/assets"
_SCHEMA_TYPES = {"int64": schema_pb2.INT, "float32": schema_pb2.FLOAT, "string": schema_pb2.BYTES}


def render_files(manifest: Manifest) -> dict[str, bytes | str]:
    if manifest.format == "megatron":
        return {}
    # The vocabulary has the label feature's name, which no output of a preprocessing_fn has. They share the directory.
    label_name = get_names_by_role(manifest.features).get(Role.LABEL, "label_ids")
    vocabulary = _format_vocabulary(f"{_ASSETS_DIRECTORY}/{label_name}", manifest.labels)
    return {SCHEMA_FILE: text_format.MessageToString(_build_schema(manifest)), **vocabulary}


def read_features(directory: str) -> dict[str, Feature]:
    """Return the features, without roles, in the schema of `directory`. tf.Transform's reader would import Beam."""
    dtypes: dict[int, Any] = {schema_type: dtype for dtype, schema_type in _SCHEMA_TYPES.items()}
    try:
        schema = text_format.Parse(storage.read(f"{directory}/{SCHEMA_FILE}"), schema_pb2.Schema())
        return {
            entry.name: Feature(
                dtype=dtypes[entry.type],
                shape=[dim.size for dim in entry.shape.dim] if entry.HasField("shape") else None,
            )
            for entry in schema.feature
        }
    except (FileNotFoundError, text_format.ParseError, UnicodeDecodeError, KeyError):
        raise TokenbeamError(f"{directory}/{SCHEMA_FILE} is missing or corrupt. Restore it, or build again.") from None


def _build_schema(manifest: Manifest) -> schema_pb2.Schema:
    schema = schema_pb2.Schema()
    for name, feature in manifest.features.items():
        entry = schema.feature.add(name=name, type=_SCHEMA_TYPES[feature.dtype])
        if feature.shape is not None:
            entry.presence.min_fraction = 1  # tf.Transform rejects a shape without this.
            entry.shape.SetInParent()
            for size in feature.shape:
                entry.shape.dim.add(size=size)
        if feature.role == Role.LABEL and manifest.labels:
            entry.int_domain.min = NO_LABEL if _stores_missing_labels(manifest, feature) else 0
            entry.int_domain.max = len(manifest.labels) - 1
            entry.int_domain.is_categorical = True
    return schema


def _stores_missing_labels(manifest: Manifest, label: Feature) -> bool:
    """Returns whether `label` holds `NO_LABEL`: at the tokens without a tag, or in a split without labels."""
    return label.shape != [] or any(split.records and not split.labelled for split in manifest.splits.values())


def _format_vocabulary(path: str, labels: list[str]) -> dict[str, bytes | str]:
    """Return a text file at `path` with `labels` one per line, or a TFRecord file if a label contains a line break."""
    if any("\n" in label or "\r" in label for label in labels):
        records = tfrecord.frame_records(pa.array(labels, pa.large_binary()))
        return {f"{path}.tfrecord.gz": gzip.compress(records, mtime=0)}
    return {path: "".join(f"{label}\n" for label in labels)} if labels else {}
