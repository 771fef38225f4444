"""Behavior that the three loaders share, and behavior specific to each."""

import importlib.machinery
import itertools
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from support import synthetic_datasets
from torch.utils.data import DataLoader

from tokenbeam.dataset import ConfigError, TokenbeamError
from tokenbeam.dataset.codec import tfrecord
from tokenbeam.dataset.codec.example_encoder import encode_examples
from tokenbeam.dataset.ragged import Ragged

parametrize_loaders = pytest.mark.parametrize("loader", ["numpy", "torch", "tf_data"])


@pytest.fixture
def data(tmp_path):
    columns = synthetic_datasets.make_classification_columns(40)
    return synthetic_datasets.write_dataset(tmp_path, {"train": columns, "dev": columns}, shards=[25, 15])


def get_example_ids(batches):
    return [int(example_id) for batch in batches for example_id in batch["example_id"]]


@parametrize_loaders
def test_only_train_is_shuffled_by_seed_and_epoch(data, loader):
    load = getattr(data, loader)
    train, second_loader = load("train", 8), load("train", 8)
    first, second = get_example_ids(train), get_example_ids(train)
    assert first != second and first != sorted(first) and sorted(first) == sorted(second)
    assert [get_example_ids(second_loader), get_example_ids(second_loader)] == [first, second]
    assert get_example_ids(load("train", 8, seed=1)) != first
    assert get_example_ids(load("dev", 8)) == list(range(40))

    infinite_ids = get_example_ids(itertools.islice(load("train", 8, epochs=None), 15))
    assert len({tuple(infinite_ids[start : start + 40]) for start in (0, 40, 80)}) == 3
    assert sorted(infinite_ids) == sorted(first * 3)


@pytest.mark.parametrize("loader", ["numpy", "torch"])
@pytest.mark.parametrize("epochs", [1, 2, None])
def test_set_epoch_resumes_uninterrupted_order(data, loader, epochs):
    load = getattr(data, loader)
    uninterrupted = get_example_ids(load("train", 8, epochs=7))
    resumed = load("train", 8, epochs=epochs)
    resumed.set_epoch(3)
    batches = itertools.chain(resumed, resumed, resumed, resumed)
    assert get_example_ids(itertools.islice(batches, 20)) == uninterrupted[120:]
    with pytest.raises(ConfigError, match="epoch must be at least 0"):
        resumed.set_epoch(-1)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")
def test_set_epoch_resumes_infinite_loader_with_workers(data):
    uninterrupted, resumed = (data.torch("train", 4, epochs=None) for _ in range(2))
    resumed.set_epoch(1)
    expected = get_example_ids(itertools.islice(DataLoader(uninterrupted, batch_size=None, num_workers=2), 10, 30))
    assert get_example_ids(itertools.islice(DataLoader(resumed, batch_size=None, num_workers=2), 20)) == expected


@pytest.mark.parametrize(("loader", "integer"), [("numpy", "int32"), ("torch", "int64"), ("tf_data", "int32")])
def test_all_feature_types_are_loaded(tmp_path, loader, integer):
    load = getattr(
        synthetic_datasets.write_dataset(tmp_path, {"dev": synthetic_datasets.make_mixed_columns()}, pad_id=9), loader
    )
    [default_batch] = load("dev", 4, as_stored=["user"])
    assert "text" not in default_batch and "tags" not in default_batch
    [batch] = load("dev", 4, as_stored=["user", "text", "tags"])
    batch = {name: np.asarray(values) for name, values in batch.items()}
    assert {batch[name].dtype.name for name in ["input_ids", "label_ids", "clicks", "clicks_mask"]} == {integer}
    assert batch["score"].dtype == np.float32 and batch["score"].tolist() == [0.5, -1, 3, 0]
    assert batch["user"].tolist() == [-(2**63), 7, 2**63 - 1, 0]
    assert batch["input_ids"][3].tolist() == [9] * 8
    assert batch["clicks"].tolist() == [[1, 300], [0, 0], [5, 0], [0, 0]]
    assert batch["clicks_mask"].tolist() == [[1, 1], [0, 0], [1, 0], [0, 0]]
    assert [tf.compat.as_str(text) for text in batch["text"]] == ["naïve", "", "x" * 300, ""]
    assert [tf.compat.as_str(tag) for tag in batch["tags"][:, 0]] == ["a", "", "b", ""]


