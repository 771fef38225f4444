import pickle
import shutil

import grain
import numpy as np
import pytest
from support import synthetic_datasets
from support.builds import CHECKOUT

from tokenbeam.dataset import ConfigError, Dataset, TokenbeamError
from tokenbeam.dataset.ragged import Ragged
from tokenbeam.dataset.record_source import RecordSource

RECORD_COUNT = 48
COLUMNS = synthetic_datasets.make_classification_columns(RECORD_COUNT)
NO_PREFETCH = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def write_dataset(directory, **options):
    return synthetic_datasets.write_dataset(directory, {"train": COLUMNS}, shards=[20, 0, 1, 27], **options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize(
    "options", [{}, {"compression": "gzip"}, {"format": "array_record"}, {"format": "parquet"}], ids=str
)
def test_every_format_has_random_access(tmp_path, options):
    dataset = write_dataset(tmp_path, **options).grain("train")
    batch = dataset.shuffle(seed=0).batch(RECORD_COUNT)[0]
    order = batch["example_id"]
    assert sorted(order) == list(range(RECORD_COUNT)) != order.tolist()
    assert batch.keys() == COLUMNS.keys()
    for name, values in COLUMNS.items():
        np.testing.assert_array_equal(batch[name], values[order].astype(np.int32), strict=True)
    # Grain's transformations pass these indices to the hook for batched reads.
    records = pickle.loads(pickle.dumps(dataset)).repeat()._getitems([47, 20, 3, 20, 48 + 21, 19])
    assert [record["example_id"] for record in records] == [47, 20, 3, 20, 21, 19]


def test_features_keep_their_stored_lengths_and_types(tmp_path):
    data = synthetic_datasets.write_dataset(tmp_path, {"train": synthetic_datasets.make_mixed_columns()})
    dataset = data.grain("train", as_stored=["user", "text", "tags"], names={"clicks": "events"})
    for records in [dataset[index] for index in range(3)], dataset._getitems(range(3)):
        assert [record["events"].tolist() for record in records] == [[1, 300], [], [5]]
        assert [record["tags"].tolist() for record in records] == [["a", ""], [], ["b"]]
        assert (records[0]["text"], records[0]["user"], records[0]["score"]) == ("naïve", -(2**63), 0.5)
        assert len(records[0]) == len(data.manifest.features)
    with pytest.raises(TokenbeamError, match="does not fit int32"):
        data.grain("train")[0]


def test_unpadded_documents_feed_grains_packer(tmp_path):
    columns = {"input_ids": Ragged.from_lists([[5, 6, 7], [8], [9, 10]], np.int64)}
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, task="causal_lm")
    packer = grain.experimental.FirstFitPackIterDataset(
        data.grain("train").to_iter_dataset(NO_PREFETCH), length_struct={"input_ids": 6}, num_packing_bins=1
    )
    (record,) = packer
    assert record["input_ids"].tolist() == [5, 6, 7, 8, 9, 10]
    assert record["input_ids_segment_ids"].tolist() == [1, 1, 1, 2, 3, 3]
    assert synthetic_datasets.convert_to_lists(data.grain("train", names="huggingface")[2]) == {
        "input_ids": [9, 10],
        "labels": [9, 10],
    }


def test_huggingface_names_equal_the_loaders_unless_records_are_packed(data, tmp_path):
    expected = next(iter(data.numpy("train", 8, shuffle=False, names="huggingface")))
    actual = data.grain("train", names="huggingface").batch(8)[0]
    assert synthetic_datasets.convert_to_lists(actual) == synthetic_datasets.convert_to_lists(expected)
    columns = dict.fromkeys(("input_ids", "input_mask", "segment_ids", "positions"), COLUMNS["input_mask"])
    packed = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, task="causal_lm")
    with pytest.raises(ConfigError, match="use_cache=False"):
        packed.grain("train", names="huggingface")


def read_global_batches(data, host_count, step_count, state=None):
    """Return the sorted example ids of each step over all hosts, and the state after those steps."""
    steps = [[] for _ in range(step_count)]
    for host in range(host_count):
        dataset = data.grain("train").shuffle(seed=3).repeat()
        shard = grain.sharding.ShardOptions(host, host_count)
        iterator = iter(grain.experimental.ElasticIterator(dataset, 12, shard, read_options=NO_PREFETCH))
        if state:
            iterator.set_state(state)
        for step in steps:
            step += next(iterator)["example_id"].tolist()
    return [*map(sorted, steps)], iterator.get_state()


def test_elastic_iterator_resumes_on_another_host_count(data):
    expected, _ = read_global_batches(data, 1, 8)
    first, state = read_global_batches(data, 4, 3)
    second, state = read_global_batches(data, 3, 2, state)
    third, _ = read_global_batches(data, 2, 3, state)
    assert first + second + third == expected
    for epoch in expected[:4], expected[4:]:
        assert sorted(np.ravel(epoch)) == list(range(RECORD_COUNT))
    assert expected[:4] != expected[4:]


def test_a_batch_takes_one_read_after_transformations(data, monkeypatch):
    dataset = data.grain("train").seed(1).shuffle().map(lambda record: record["example_id"]).repeat(3)[5::2]
    expected = [dataset[index] for index in range(len(dataset))]
    read_sizes, read_batch = [], RecordSource.read_batch

    def record_read(source, indices, integer_type):
        read_sizes.append(len(indices))
        return read_batch(source, indices, integer_type)

    monkeypatch.setattr(RecordSource, "read_batch", record_read)
    assert np.concatenate([*dataset.batch(32).to_iter_dataset(NO_PREFETCH)]).tolist() == expected
    read_global_batches(data, 2, 1)
    assert read_sizes == [32, 32, 6, 6, 6]


def create_iterator(data, worker_count=0):
    sampler = grain.samplers.IndexSampler(RECORD_COUNT, shuffle=True, seed=0, num_epochs=1)
    return iter(grain.DataLoader(data_source=data.grain("train"), sampler=sampler, worker_count=worker_count))


def test_checkpoint_fits_a_moved_version_and_no_other(data, tmp_path):
    iterator = create_iterator(data)
    next(iterator)
    state, moved = iterator.get_state(), Dataset.open(shutil.copytree(data.path, tmp_path / "moved"))
    resumed = create_iterator(moved)
    resumed.set_state(state)
    assert [record["example_id"] for record in resumed] == [record["example_id"] for record in iterator]
    moved.manifest.version = "20270103T170000Z-00000000"
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        create_iterator(moved).set_state(state)


@pytest.mark.slow
def test_worker_processes_read_a_dataset_that_was_already_used(data):
    dataset = data.grain("train").shuffle(seed=0)
    expected = [record["example_id"] for record in dataset]
    workers = dataset.batch(5).to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(num_workers=2))
    assert [index for batch in workers for index in batch["example_id"].tolist()] == expected


def test_released_version_without_an_index():
    data = Dataset.open(CHECKOUT / "tests/dataset/released/format-1")
    dataset = data.grain("train")
    expected = data.head("train", len(dataset))["input_ids"].tolist()
    assert [record["input_ids"].tolist() for record in dataset[::-1]] == expected[::-1]


def test_missing_shard_is_reported_at_once(data, tmp_path):
    copy = Dataset.open(shutil.copytree(data.path, tmp_path / "copy"))
    (tmp_path / "copy" / copy.split("train").shards[-1].path).unlink()
    with pytest.raises(TokenbeamError, match=r"00003-of-00004\.tfrecord is missing"):
        copy.grain("train")
