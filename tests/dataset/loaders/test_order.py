"""The global order, and that every loader yields it on any number of hosts."""

import hashlib
import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import synthetic_datasets
from support.loaders import FORMATS, PADDING, get_global_batches, get_record_ids

from tokenbeam.dataset import storage
from tokenbeam.dataset.loaders import order, partitions
from tokenbeam.dataset.loaders.arrays import select_records
from tokenbeam.dataset.loaders.order import GlobalOrder
from tokenbeam.dataset.manifest import Segment, Shard, Split

SHARDS = st.lists(st.integers(0, 70), min_size=1, max_size=4)


def compute_epoch(global_order, epoch):
    """Returns the record indices of `epoch`, as a matrix of steps by rows."""
    matrices, step_count = [], global_order.step_count
    for _, window, steps in order.split_by_window(range(step_count), step_count, global_order.window_steps):
        indices, rows = select_records(global_order, epoch, window, steps, range(global_order.batch_size))
        matrices.append(np.full((len(steps), global_order.batch_size), PADDING))
        matrices[-1].flat[rows] = indices
    return np.concatenate(matrices)


@settings(max_examples=60)
@given(st.integers(1, 3000), st.integers(1, 40), st.sampled_from([24, 48]), st.integers(), st.integers(0, 10**6))
def test_epoch_has_each_record_once_and_ends_with_padding(record_count, batch_size, window_steps, seed, epoch):
    indices = compute_epoch(GlobalOrder(record_count, batch_size, window_steps, seed), epoch).ravel().tolist()
    assert sorted(indices[:record_count]) == list(range(record_count))
    assert indices[record_count:] == [PADDING] * (-record_count % batch_size)


def test_order_is_pinned(tmp_path):
    """A change of these values makes existing checkpoints repeat and skip records."""
    data = synthetic_datasets.write_dataset(tmp_path, {"train": synthetic_datasets.make_classification_columns(10)})
    expected = [[0, 7, 3, 5], [2, 8, 4, 6], [1, 9, -1, -1], [1, 7, 4, 5], [0, 8, 3, 6], [2, 9, -1, -1]]
    assert get_record_ids(data.numpy("train", 4, seed=7, epochs=2)) == expected
    assert order.estimate_record_bytes(data.manifest, data.split("train")) == 103
    assert order.count_shuffled_window_steps(103, 256) == 1272
    indices = compute_epoch(GlobalOrder(10_007, 36, 72, seed=-1), epoch=3)
    assert hashlib.sha256(str(indices.tolist()).encode()).hexdigest()[:16] == "ea269d01711ec75f"


def test_any_step_of_ten_billion_records_is_computed_directly():
    global_order = GlobalOrder(10**10, 1024, 48, seed=0)
    last_window = (global_order.step_count - 1) // 48
    for epoch, window in (0, 0), (10**6, last_window):
        indices, _ = select_records(global_order, epoch, window, range(1), range(1024))
        assert len(set(indices.tolist())) == 1024 and 0 <= indices[0] < 10**9 and 9 * 10**9 < indices[-1] < 10**10


def test_epochs_differ_in_batches_and_in_each_hosts_records():
    epochs = [compute_epoch(GlobalOrder(64_000, 64, 240, seed=0), epoch) for epoch in range(12)]
    host_overlaps = []
    for first, second in itertools.pairwise(epochs):
        second_steps = np.argsort(second.ravel())[first] // 64  # For each batch, its records' steps in `second`.
        assert np.mean([len(set(steps)) for steps in second_steps.tolist()]) > 56
        host_overlaps.append(np.isin(first[:, :16], second[:, :16]).mean())
    assert 0.15 < np.mean(host_overlaps) < 0.35 and max(host_overlaps) < 0.7


