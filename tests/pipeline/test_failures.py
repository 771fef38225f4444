"""Build processes that are interrupted, killed or out of disk space."""

import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path
from random import Random

import psutil
import pytest
from support.builds import COMMAND, build_files, make_rows, read_shard_bytes, run_cli, write_config, write_jsonl

from tokenbeam.dataset import Dataset
from tokenbeam.dataset.verify import verify_version

PROCESS_ARGUMENTS = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
STALLING_MODULE = """
import os, pathlib, time
def stall(row):
    if row["text"] == "stall":
        pathlib.Path(os.environ["MARKER_DIRECTORY"], str(os.getpid())).touch()
        time.sleep(600)
    return row
"""


def wait_until(condition, process):
    while not (result := condition()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return result


def start_build(config, *options, **environment):
    command = [*COMMAND, "build", config, *options]
    return subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell ignores it in a background job.
    )


@pytest.mark.parametrize(
    ("options", "target", "signal_number", "message"),
    [
        ([], "group", signal.SIGINT, "Interrupted"),
        pytest.param([], "launcher", signal.SIGTERM, "Interrupted", marks=pytest.mark.slow),
        pytest.param(PROCESS_ARGUMENTS, "group", signal.SIGINT, "Interrupted", marks=pytest.mark.slow),
        pytest.param(
            PROCESS_ARGUMENTS, "worker", signal.SIGKILL, "A worker process was killed", marks=pytest.mark.slow
        ),
        pytest.param(PROCESS_ARGUMENTS, "launcher", signal.SIGKILL, None, marks=pytest.mark.slow),
    ],
)
def test_stopped_build_prints_one_message_and_leaves_no_process(tmp_path, options, target, signal_number, message):
    (tmp_path / "stalling.py").write_text(STALLING_MODULE)
    (marker_directory := tmp_path / "marks").mkdir()
    files = write_jsonl(tmp_path / "rows.jsonl", [*make_rows(20_000), {"text": "stall", "label": "pos"}])
    process = start_build(
        write_config(tmp_path, files, {"input.map": "stalling:stall"}), *options, MARKER_DIRECTORY=str(marker_directory)
    )
    [worker_pid] = wait_until(lambda: os.listdir(marker_directory), process)
    children = psutil.Process(process.pid).children(recursive=True)
    os.kill({"group": -process.pid, "launcher": process.pid, "worker": int(worker_pid)}[target], signal_number)

    stderr_lines = process.communicate(timeout=120)[1].splitlines()  # The stalled worker alone would take far longer.
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=5)[1])
    if message:
        assert process.returncode == 1
        assert [line for line in stderr_lines if not line.startswith("Tokenizing")] == stderr_lines[-1:]
        assert message in stderr_lines[-1]
        assert {path.name for path in tmp_path.glob("out/*")} <= {".work"}


@pytest.mark.slow
def test_sigkill_at_random_times_keeps_dataset_valid(tmp_path):
    random, files, output_directory = Random(0), str(tmp_path / "in"), tmp_path / "out"
    for part in range(8):
        write_jsonl(tmp_path / "in" / f"{part}.jsonl", make_rows(4000, seed=part))
    keys = {"output.keep": 2, "output.shards": 4}
    config = write_config(tmp_path, files, keys)

    def start_job():
        """Start a build and wait until its job begins, since killing it during its imports would test nothing."""
        existing_specs = set(output_directory.glob(".work/runs/*/job.json"))
        process = start_build(config)
        wait_until(lambda: set(output_directory.glob(".work/runs/*/job.json")) - existing_specs, process)
        return process, time.monotonic()

    process, started = start_job()
    assert process.wait() == 0
    duration, kill_count = time.monotonic() - started, 0
    while kill_count < 12:
        write_jsonl(tmp_path / "in" / f"{random.randrange(8)}.jsonl", make_rows(4000, seed=random.randrange(10**6)))
        process, _ = start_job()
        time.sleep(random.uniform(0, duration))
        process.kill()
        kill_count += process.wait() == -signal.SIGKILL
        assert verify_version(Dataset.open(output_directory)) == []
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        assert read_shard_bytes(build_files(tmp_path, files, keys)) == read_shard_bytes(
            build_files(tmp_path / "fresh", files, keys)
        )
        assert not list(output_directory.glob(".work/runs/*"))
        assert len(list(output_directory.glob("2*"))) <= 2


def test_build_resumes_after_shard_write_error(tmp_path):
    """A limit on a file's size fails writes as a full disk does, and needs no right to mount one."""
    files = write_jsonl(tmp_path / "rows.jsonl", make_rows(500))
    previous = build_files(tmp_path, files)
    write_jsonl(Path(files), make_rows(5000))
    config = write_config(tmp_path, files, {"task.max_length": 512})
    result = run_cli("build", config, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 * 10**6,) * 2))
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert ".tfrecord: File too large" in result.stderr
    assert Dataset.open(tmp_path / "out") == previous
    assert build_files(tmp_path, files, {"task.max_length": 512}).manifest.work.tokenized_bytes == 0


@pytest.mark.slow
def test_full_disk_at_each_step_keeps_dataset_valid(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        files, failed_steps = str(tmp_path / "in"), set()
        write_jsonl(tmp_path / "in/first.jsonl", make_rows(100))
        previous = build_files(disk, files)
        for part in range(4):
            write_jsonl(tmp_path / "in" / f"{part}.jsonl", make_rows(5000, seed=part))
        config = write_config(tmp_path, files, {"output.path": str(disk / "out")})
        for free_bytes in 0, 20_000, 1_000_000, 2_000_000, 4_000_000:
            (disk / "filler").unlink(missing_ok=True)
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free_bytes))
            result = run_cli("build", config)
            assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
            assert "No space left on device. Free some space" in result.stderr
            assert (Dataset.open(disk / "out"), verify_version(previous)) == (previous, [])
            failed_steps |= {step for step in ("/cache/", "/scratch", "/train-00000") if step in result.stderr}
        (disk / "filler").unlink()
        resumed = build_files(disk, files)
        assert len(failed_steps) == 3
        assert resumed.manifest.work.tokenized_bytes == 0
        assert read_shard_bytes(resumed) == read_shard_bytes(build_files(tmp_path / "fresh", files))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
