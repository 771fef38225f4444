"""Failures that are specific to object stores."""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from support import servers

from tokenbeam.dataset import storage
from tokenbeam.dataset.errors import TokenbeamError
from tokenbeam.dataset.storage import gcs

pytestmark = pytest.mark.slow

OPERATIONS = {
    "stat": storage.stat,
    "walk": lambda path: list(storage.walk(path)),
    "directories": storage.list_directories,
    "read": storage.read,
    "write": lambda path: storage.write(path, "data"),
    "swap": lambda path: storage.compare_and_swap(path, b"data", None),
    "delete": lambda path: storage.delete([path]),
}


@pytest.fixture(scope="module", params=[servers.serve_gcs, servers.serve_s3])
def bucket(request):
    with request.param() as bucket:
        yield bucket


def set_endpoint(port):
    names = ["AWS_ENDPOINT_URL_S3", "STORAGE_EMULATOR_HOST"]
    return servers.set_environment(dict.fromkeys(names, f"http://127.0.0.1:{port}"))


@contextmanager
def serve_responses(get_response, stalls=False):
    """Point the clients at a loopback server that replies with `get_response()`: status, body, Content-Length.

    If it `stalls`, the connection stays open after an incomplete body, until the client closes it.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, length = get_response()
            self.send_response(status)
            for name, value in {"Content-Length": length, "ETag": '"1"', "X-Goog-Generation": 1}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
            if stalls and len(body) < length:
                self.rfile.read()

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, set_endpoint(server.server_port):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


def assert_operations_raise(path, message, operations=OPERATIONS):
    for name in operations:
        with pytest.raises(TokenbeamError, match=message) as caught:
            OPERATIONS[name](path)
        assert path in str(caught.value)
        assert "dummy" not in str(caught.value)


def test_directory_markers_are_not_files(bucket):
    for name in ["", "empty/", "file"]:
        storage.write(f"{bucket.uri}/marked/{name}", "")
    assert [entry.path for entry in storage.walk(f"{bucket.uri}/marked")] == [f"{bucket.uri}/marked/file"]


@pytest.mark.parametrize("new_size", [10, 50_000])
def test_read_raises_if_object_is_replaced(bucket, monkeypatch, new_size):
    monkeypatch.setattr("tokenbeam.dataset.storage.bucket.CHUNK_BYTES", 1000)
    storage.write(f"{bucket.uri}/replaced", b"a" * 50_000)
    with storage.open_stream(f"{bucket.uri}/replaced") as stream:
        storage.write(f"{bucket.uri}/replaced", b"b" * new_size)
        with pytest.raises(TokenbeamError, match="was replaced while it was read"):
            stream.read()


def test_missing_bucket_raises(bucket):
    # Only reads are tested, because SeaweedFS creates a bucket on the first write.
    assert_operations_raise(f"{bucket.uri}-absent/file", "no such bucket", ["stat", "walk", "directories", "read"])


def test_invalid_bucket_name_raises(bucket):
    assert_operations_raise(f"{bucket.uri} !/file", "not a valid name", ["stat", "read", "write"])


def test_denied_access_raises(bucket):
    with serve_responses(lambda: (403, b"", 0)):
        assert_operations_raise(f"{bucket.uri}/file", "access is denied")


def test_unreachable_server_raises(bucket, monkeypatch):
    monkeypatch.setattr(gcs, "RETRY", gcs.RETRY.with_timeout(0.01))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with set_endpoint(*servers.find_free_ports(1)):
        assert_operations_raise(f"{bucket.uri}/file", "cannot be reached")


@pytest.mark.parametrize("failure", [(503, b"", 0), (206, b"", 4)], ids=["unavailable", "truncated"])
def test_read_retries_transient_error(bucket, failure):
    with serve_responses(iter([failure, *[(206, b"data", 4)] * 3]).__next__):
        assert storage.read(f"{bucket.uri}/file") == b"data"


def test_read_retries_stalled_download(bucket, monkeypatch):
    set_timeout = socket.socket.settimeout
    monkeypatch.setattr(socket.socket, "settimeout", lambda self, seconds: set_timeout(self, seconds and 0.3))
    with serve_responses(iter([(206, b"", 4), *[(206, b"data", 4)] * 9]).__next__, stalls=True):
        assert storage.read(f"{bucket.uri}/file") == b"data"


def test_requester_pays_is_named(bucket):
    if bucket.uri.startswith("gs:"):
        error = {"code": 400, "message": "Bucket is a requester pays bucket but no user project provided."}
        status, body = 400, json.dumps({"error": error}).encode()
    else:
        status, body = 403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
    with serve_responses(lambda: (status, body, len(body))):
        assert_operations_raise(f"{bucket.uri}/file", "Requester Pays bucket.* Copy the files")


def test_missing_credentials_raise(bucket, tmp_path):
    unset = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "STORAGE_EMULATOR_HOST"])
    google = {
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "absent.json"),
        "API_ENDPOINT_OVERRIDE": os.environ.get("STORAGE_EMULATOR_HOST"),
    }
    with servers.set_environment(unset | google):
        assert_operations_raise(f"{bucket.uri}/file", "there are no .* credentials")


def test_s3_without_boto3_names_the_extra():
    code = "import sys; sys.modules['boto3'] = None; from tokenbeam.dataset import storage; storage.stat('s3://b/f')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "TokenbeamError: s3:// requires the `s3` extra" in result.stderr
