"""Real servers on loopback, for the slow tests. `.ci/tools` installs their programs."""

import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import boto3
import pytest
import requests
from botocore.config import Config

from tokenbeam.dataset import storage

CLUSTER_SCRIPT = Path(__file__).parents[2] / "deploy" / "flink-cluster.sh"
TOOLS_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenbeam" / "bin"
NO_DISCOVERY = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}


class Bucket(NamedTuple):
    uri: str
    env: dict[str, str]
    """What a client needs to reach the bucket. This process and its children have it while the server runs."""


class Cluster(NamedTuple):
    args: list[str]
    """Beam's options for a job on this cluster."""
    url: str
    directory: Path
    """Holds the logs, and a file NAME.pid for each Java process."""

    def list_task_manager_pids(self):
        """Return the task managers' process ids. A Python worker is a child of its task manager."""
        return [int(path.read_text()) for path in sorted(self.directory.glob("taskmanager-*.pid"))]

    def kill_task_manager(self, index=0):
        """Send SIGKILL to task manager `index` and its Python workers, to simulate a lost machine."""
        os.killpg(self.list_task_manager_pids()[index], signal.SIGKILL)

    def fetch_json(self, path):
        """Return the response of Flink's REST API for `path`, such as `jobs/overview`."""
        return requests.get(f"{self.url}/{path}", timeout=30).json()


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def set_environment(variables):
    """Set the environment `variables` (None unsets one), and clear the cached storage clients."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.delenv(name, raising=False) if value is None else patch.setenv(name, value)
        storage._create_store.cache_clear()
        try:
            yield
        finally:
            storage._create_store.cache_clear()


@contextmanager
def serve_json(handle_request):
    """Serve `handle_request(method, path, body)`, which returns a JSON value or an HTTP status. Yield the port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            response = handle_request(
                self.command, self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
            )
            self.send_response(response if isinstance(response, int) else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({} if isinstance(response, int) else response).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def serve_registry(labels, has_index=False):
    """Serve a fake image registry, and yield the name of its one image, which has `labels`."""
    manifest = {"config": {"digest": "sha256:config"}}
    platforms = [{"digest": f"sha256:{name}", "platform": {"os": name}} for name in ("unknown", "linux")]
    pages = {
        "/v2/team/tokenbeam/manifests/1": {"manifests": platforms} if has_index else manifest,
        "/v2/team/tokenbeam/manifests/sha256:linux": manifest,
        "/v2/team/tokenbeam/blobs/sha256:config": {"config": {"Labels": labels}},
    }
    with serve_json(lambda method, path, body: pages.get(path, 404)) as port:
        yield f"127.0.0.1:{port}/team/tokenbeam:1"


def find_program(name):
    program_path = shutil.which(name) or shutil.which(name, path=TOOLS_DIRECTORY)
    assert program_path, f"{name} is not installed: run .ci/tools"
    return program_path


@contextmanager
def _run_server(command, directory, set_up):
    """Run the server `command` in `directory`, and yield once `set_up` stops raising."""
    log = Path(directory, "server.log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            [find_program(command[0]), *command[1:]], cwd=directory, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                set_up()
                break
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}") from error
                time.sleep(0.2)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def serve_s3():
    """Run SeaweedFS, which checks signatures, with one empty bucket. It delays writes for its first 15 seconds."""
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    env = NO_DISCOVERY | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    keys = {"accessKey": env["AWS_ACCESS_KEY_ID"], "secretKey": env["AWS_SECRET_ACCESS_KEY"]}
    user = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}

    def set_up():
        client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="bucket")
        client.put_object(Bucket="bucket", Key="ready", Body=bytes(4096))  # The volume server is the last to start.
        client.delete_object(Bucket="bucket", Key="ready")

    unset_variables = {"AWS_PROFILE": None, "AWS_SESSION_TOKEN": None}
    with tempfile.TemporaryDirectory() as directory, set_environment(env | unset_variables):
        Path(directory, "users.json").write_text(json.dumps({"identities": [user]}))
        command = [
            *["weed", "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
            *["-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0"],
            *["-s3", "-s3.config=users.json", "-s3.port.iceberg=0"],
            *[f"-{part}.localSocket={directory}/{part}.sock" for part in ("s3", "filer")],
            *[f"-{name}={port}" for name, port in ports.items()],
        ]
        with _run_server(command, directory, set_up):
            yield Bucket("s3://bucket", env)


@contextmanager
def serve_gcs():
    """Run fake-gcs-server with one empty bucket."""
    (port,) = find_free_ports(1)
    url = f"http://127.0.0.1:{port}"

    def set_up():
        requests.post(f"{url}/storage/v1/b", json={"name": "bucket"}, timeout=10).raise_for_status()

    with tempfile.TemporaryDirectory() as directory:
        env = NO_DISCOVERY | {"STORAGE_EMULATOR_HOST": url}
        command = [
            *["fake-gcs-server", "-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory"],
            *[f"-external-url={url}", f"-public-host=127.0.0.1:{port}", "-log-level=error"],
        ]
        with set_environment(env), _run_server(command, directory, set_up):
            yield Bucket("gs://bucket", env)


@contextmanager
def start_flink_cluster():
    """Start two task managers of one slot each. If workers need a bucket, call this inside its `with` block."""
    (port,) = find_free_ports(1)
    with tempfile.TemporaryDirectory() as directory:
        settings = {"FLINK_DIR": directory, "FLINK_PORT": str(port), "FLINK_SLOTS": "1", "PYTHON": sys.executable}
        env = os.environ | NO_DISCOVERY | settings
        try:
            result = subprocess.run([CLUSTER_SCRIPT, "start"], env=env, check=True, stdout=subprocess.PIPE, text=True)
            yield Cluster(result.stdout.split(), f"http://127.0.0.1:{port}", Path(directory))
        finally:
            subprocess.run([CLUSTER_SCRIPT, "stop"], env=env, check=True)
