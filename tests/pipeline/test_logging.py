"""`--verbose`, and the logging state of a program that calls `build`."""

import logging
import re
import signal
import sys
import threading

import pytest
from support import servers
from support.builds import build_files, make_rows, run_cli, write_config, write_jsonl

from tokenbeam.dataset import TokenbeamError

PROCESS_ARGUMENTS = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
FAILING_MODULE = """
def fail_on_marker(row):
    if row["text"] == "marker":
        raise ValueError("marker row")
    return row
"""


@pytest.fixture
def failing_input(tmp_path, monkeypatch):
    """The input file and config keys of a build that fails in a worker: the marker is past the launcher's sample."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "failing.py").write_text(FAILING_MODULE)
    files = write_jsonl(tmp_path / "rows.jsonl", [*make_rows(20_000), {"text": "marker", "label": "pos"}])
    return files, {"input.map": "failing:fail_on_marker"}


def get_logging_state():
    names = ["", "tokenbeam", "apache_beam", "apache_beam.runners.worker", "apache_beam.utils.subprocess_server"]
    loggers = [(logger.level, [*logger.handlers], [*logger.filters]) for logger in map(logging.getLogger, names)]
    return loggers, logging.root.manager.disable, sys.excepthook, threading.excepthook, signal.getsignal(signal.SIGINT)


@pytest.mark.parametrize("beam_args", [[], pytest.param(PROCESS_ARGUMENTS, marks=pytest.mark.slow)])
def test_local_build_preserves_logging_state(tmp_path, failing_input, monkeypatch, beam_args):
    monkeypatch.setattr(logging.root, "handlers", [])  # Beam adds a handler to a root logger that has none.
    expected_state = get_logging_state()
    with pytest.raises(TokenbeamError, match="marker row"):
        build_files(tmp_path, *failing_input, beam_args)
    assert get_logging_state() == expected_state
    build_files(tmp_path, write_jsonl(tmp_path / "valid.jsonl", make_rows(20)), {}, beam_args)
    assert get_logging_state() == expected_state


def test_failed_flink_build_preserves_logging_state(tmp_path):
    expected_state = get_logging_state()
    beam_args = ["--runner=FlinkRunner", f"--job_endpoint=127.0.0.1:{servers.find_free_ports(1)[0]}"]
    with pytest.raises(TokenbeamError, match="absent"):
        build_files(tmp_path, write_jsonl(tmp_path / "rows.jsonl", make_rows(5)), {"task.text": "absent"}, beam_args)
    assert get_logging_state() == expected_state


@pytest.mark.slow
def test_verbose_shows_logs_and_tracebacks_of_worker_processes(tmp_path, failing_input):
    result = run_cli("build", write_config(tmp_path, *failing_input), "--verbose", *PROCESS_ARGUMENTS)
    assert result.returncode == 1
    [launcher_id] = re.findall(r"\[(\d+)\] tokenbeam: The command failed\.\nTraceback", result.stderr)
    worker_id = re.search(r"\[(\d+)\] tokenbeam\S+: A stage failed\.\nTraceback", result.stderr)[1]
    assert worker_id != launcher_id
    assert f"INFO [{worker_id}] apache_beam" in result.stderr
    assert f"INFO [{launcher_id}] apache_beam" in result.stderr
    assert re.search(r"A stage failed\.\nTraceback.*\n( .*\n)+\S+TokenbeamError: (.*\n)*?.*marker row", result.stderr)