@pytest.mark.parametrize("loader", ["numpy", "tf_data"])
def test_int32_overflow_raises(tmp_path, loader):
    data = synthetic_datasets.write_dataset(tmp_path, {"dev": synthetic_datasets.make_mixed_columns()})
    with pytest.raises((TokenbeamError, tf.errors.InvalidArgumentError), match="user has a value that does not fit"):
        list(getattr(data, loader)("dev", 4))


@parametrize_loaders
def test_whole_documents_are_padded_to_the_longest_of_their_batch(tmp_path, loader):
    columns = {"input_ids": Ragged.from_lists([[5, 6, 9], [9], [7, 9]], np.int64)}
    data = synthetic_datasets.write_dataset(tmp_path, {"dev": columns}, task="causal_lm", pad_id=9)
    assert [synthetic_datasets.convert_to_lists(batch) for batch in getattr(data, loader)("dev", 2)] == [
        {"input_ids": [[5, 6, 9], [9, 9, 9]], "input_mask": [[1, 1, 1], [1, 0, 0]], "is_real_example": [1, 1]},
        {"input_ids": [[7, 9], [9, 9]], "input_mask": [[1, 1], [0, 0]], "is_real_example": [1, 0]},
    ]


@pytest.mark.parametrize("loader", ["numpy", "torch", "tf_data", "head"])
@pytest.mark.parametrize("change", ["truncated", "extended", "missing"])
def test_shard_size_is_checked_before_reading(data, tmp_path, loader, change):
    path = tmp_path / data.split("dev").shards[1].path
    content = path.read_bytes()
    path.unlink()
    if change != "missing":
        path.write_bytes(content[:-1] if change == "truncated" else content * 2)
    problem = "is missing" if change == "missing" else f"is corrupt: .* the manifest lists {len(content):,}"
    with pytest.raises(TokenbeamError, match=f"{path.name} {problem}"):
        getattr(data, loader)("dev", 40)