@pytest.mark.parametrize("worker_count", [1, 2, 3, 4, 6, 8])
@pytest.mark.parametrize("host_count", [1, 3, 16, 48])
def test_reader_gets_few_runs_of_records(host_count, worker_count):
    global_order, rows = GlobalOrder(10**7, 96, 480, seed=0), range(96 // host_count)
    indices, _ = select_records(global_order, 0, 5, range(worker_count - 1, 480, worker_count), rows)
    run_count = 1 + np.count_nonzero(np.diff(indices) > 1)
    assert len(indices) / run_count >= 480 // order.PHASE_COUNT * 2


def assert_evenly_spread(is_member):
    """`is_member` marks one segment in a matrix of steps by rows. Allows the deviation of a global shuffle."""
    parts = [*np.array_split(is_member, 8)]  # Parts of the epoch.
    parts += [
        part for count in (3, 16, is_member.shape[1]) for part in np.array_split(is_member, count, axis=1)
    ]  # Hosts.
    parts += [is_member[worker::count] for count in (2, 3, 5, 8) for worker in range(count)]
    for part in parts:
        expected = part.size * is_member.mean()
        assert abs(part.sum() - expected) <= 4 * math.sqrt(expected) + 3


@settings(max_examples=10)
@given(
    st.lists(st.integers(1, 600), min_size=1, max_size=partitions.MAX_PARTITIONS - 1),
    st.integers(20_000, 30_000),
    st.integers(16, 70),
    st.sampled_from([24, 72]),
    st.integers(0, 1000),
)
@example([256], 99 * 256, 64, 24, 0)  # Every 100th position of the virtual order is the same row of a stream.
def test_partitions_are_spread_over_the_epoch_and_hosts_and_workers(sizes, last_size, batch_size, window_steps, epoch):
    record_count = sum(sizes) + last_size
    indices = compute_epoch(GlobalOrder(record_count, batch_size, window_steps, 0, tuple(sizes)), epoch)
    np.testing.assert_array_equal(np.sort(indices.ravel()[:record_count]), np.arange(record_count))
    for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        is_member = (start <= indices) & (indices < stop)
        assert_evenly_spread(is_member)
        assert is_member.mean(axis=1).max() < 0.4


def test_order_of_partitions_is_pinned_and_does_not_overflow():
    indices = compute_epoch(GlobalOrder(10_007, 36, 72, -1, (5, 300)), epoch=3)
    assert hashlib.sha256(str(indices.tolist()).encode()).hexdigest()[:16] == "e73dcbd8afb5a0d8"
    global_order = GlobalOrder(10**12, 1024, 48, 0, (10**10, 4 * 10**11))
    indices, _ = select_records(global_order, 7, 10**7, range(48), range(1024))
    counts, _ = np.histogram(np.unique(indices), [0, 10**10, 41 * 10**10, 10**12])
    np.testing.assert_allclose(counts, np.array([0.01, 0.4, 0.59]) * 48 * 1024, atol=32)


def test_largest_segments_share_a_partition_and_are_interleaved_by_shard():
    shard_counts = [8] * 100 + [1] * 10 + [40] + [8] * 100
    shards = [
        Shard.model_construct(path=f"{segment}/{index}", records=1000 if shard_count > 1 else 10)
        for segment, shard_count in enumerate(shard_counts)
        for index in range(shard_count)
    ]
    segments = [Segment.model_construct(shard_count=shard_count) for shard_count in shard_counts]
    *small, shared = partitions.partition_shards(Split.model_construct(shards=shards, segments=segments))
    assert [partition[0].path for partition in small] == [f"{segment}/0" for segment in (*range(100, 110), 0)]
    assert sorted(shard.path for shard in itertools.chain(shared, *small)) == sorted(shard.path for shard in shards)
    for part in np.array_split([int(shard.path.split("/")[0]) for shard in shared], 4):
        counts = np.bincount(part, minlength=len(shard_counts))
        assert np.abs(counts - np.array(shard_counts) / 4)[np.r_[1:100, 110:211]].max() <= 1


@settings(max_examples=4)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=15), st.sampled_from(FORMATS), st.integers(0, 50))
@example([30, 0], "tfrecord", 0)
@example([*range(15, 0, -1)], "gzip", 7)
@pytest.mark.usefixtures("small_windows")
def test_segments_resume_on_any_host_count(write_numbered_dataset, shards, format_name, start_step):
    data, record_count = write_numbered_dataset(shards, format_name, is_segmented=True), sum(shards)
    expected = get_record_ids(data.numpy("train", 6, epochs=3))
    assert sorted([*itertools.chain(*expected)][:record_count]) == list(range(record_count))
    start_step %= max(1, len(expected))
    loaders = [data.torch("train", 2, rank=rank, world_size=3, epochs=3, start_step=start_step) for rank in range(3)]
    assert get_global_batches(loaders) == expected[start_step:]
    stored_order = itertools.chain(*get_record_ids(data.numpy("train", 6, shuffle=False)))
    assert list(stored_order)[:record_count] == list(range(record_count))
    if np.count_nonzero(shards) < 2:
        assert expected == get_record_ids(write_numbered_dataset(shards).numpy("train", 6, epochs=3))


