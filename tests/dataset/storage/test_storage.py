"""The contract of `Store`, tested for every backend."""

import errno
import io
import os
import random
import socket
import threading
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import servers

from tokenbeam.dataset import storage
from tokenbeam.dataset.errors import ConfigError
from tokenbeam.dataset.storage.bucket import CHUNK_BYTES

SLOW = pytest.mark.slow


@pytest.fixture(scope="module", params=["local", pytest.param("gcs", marks=SLOW), pytest.param("s3", marks=SLOW)])
def root(request, tmp_path_factory):
    if request.param == "local":
        yield str(tmp_path_factory.mktemp("store"))
        return
    with getattr(servers, f"serve_{request.param}")() as bucket:
        yield bucket.uri


@pytest.fixture
def directory(root):
    return f"{root}/{uuid.uuid4().hex}"


def list_relative_paths(directory):
    return sorted(entry.path.removeprefix(directory + "/") for entry in storage.walk(directory))


@pytest.mark.parametrize("name", ["ascii", "a b+c%20d#e?f=g&é日本/x.gz"])
@pytest.mark.parametrize("data", [b"", b"\x00some\nbytes\xff"])
def test_file_is_read_listed_and_deleted_as_written(directory, name, data):
    path = f"{directory}/{name}"
    storage.write(path, data)
    assert storage.read(path) == data
    assert storage.stat(path)[:2] == (path, len(data))
    assert list(storage.walk(directory)) == [storage.stat(path)]
    storage.delete([path])
    assert storage.stat(path) is None


def test_operations_on_missing_path(directory):
    assert storage.stat(f"{directory}/no") is None
    assert list_relative_paths(directory) == storage.list_directories(directory) == []
    with pytest.raises(FileNotFoundError) as caught:
        storage.open_stream(f"{directory}/no")
    assert caught.value.filename == f"{directory}/no"
    storage.delete_directory(directory)


def test_directory_is_neither_file_nor_name_prefix(root, directory):
    for name in ["a/1", "a/b/2", "ab/3", "a.txt"]:
        storage.write(f"{directory}/{name}", name)
    assert storage.stat(f"{directory}/a") is storage.stat(root) is None
    assert list_relative_paths(f"{directory}/a") == ["1", "b/2"]
    assert sorted(storage.list_directories(directory)) == ["a", "ab"]
    assert directory.rpartition("/")[2] in storage.list_directories(root)
    storage.delete_directory(f"{directory}/a")
    assert list_relative_paths(directory) == ["a.txt", "ab/3"]


def test_etag_changes_with_content(directory):
    storage.write(f"{directory}/f", "one")
    before = storage.stat(f"{directory}/f")
    storage.write(f"{directory}/f", "two")
    assert storage.stat(f"{directory}/f").etag != before.etag


@pytest.mark.parametrize("size", [10, CHUNK_BYTES + 10])
def test_failed_write_preserves_existing_file(directory, size):
    storage.write(f"{directory}/old", "old")
    for name in ["old", "new"]:
        with pytest.raises(KeyboardInterrupt), storage.create(f"{directory}/{name}") as stream:
            stream.write(bytes(size))
            stream.flush()
            assert storage.stat(f"{directory}/new") is None
            raise KeyboardInterrupt
    assert list_relative_paths(directory) == ["old"]
    assert storage.read(f"{directory}/old") == b"old"


def test_wrapper_may_close_the_stream(directory):
    with storage.create(f"{directory}/f") as stream, io.TextIOWrapper(stream) as text:
        text.write("text")
    assert storage.read(f"{directory}/f") == b"text"


def test_large_file_uses_bounded_memory(directory):
    block = random.Random(0).randbytes(1 << 20)
    count = 8 * CHUNK_BYTES // len(block)
    storage.stat(f"{directory}/large")  # Excludes the client's initialization from the measurement.
    tracemalloc.start()
    try:
        with storage.create(f"{directory}/large") as stream:
            for index in range(count):
                stream.write(bytes([index]) + block[1:])
        with storage.open_stream(f"{directory}/large") as stream:
            for index in range(count):
                assert stream.read(len(block)) == bytes([index]) + block[1:]
            assert stream.read() == b""
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * CHUNK_BYTES
    assert list(storage.walk(directory)) == [storage.stat(f"{directory}/large")]


@pytest.mark.parametrize("size", [0, 999, 1000, 3000, 3500])
def test_stream_seeks_like_a_file(directory, monkeypatch, size):
    monkeypatch.setattr("tokenbeam.dataset.storage.bucket.CHUNK_BYTES", 1000)
    rng = random.Random(size)
    reference = io.BytesIO(rng.randbytes(size))
    storage.write(f"{directory}/f", reference.getvalue())
    with storage.open_stream(f"{directory}/f") as stream:
        for _ in range(40):
            whence, base = rng.choice([(io.SEEK_SET, 0), (io.SEEK_CUR, reference.tell()), (io.SEEK_END, size)])
            offset, count = rng.randrange(size + 50) - base, rng.choice([-1, 1, 700, 2500])
            assert stream.seek(offset, whence) == reference.seek(offset, whence)
            assert stream.read(count) == reference.read(count)
            assert stream.readline() == reference.readline()
            assert stream.tell() == reference.tell()


