import errno
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import synthetic_datasets

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.codec.base import RecordBatch
from tokenbeam.dataset.codec.example_encoder import encode_examples
from tokenbeam.dataset.codec.shard_files import write_shard_files
from tokenbeam.dataset.codec.shard_formats import get_shard_format, open_shard
from tokenbeam.dataset.codec.tfrecord import CorruptRecordError
from tokenbeam.dataset.ragged import Ragged
from tokenbeam.dataset.verify import verify_version

RECORD_FORMATS = [("tfrecord", "none"), ("tfrecord", "gzip"), ("array_record", "none"), ("parquet", "none")]


def to_lists(column):
    if isinstance(column, Ragged):
        return column.to_lists()
    return column.tolist() if isinstance(column, np.ndarray) else column.to_pylist()


@pytest.mark.parametrize(("format", "compression"), RECORD_FORMATS)
@pytest.mark.parametrize("runs", [[(0, 3)], [(0, 1), (2, 3)], [(1, 1), (1, 2)], []])
def test_reader_returns_runs_of_records(tmp_path, format, compression, runs):
    columns = synthetic_datasets.make_mixed_columns()
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, format=format, compression=compression)
    reader = pickle.loads(pickle.dumps(open_shard(data.path, data.manifest, data.manifest.shards[0])))
    actual = reader.read_columns(*np.array(runs, np.int64).reshape(-1, 2).T)
    assert list(actual) == list(columns)
    for name, column in columns.items():
        assert to_lists(actual[name]) == [row for start, stop in runs for row in to_lists(column)[start:stop]]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_tensorflow_reads_tfrecord_shard_and_index(tmp_path, compression):
    columns = synthetic_datasets.make_mixed_columns()
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, compression=compression)
    [shard] = data.manifest.shards
    dataset = tf.data.TFRecordDataset(f"{data.path}/{shard.path}", get_shard_format(data.manifest).tf_compression_type)
    records = list(dataset.as_numpy_iterator())
    assert len(records) == 3 and list(tmp_path.glob("train/*")) == list(tmp_path.rglob("*.tfrecord*"))
    assert (shard.index is None) == (compression == "gzip")
    if shard.index:
        offsets = tf.io.decode_raw(tf.io.read_file(f"{data.path}/{shard.index.path}"), tf.int64).numpy()
        stored = (tmp_path / shard.path).read_bytes()
        assert [stored[offsets[index] + 12 : offsets[index + 1] - 4] for index in range(3)] == records
        assert offsets[-1] == len(stored)


DOCUMENT_COUNT = 4000
FORMATS = ["tfrecord", "array_record", "parquet", "megatron"]


def write_documents(directory, documents, format, shards=None):
    return synthetic_datasets.write_dataset(
        directory, {"train": {"input_ids": documents}}, shards=shards, task="causal_lm", format=format
    )