def assert_batches_match_records(batches, record_count):
    stored = synthetic_datasets.make_classification_columns(record_count)
    for batch in batches:
        batch = {name: np.asarray(values) for name, values in batch.items()}
        is_real = batch["is_real_example"] == 1
        assert not batch["input_mask"][~is_real].any()
        for name, values in stored.items():
            np.testing.assert_array_equal(batch[name][is_real], values[batch["example_id"][is_real]])


@settings(max_examples=15)
@given(SHARDS, st.integers(1, 7), st.integers(1, 5), st.booleans(), st.sampled_from(FORMATS))
@example([1], 2, 3, True, "tfrecord")
@example([0], 2, 2, True, "gzip")
@example([70, 0, 65], 1, 2, True, "gzip")
@pytest.mark.usefixtures("small_windows")
def test_hosts_yield_the_same_global_batches_in_any_format(
    write_numbered_dataset, shards, batch_size, host_count, shuffle, format_name
):
    data, global_batch_size = write_numbered_dataset(shards, format_name), batch_size * host_count
    options = {"shuffle": shuffle, "epochs": 2}
    loaders = [
        data.numpy("train", batch_size, process_index=host, process_count=host_count, **options)
        for host in range(host_count)
    ]
    batches_by_host = list(map(list, loaders))
    assert_batches_match_records(itertools.chain(*batches_by_host), sum(shards))
    expected = get_record_ids(write_numbered_dataset([sum(shards)]).numpy("train", global_batch_size, **options))
    assert get_global_batches(batches_by_host) == expected
    assert {len(loader) for loader in loaders} == {len(expected), 2 * data.steps_per_epoch("train", global_batch_size)}
    first_epoch = list(itertools.chain(*expected))[: sum(shards)]
    assert (sorted(first_epoch) if shuffle else first_epoch) == list(range(sum(shards)))


def assert_tf_data_matches_numpy(data, batch_size, host_count, replica_count, **options):
    """Compares two iterations. `batch_size` is that of a replica, and `replica_count` that of a host."""
    global_batch_size = batch_size * host_count * replica_count
    reference = data.numpy("train", global_batch_size, **options)
    contexts = [tf.distribute.InputContext(host_count, host, host_count * replica_count) for host in range(host_count)]
    datasets = [data.tf_data("train", global_batch_size, input_context=context, **options) for context in contexts]
    for _ in range(2):
        batches_by_host = list(map(list, datasets))
        assert_batches_match_records(itertools.chain(*batches_by_host), data.split("train").records)
        replicas = [batches[replica::replica_count] for batches in batches_by_host for replica in range(replica_count)]
        assert get_global_batches(replicas) == get_record_ids(reference)
    if not options.get("start_step"):
        assert {len(dataset) for dataset in datasets} == {len(reference) * replica_count}


@pytest.mark.parametrize(
    ("shards", "format_name", "layout", "options"),
    [
        ([250, 0, 240], "tfrecord", (9, 2, 1), {"start_step": 53}),
        pytest.param([500, 490], "tfrecord", (3, 3, 2), {"epochs": 2, "start_step": 81}, marks=pytest.mark.slow),
        pytest.param([12, 11], "gzip", (2, 2, 1), {"shuffle": False, "drop_remainder": True}, marks=pytest.mark.slow),
        ([12, 11], "parquet", (2, 1, 2), {"start_step": 7}),
    ],
)
@pytest.mark.usefixtures("small_windows")
def test_tf_data_has_the_order_of_numpy(write_numbered_dataset, shards, format_name, layout, options):
    assert_tf_data_matches_numpy(write_numbered_dataset(shards, format_name), *layout, **options)


