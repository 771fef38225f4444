"""Leases, and the deletion of stale runs."""

import json
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenbeam.dataset import storage
from tokenbeam.transforms.runtime import lease, runs
from tokenbeam.transforms.runtime.layout import BuildLayout
from tokenbeam.transforms.runtime.monitor import Monitor

VERSION = "20270102T170000Z-3fa9c1d2"
DAY = 24 * 3600


def start_run(root, *, outlives_launcher=True):
    layout = BuildLayout(str(root), f"{root}/.work", VERSION)
    lease.write_lease(layout.run_directory, 1, outlives_launcher=outlives_launcher)
    return layout


def set_clock(monkeypatch, seconds):
    monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda: seconds, monotonic=time.monotonic))


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


@given(
    st.lists(st.integers(0, lease.IDLE_PERIOD_SECONDS - 1), min_size=1, max_size=6),
    st.integers(0, 5),
    st.integers(-90, 90),
)
def test_one_wrong_clock_never_expires_a_lease_within_an_idle_period(tmp_path_factory, times, wrong_index, skew_days):
    layout = start_run(tmp_path_factory.mktemp("dataset"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        for index, seconds in enumerate(sorted(times)):
            set_clock(monkeypatch, seconds + skew_days * DAY * (index == wrong_index))
            runs.delete_stale_runs(layout)
    assert runs.list_active_versions(layout) == [VERSION]


@pytest.mark.parametrize(("is_renewed", "expected_counts"), [(False, [1, 1, 1, 1, 0, 0]), (True, [1] * 6)])
def test_lease_expires_unless_a_worker_renews_it(tmp_path, monkeypatch, is_renewed, expected_counts):
    layout, run_counts = start_run(tmp_path), []
    for day in range(6):
        set_clock(monkeypatch, day * DAY)
        if is_renewed:
            with Monitor(layout.run_directory).report_errors():
                pass
        runs.delete_stale_runs(layout)
        run_counts.append(len(storage.list_directories(layout.runs_directory)))
    assert run_counts == expected_counts


def test_lease_is_renewed_during_a_long_step_and_keeps_its_fields(tmp_path, monkeypatch):
    run_directory, renewals = start_run(tmp_path).run_directory, threading.Semaphore(0)
    original, swap = json.loads(Path(run_directory, "claim.json").read_text()), storage.compare_and_swap
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(storage, "compare_and_swap", lambda *arguments: (swap(*arguments), renewals.release()))
    with lease.LeaseRenewer(run_directory).keep_alive():
        assert all(renewals.acquire(timeout=60) for _ in range(3))
    renewed = json.loads(Path(run_directory, "claim.json").read_text())
    assert renewed.pop("time") > original.pop("time")
    assert renewed == original
    assert {"host", "process", "process_started"} <= set(renewed)


def test_renewal_does_not_recreate_a_deleted_run(tmp_path):
    layout = start_run(tmp_path)
    runs.delete_run(layout)
    with lease.LeaseRenewer(layout.run_directory).keep_alive():
        assert list_files(tmp_path) == []


@pytest.mark.parametrize(("is_process_id_reused", "expected_runs"), [(False, [VERSION]), (True, [])])
def test_local_process_is_recognized_after_the_clock_is_set(tmp_path, is_process_id_reused, expected_runs):
    layout = start_run(tmp_path, outlives_launcher=False)
    path = Path(layout.run_directory, "claim.json")
    fields = json.loads(path.read_text())
    fields["process_started"] -= 30 * DAY
    fields["process_started_after_boot"] -= 60 * is_process_id_reused
    path.write_text(json.dumps(fields))
    runs.delete_stale_runs(layout)
    assert storage.list_directories(layout.runs_directory) == expected_runs


def test_only_files_that_a_build_writes_are_deleted(tmp_path):
    layout, run = start_run(tmp_path), f".work/runs/{VERSION}"
    owned_paths = [f"{run}/job.json", f"{run}/spill/0", f"{VERSION}/train/train-00000-of-00001.tfrecord"]
    owned_paths += [f"{VERSION}/dev/.partial-0123456789abcdef", f"{VERSION}/report.html"]
    user_paths = [f"{run}/notes.txt", ".work/runs/notes/job.json", f"{VERSION}/train/notes.txt", f"{VERSION}/.keep"]
    user_paths += ["vocabulary/vocab.txt"]
    for path in owned_paths + user_paths:
        storage.write(f"{tmp_path}/{path}", "content")
    (tmp_path / VERSION / "tokenizer").symlink_to(tmp_path / "vocabulary")
    runs.release_lease(layout)
    runs.delete_stale_runs(layout)
    assert list_files(tmp_path) == sorted(user_paths)
    assert runs.list_active_versions(layout) == []


def test_run_that_is_writing_its_lease_is_kept(tmp_path):
    storage.write(f"{tmp_path}/.work/runs/{VERSION}/.partial-0123456789abcdef", "")
    runs.delete_stale_runs(BuildLayout(str(tmp_path), f"{tmp_path}/.work", VERSION))
    assert len(list_files(tmp_path)) == 1
