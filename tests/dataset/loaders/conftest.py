import functools

import pytest
from support import synthetic_datasets

from tokenbeam.dataset.loaders import arrays, order, records, schedule


@pytest.fixture(scope="module")
def write_numbered_dataset(tmp_path_factory):
    """A function that writes a train split with `shards` records in each shard. `example_id` is the stored index.

    With `is_segmented`, each shard is a segment.
    """

    @functools.cache
    def write_dataset(shards, format_name, is_segmented):
        options = {"compression": "gzip"} if format_name == "gzip" else {"format": format_name}
        splits = {"train": synthetic_datasets.make_classification_columns(sum(shards))}
        data = synthetic_datasets.write_dataset(tmp_path_factory.mktemp("data"), splits, shards=shards, **options)
        return synthetic_datasets.assign_segments(data, [1] * len(shards)) if is_segmented else data

    return lambda shards, format_name="tfrecord", is_segmented=False: write_dataset(
        tuple(shards), format_name, is_segmented
    )


@pytest.fixture
def small_windows(monkeypatch):
    """Makes a few records span several windows, reads and chunks."""
    monkeypatch.setattr(order, "WINDOW_BYTES", 1)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 1000)
    for module in records, schedule:
        monkeypatch.setattr(module, "READ_BYTES", 3000)
    monkeypatch.setattr("tokenbeam.dataset.codec.tfrecord_reader._SCAN_BYTES", 500)
    monkeypatch.setattr("tokenbeam.dataset.loaders.tf_storage._BLOCK_BYTES", 600)
    monkeypatch.setattr("tokenbeam.dataset.loaders.tf_order._SPAN_WINDOWS", 2)