@pytest.fixture(scope="module")
def documents():
    """Documents whose records have sizes of one to three varint bytes, and one that spans several Riegeli blocks."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 400, DOCUMENT_COUNT)
    lengths[1234] = 70_000
    return Ragged.from_lengths(random.integers(0, synthetic_datasets.VOCAB_SIZE, lengths.sum(), np.uint16), lengths)


@pytest.fixture(scope="module", params=FORMATS)
def data(request, tmp_path_factory, documents):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenbeam.dataset.codec.megatron._INDEX_BATCH_SIZE", 1000)
        return write_documents(tmp_path_factory.mktemp(request.param), documents, request.param)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, DOCUMENT_COUNT), st.integers(0, DOCUMENT_COUNT)), min_size=1, max_size=6))
def test_reader_returns_any_runs_of_a_large_shard(data, documents, pairs):
    starts, stops = np.sort(np.ravel(pairs)).reshape(-1, 2).T
    actual = open_shard(data.path, data.manifest, data.manifest.shards[0]).read_columns(starts, stops)["input_ids"]
    expected = documents.take(np.concatenate(list(map(np.arange, starts, stops))))
    assert np.array_equal(actual.offsets, expected.offsets) and np.array_equal(actual.values, expected.values)


def write_with_library(path, documents):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
    for record in encode_examples({"input_ids": documents}).to_pylist():
        writer.write(record)
    writer.close()
    return path.read_bytes()


@pytest.mark.parametrize("count", [0, 1, DOCUMENT_COUNT])
def test_array_record_has_the_bytes_of_the_library(tmp_path, documents, count):
    documents = documents.take(np.arange(count))
    [shard] = write_documents(tmp_path, documents, "array_record").manifest.shards
    assert (tmp_path / shard.path).read_bytes() == write_with_library(tmp_path / "expected", documents)


def test_array_record_is_written_and_read_at_block_boundaries(tmp_path):
    """The first block header falls at every position from the end of the first record to the end of the footer."""
    manifest = write_documents(tmp_path, Ragged.from_lists([[1]], np.uint16), "array_record").manifest
    options = {"split": "train", "shard_index": 0, "shard_count": 1, "tokenizer": manifest.tokenizer}
    for length in range(65_110, 65_420):
        documents = Ragged.from_lengths(np.arange(length + 3, dtype=np.uint16) % 100, np.array([length, 3]))
        batches = [RecordBatch({"input_ids": documents}, manifest.features)]
        shard = write_shard_files(str(tmp_path), get_shard_format(manifest), batches, default_features={}, **options)
        assert (tmp_path / shard.path).read_bytes() == write_with_library(tmp_path / "expected", documents), length
        actual = open_shard(str(tmp_path), manifest, shard).read_columns(np.array([0, 1]), np.array([1, 2]))
        assert np.array_equal(actual["input_ids"].values, documents.values)


def test_array_record_library_and_tfds_read_the_shards(tmp_path):
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordReader

    columns = synthetic_datasets.make_classification_columns(5)
    data = synthetic_datasets.write_dataset(tmp_path, {"train": columns}, shards=[2, 0, 3], format="array_record")
    readers = [ArrayRecordReader(f"{data.path}/{shard.path}") for shard in data.manifest.shards]
    assert [record for reader in readers for record in reader.read_all()] == encode_examples(columns).to_pylist()
    assert readers[0].writer_options_string().startswith("group_size:1,")
    source = tfds.builder_from_directory(data.path).as_data_source("train")
    assert [record["input_ids"].tolist() for record in source] == columns["input_ids"].tolist()


def test_full_disk_raises_its_error_and_leaves_no_file(data, documents, tmp_path, monkeypatch):
    def raise_error(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tokenbeam.dataset.storage.evict_page_cache", raise_error)
    with pytest.raises(OSError, match="No space left"):
        write_documents(tmp_path, documents, data.manifest.format)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_bytes_are_repeatable(data, documents, tmp_path):
    assert write_documents(tmp_path, documents, data.manifest.format).manifest.shards == data.manifest.shards


@pytest.mark.parametrize("format", FORMATS)
def test_version_with_empty_shard_is_valid(tmp_path, documents, format):
    assert verify_version(write_documents(tmp_path, documents, format, [1, 0, DOCUMENT_COUNT - 1])) == []


@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_verify_reports_a_flipped_byte_in_any_file(data, tmp_path, fraction):
    [shard] = data.manifest.shards
    for file in filter(None, [shard, shard.index]):
        copy = Dataset.open(shutil.copytree(data.path, tmp_path / file.checksum[-8:]))
        flip_byte(f"{copy.path}/{file.path}", int(fraction * (file.bytes - 1)))
        [problem] = verify_version(copy)
        assert problem.startswith(f"{file.path} is corrupt")


def test_verify_reports_a_missing_index_and_an_unlisted_shard(data, tmp_path):
    copy, [shard] = Dataset.open(shutil.copytree(data.path, tmp_path / "copy")), data.manifest.shards
    unlisted_path = shard.path.replace("00000", "00001")
    shutil.copy(f"{copy.path}/{shard.path}", f"{copy.path}/{unlisted_path}")
    expected = [f"{unlisted_path} is not in the manifest"]
    if shard.index:
        (tmp_path / "copy" / shard.index.path).unlink()
        expected.insert(0, f"{shard.index.path} is missing.")
    assert [problem.partition(",")[0] for problem in verify_version(copy)] == expected


def test_reader_detects_corruption(data, tmp_path):
    """A Megatron shard has no CRC, but its index must be consistent."""
    copy, [shard] = Dataset.open(shutil.copytree(data.path, tmp_path / "copy")), data.manifest.shards
    file = shard.index if data.manifest.format == "megatron" else shard
    flip_byte(f"{copy.path}/{file.path}", file.bytes // 2)
    with pytest.raises(CorruptRecordError):
        open_shard(copy.path, copy.manifest, shard).read_columns(np.array([0]), np.array([DOCUMENT_COUNT]))


def flip_byte(path, position):
    with open(path, "r+b") as stream:
        stream.seek(position)
        [value] = stream.read(1)
        stream.seek(position)
        stream.write(bytes([value ^ 1]))