@pytest.mark.parametrize(
    ("shards", "format_name", "layout", "start_step"),
    [
        ([500, 3, 0, 420, 38], "tfrecord", (10, 2, 1), 30),  # Some streams have only padding in the last window.
        pytest.param([*range(30, 15, -1)], "gzip", (3, 1, 1), 0, marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("small_windows")
def test_tf_data_interleaves_segments_as_numpy_does(write_numbered_dataset, shards, format_name, layout, start_step):
    data = write_numbered_dataset(shards, format_name, is_segmented=True)
    assert_tf_data_matches_numpy(data, *layout, start_step=start_step)


@pytest.mark.slow
@settings(max_examples=3)
@given(
    SHARDS,
    st.sampled_from(FORMATS),
    st.tuples(st.integers(1, 7), st.integers(1, 3), st.integers(1, 2)),
    st.booleans(),
    st.integers(1, 2),
    st.integers(0, 150),
)
@example([1], "tfrecord", (2, 2, 2), True, 1, 0)
@example([0], "tfrecord", (2, 2, 1), True, 2, 0)
@example([70, 0, 27], "gzip", (2, 2, 1), True, 1, 49)
@example([70, 27], "tfrecord", (2, 1, 1), False, 1, 90)
@pytest.mark.usefixtures("small_windows")
def test_tf_data_has_the_order_of_numpy_for_any_layout(
    write_numbered_dataset, shards, format_name, layout, shuffle, epochs, start_step
):
    data = write_numbered_dataset(shards, format_name)
    assert_tf_data_matches_numpy(data, *layout, shuffle=shuffle, epochs=epochs, start_step=start_step)


@pytest.fixture(scope="module")
def long_records(tmp_path_factory):
    columns = synthetic_datasets.make_classification_columns(9600, length=128)
    return synthetic_datasets.write_dataset(tmp_path_factory.mktemp("data"), {"train": columns}, shards=[9000, 600])


@pytest.fixture
def read_sizes(monkeypatch):
    """The size of each range that is read from a local file."""
    sizes, store_type = [], type(storage.get_store(""))
    read_ranges = store_type.read_ranges

    def record_sizes(self, path, ranges):
        responses = read_ranges(self, path, ranges)
        sizes.extend(map(len, responses))
        return responses

    monkeypatch.setattr(store_type, "read_ranges", record_sizes)
    return sizes


@pytest.mark.parametrize(("shuffle", "segments"), [(True, [2]), (True, [1, 1]), (False, [2])])
@pytest.mark.parametrize("host_count", [3, 16, 48])
def test_host_reads_its_fraction_of_the_bytes(long_records, read_sizes, host_count, shuffle, segments):
    data = synthetic_datasets.assign_segments(long_records, segments)
    list(data.numpy("train", 96 // host_count, shuffle=shuffle, process_index=1, process_count=host_count))
    index_bytes = (
        0 if shuffle else sum(shard.index.bytes for shard in data.manifest.shards)
    )  # Nearby entries share a read.
    assert math.isclose(sum(read_sizes) - index_bytes, data.manifest.bytes / host_count, rel_tol=0.15)
    assert not shuffle or len(read_sizes) < 9600 / host_count / 2


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_shard_without_index_is_not_reread_for_each_window(tmp_path, monkeypatch, read_sizes, compression):
    monkeypatch.setattr(order, "WINDOW_BYTES", 1)
    monkeypatch.setattr("tokenbeam.dataset.codec.tfrecord_reader._SCAN_BYTES", 4096)
    monkeypatch.setattr("tokenbeam.dataset.codec.tfrecord_reader._MIN_CHUNK_BYTES", 512)
    columns = synthetic_datasets.make_classification_columns(24 * 128 * 8)
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, compression=compression)
    expected = compute_epoch(GlobalOrder(24 * 128 * 8, 128, 24, seed=0), 0).tolist()
    data.manifest.shards[0].index = None
    assert get_record_ids(data.numpy("train", 128)) == expected
    assert data.manifest.bytes <= sum(read_sizes) < 3 * data.manifest.bytes


def test_small_gzip_segments_are_not_reread_for_each_window(write_numbered_dataset, monkeypatch, read_sizes):
    monkeypatch.setattr(order, "WINDOW_BYTES", 1)
    monkeypatch.setattr("tokenbeam.dataset.codec.tfrecord_reader._MIN_CHUNK_BYTES", 64)
    data = write_numbered_dataset([20_000, 2000, 2000], "gzip", is_segmented=True)
    assert len(list(data.numpy("train", 64))) > 15 * order.PHASE_COUNT
    assert data.manifest.bytes <= sum(read_sizes) < 3 * data.manifest.bytes
