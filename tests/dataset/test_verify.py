import shutil

import numpy as np
import pytest
from support import synthetic_datasets

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.verify import verify_version

SHARD = "train/train-00001-of-00002.tfrecord"
SCHEMA = "transformed_metadata/schema.pbtxt"


@pytest.fixture
def data(tmp_path):
    return synthetic_datasets.write_dataset(
        tmp_path, {"train": synthetic_datasets.make_classification_columns(10)}, shards=[5, 5]
    )


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_valid_version_has_no_problems_after_move(tmp_path, compression):
    synthetic_datasets.write_dataset(
        tmp_path / "a", {"train": synthetic_datasets.make_mixed_columns()}, shards=[2, 0, 1], compression=compression
    )
    assert verify_version(Dataset.open(shutil.move(tmp_path / "a", tmp_path / "b [1]"))) == []


@pytest.mark.parametrize(
    ("path", "change", "problem"),
    [
        (SHARD, lambda data: data[:-1], "bytes, and the manifest says"),
        (SHARD, lambda data: data + data, "bytes, and the manifest says"),
        (SHARD, lambda data: data[:-5] + b"?" + data[-4:], "record 4 fails its CRC"),
        (SHARD, lambda data: bytes(len(data)), "record 0 fails its CRC"),
        (SCHEMA, lambda data: data.replace(b"size: 8", b"size: 9"), "does not describe"),
        (SCHEMA, lambda data: data[:30], "does not describe"),
        (SCHEMA, lambda data: b"\xff", "does not describe"),
    ],
)
def test_modified_file_is_reported(data, tmp_path, path, change, problem):
    (tmp_path / path).write_bytes(change((tmp_path / path).read_bytes()))
    [actual] = verify_version(data)
    assert actual.startswith(path) and problem in actual


@pytest.mark.parametrize("path", [SHARD, SCHEMA, "features.json", "input_meta_data", "transform_fn/assets/label_ids"])
def test_missing_file_is_reported(data, tmp_path, path):
    (tmp_path / path).unlink()
    assert verify_version(data) == [f"{path} is missing."]


def test_missing_tokenizer_and_unlisted_shard_are_both_reported(data, tmp_path):
    shutil.rmtree(tmp_path / "tokenizer")
    shutil.copy(tmp_path / SHARD, tmp_path / "train/old.tfrecord")
    tokenizer, unlisted = verify_version(data)
    assert tokenizer == "tokenizer/tokenizer.json is missing."
    assert unlisted.startswith("train/old.tfrecord is not in the manifest")


def test_checksum_mismatch_is_reported(data, tmp_path_factory, tmp_path):
    other = tmp_path_factory.mktemp("other")
    synthetic_datasets.write_dataset(
        other,
        {"train": synthetic_datasets.make_classification_columns(10) | {"label_ids": np.zeros(10, int)}},
        shards=[5, 5],
    )
    shutil.copy(other / SHARD, tmp_path / SHARD)
    assert verify_version(data) == [f"{SHARD} is corrupt: its checksum differs from the manifest's."]


def test_inconsistent_counts_are_reported(data):
    data.manifest.rows.rejected = 2
    data.split("train").shards[1].records = 6
    assert verify_version(data) == [
        "The manifest says that 10 rows were read, and accounts for 12.",
        "The manifest gives train 10 records, and its shards 11.",
        f"{SHARD} is corrupt: it has 5 records, and the manifest says 6.",
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [("input_ids", synthetic_datasets.VOCAB_SIZE), ("input_ids", -1), ("label_ids", 3), ("label_ids", -2)],
)
def test_out_of_range_id_is_reported(tmp_path, name, value):
    columns = synthetic_datasets.make_classification_columns(4)
    columns[name][2] = value
    [actual] = verify_version(synthetic_datasets.write_dataset(tmp_path, {"train": columns}))
    assert f"{name} holds {value}," in actual


def test_shape_mismatch_is_reported(data):
    data.manifest.features["input_ids"].shape = [9]
    assert f"{SHARD} is corrupt: a record's feature 'input_ids' has 8 values, not 9." in verify_version(data)