@parametrize_loaders
@pytest.mark.parametrize(
    ("corruption", "compression", "shuffle"),
    [("crc", "none", False), ("crc", "gzip", True), ("schema", "none", True), ("truncated", "none", False)],
)
def test_error_names_corrupt_shard(tmp_path, loader, corruption, compression, shuffle):
    columns = synthetic_datasets.make_classification_columns(40)
    data = synthetic_datasets.write_dataset(tmp_path, {"dev": columns}, shards=[25, 15], compression=compression)
    batches = getattr(data, loader)("dev", 8, shuffle=shuffle)
    path = tmp_path / data.split("dev").shards[1].path
    content = bytearray(path.read_bytes())
    if corruption == "crc":
        content[len(content) // 2] ^= 0xFF
    elif corruption == "truncated":  # At a record boundary, after the size check.
        del content[int.from_bytes(content[:8], "little") + 16 :]
    else:  # Equal size and valid CRCs, but another feature name.
        content = tfrecord.frame_records(
            encode_examples({name.replace("label", "other"): columns[name] for name in columns})[25:]
        )
    path.write_bytes(content)
    with pytest.raises(tf.errors.OpError if loader == "tf_data" else TokenbeamError, match=f"{path.name} is corrupt"):
        list(batches)


@pytest.mark.parametrize("loader", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_loader_imports_neither_tensorflow_nor_beam(data, loader):
    script = f"""
import sys
from tokenbeam.dataset import Dataset
list(Dataset.open(sys.argv[1]).{loader}("train", 8, names="huggingface"))
assert not sys.modules.keys() & {{"tensorflow", "keras", "apache_beam"}}
"""
    subprocess.run([sys.executable, "-c", script, data.path], check=True)


@pytest.mark.slow
def test_triton_can_be_imported_after_tf_data(data):
    if not importlib.machinery.PathFinder.find_spec("triton"):
        pytest.skip("triton is not installed")
    script = """
import sys
from tokenbeam.dataset import Dataset
list(Dataset.open(sys.argv[1]).tf_data("train", 8))
import triton
"""
    subprocess.run([sys.executable, "-c", script, data.path], check=True)


@pytest.mark.parametrize(
    ("loader", "options", "message"),
    [
        ("numpy", {"batch_size": 0}, "batch_size must be at least 1"),
        ("numpy", {"epochs": 0}, "epochs must be at least 1"),
        ("numpy", {"process_index": 2, "process_count": 2}, "no process 2 among 2"),
        ("numpy", {"names": "hugging_face"}, "Did you mean 'huggingface'"),
        ("numpy", {"names": {"label": "y"}}, "Did you mean 'label_ids'"),
        ("numpy", {"names": {"label_ids": "input_ids"}}, "two features the same name"),
        ("numpy", {"as_stored": "text"}, "as_stored has 'text'"),
        ("torch", {"rank": 0}, "both rank and world_size"),
        ("tf_data", {"input_context": tf.distribute.InputContext(1, 0, 3)}, "for all 3 replicas"),
    ],
)
def test_invalid_options_raise_at_creation(data, loader, options, message):
    with pytest.raises(ConfigError, match=message):
        getattr(data, loader)("train", **{"batch_size": 8} | options)


def test_tf_data_has_static_shapes_and_no_python(data):
    dataset = data.tf_data("train", 16)
    assert dataset.element_spec == {
        name: tf.TensorSpec([16, *feature.shape], tf.int32) for name, feature in data.manifest.features.items()
    }
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    nodes = itertools.chain(graph.node, *(function.node_def for function in graph.library.function))
    operations = {node.op for node in nodes}
    assert {"ParseExampleV2", "ParallelInterleaveDatasetV4"} <= operations
    assert not [name for name in operations if "PyFunc" in name or "Generator" in name]


def test_tf_data_follows_the_schema(data, tmp_path):
    (tmp_path / "transformed_metadata/schema.pbtxt").unlink()
    with pytest.raises(TokenbeamError, match=r"schema\.pbtxt is missing"):
        data.tf_data("train", 8)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")
@pytest.mark.parametrize("persistent", [False, True])
def test_dataloader_workers_reshuffle_each_epoch(data, persistent):
    loader = DataLoader(data.torch("train", 4), batch_size=None, num_workers=2, persistent_workers=persistent)
    first, second = get_example_ids(loader), get_example_ids(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(40))


def test_torch_loader_is_picklable(data):
    assert get_example_ids(pickle.loads(pickle.dumps(data.torch("train", 4)))) == get_example_ids(
        data.torch("train", 4)
    )


@pytest.mark.slow
def test_torch_takes_its_rank_from_torch_distributed(data, tmp_path):
    script = """
import sys, torch
from tokenbeam.dataset import Dataset
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/group", rank=int(sys.argv[2]), world_size=2)
counts = torch.zeros(40, dtype=torch.int64)
for batch in Dataset.open(sys.argv[1]).torch("train", 3):
    step = torch.bincount(batch["example_id"][batch["is_real_example"] == 1], minlength=40)
    torch.distributed.all_reduce(step)  # Fails if the ranks take unequal steps.
    counts += step
torch.distributed.destroy_process_group()
print(counts.tolist())
"""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}  # Loopback.
    with ThreadPoolExecutor() as pool:
        commands = [[sys.executable, "-c", script, tmp_path, rank] for rank in "01"]
        outputs = list(pool.map(partial(subprocess.check_output, text=True, env=environment, timeout=120), commands))
    assert [output.splitlines()[-1] for output in outputs] == [str([1] * 40)] * 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_tf_data_reads_other_stores_in_python(data, monkeypatch, shuffle):
    monkeypatch.setattr("tokenbeam.dataset.storage.is_readable_by_tensorflow", lambda _: False)
    assert sorted(get_example_ids(data.tf_data("dev", 8, shuffle=shuffle))) == list(range(40))