@pytest.mark.parametrize("data", [b"", b"data"])
def test_link_or_copy_is_idempotent_and_outlives_source(directory, data):
    source, target = f"{directory}/a b+c%20é", f"{directory}/new/d e+f%20é"
    storage.write(source, data)
    storage.write(f"{directory}/existing", "old")
    for path in [target, target, f"{directory}/existing", source]:
        storage.link_or_copy(source, path)
        assert storage.read(path) == data
    storage.write(source, "replaced")
    storage.delete([source])
    with pytest.raises(FileNotFoundError) as caught:
        storage.link_or_copy(source, target)
    assert caught.value.filename == source
    assert storage.read(target) == data
    assert list_relative_paths(directory) == ["existing", "new/d e+f%20é"]


@pytest.mark.parametrize("part_bytes", [5 << 20, 50 << 20], ids=["multipart", "single"])
def test_link_or_copy_transfers_no_content(directory, monkeypatch, part_bytes):
    monkeypatch.setattr("tokenbeam.dataset.storage.s3.COPY_PART_BYTES", part_bytes)
    source, target, data = f"{directory}/source", f"{directory}/target", random.Random(0).randbytes(6 << 20)
    storage.write(source, data)
    byte_counts = []
    send, receive = socket.socket.sendall, socket.socket.recv_into

    def count_sent_bytes(connection, payload):
        byte_counts.append(len(payload))
        send(connection, payload)

    def count_received_bytes(*arguments):
        byte_counts.append(count := receive(*arguments))
        return count

    monkeypatch.setattr(socket.socket, "sendall", count_sent_bytes)
    monkeypatch.setattr(socket.socket, "recv_into", count_received_bytes)
    storage.link_or_copy(source, target)
    assert sum(byte_counts) < 50_000
    assert storage.read(target) == data
    assert os.path.samefile(source, target) if storage.is_local(source) else sum(byte_counts) > len(data)


def test_link_or_copy_copies_without_hard_links(tmp_path, monkeypatch):
    def reject_link(source, target):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", reject_link)
    storage.write(f"{tmp_path}/source", "data")
    storage.link_or_copy(f"{tmp_path}/source", f"{tmp_path}/target")
    assert storage.read(f"{tmp_path}/target") == b"data"
    assert list_relative_paths(str(tmp_path)) == ["source", "target"]


def test_compare_and_swap_requires_current_etag(directory):
    path = f"{directory}/LATEST"
    storage.write(f"{directory}/other", "other")
    assert storage.compare_and_swap(path, b"one", None)
    first = storage.stat(path).etag
    assert not storage.compare_and_swap(path, b"lost", None)
    assert storage.compare_and_swap(path, b"two", first)
    assert not storage.compare_and_swap(path, b"lost", first)
    assert storage.read(path) == b"two"
    second = storage.stat(path).etag
    storage.delete([path])
    assert not storage.compare_and_swap(path, b"lost", second)
    assert storage.stat(path) is None


def test_exactly_one_concurrent_swap_succeeds(directory):
    path, writer_count = f"{directory}/LATEST", 8
    storage.write(f"{directory}/other", "other")
    start = threading.Barrier(writer_count)

    def swap_after_barrier(data, etag):
        start.wait()
        return storage.compare_and_swap(path, data, etag)

    with ThreadPoolExecutor(writer_count) as pool:
        for iteration in range(2 if directory.startswith("s3:") else 10):  # SeaweedFS admits one writer per second.
            entry = storage.stat(path)
            payloads = [f"{iteration}-{writer_index}".encode() for writer_index in range(writer_count)]
            results = list(pool.map(swap_after_barrier, payloads, [entry and entry.etag] * writer_count))
            assert sum(results) == 1
            assert storage.read(path) == payloads[results.index(True)]


def test_list_and_delete_span_several_requests(directory):
    expected = [f"{index:04}" for index in range(1100)]
    for name in expected:
        storage.write(f"{directory}/{name}", "")
    assert list_relative_paths(directory) == expected
    storage.delete(f"{directory}/{name}" for name in ["absent", *expected[1:]])
    assert list_relative_paths(directory) == expected[:1]


def test_unknown_scheme_raises():
    with pytest.raises(ConfigError, match=r"hdfs://.*gs://, s3://"):
        storage.stat("hdfs://cluster/file")


def test_nearby_ranges_share_a_request(directory, monkeypatch):
    path, data = f"{directory}/file", random.Random(0).randbytes(200_000)
    storage.write(path, data)
    store, requests = storage.get_store(path), []
    read_ranges = store.read_ranges
    monkeypatch.setattr(store, "read_ranges", lambda path, ranges: requests.extend(ranges) or read_ranges(path, ranges))
    ranges = [(5, 9), (9, 9), (500, 600), (90_000, 90_001), (199_990, 200_010), (400_000, 400_001)]
    assert storage.read_ranges(path, *zip(*ranges, strict=True)) == [data[start:stop] for start, stop in ranges]
    assert requests == [(5, 600), *ranges[3:]]
    with pytest.raises(FileNotFoundError):
        storage.read_ranges(f"{directory}/missing", [0], [1])


@pytest.mark.parametrize("missing_count", [1, 100])
def test_sizes_of_present_and_missing_files(directory, missing_count):
    contents = {f"{directory}/a/empty": b"", f"{directory}/b/file": b"abc"}
    for path, data in contents.items():
        storage.write(path, data)
    missing_paths = [f"{directory}/a/{index}" for index in range(missing_count)]
    assert storage.get_sizes([*contents, *missing_paths]) == [0, 3] + [None] * missing_count
