"""A build's lease: the file in its run directory that tells other builds whether it is still running.

No decision here compares the time in a lease with another build's clock, since either may be wrong.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from pydantic import BaseModel, ValidationError

from ...dataset import storage
from ...dataset.errors import TokenbeamError

LEASE_FILE = "claim.json"
OBSERVATION_FILE = "observation.json"
RENEWAL_INTERVAL_SECONDS = 600.0
IDLE_PERIOD_SECONDS = 36 * 3600
IDLE_PERIODS_TO_EXPIRE = 2
"""One wrong clock reading can make one period appear to have passed, but not two consecutive periods."""

_logger = logging.getLogger(__name__)


class Lease(BaseModel):
    """Builds of earlier releases read the first four fields, and delete a run whose lease lacks one."""

    time: float
    """When the lease was last renewed."""
    host: str
    process: int | None
    """The launcher's process id. None if the job outlives its launcher, as on a cluster."""
    process_started: float
    process_started_after_boot: float | None = None
    """In seconds. Unlike `process_started`, it stays valid when the system clock is set."""
    sequence: int = 0
    """`Manifest.sequence` of the version that is being built."""


class Observation(BaseModel):
    """What other builds have seen of a lease whose process they cannot check."""

    etag: str
    time: float
    """The start of the current idle period, by the clock of the build that wrote this observation."""
    idle_period_count: int = 0


def write_lease(run_directory: str, sequence: int, *, outlives_launcher: bool) -> None:
    process_started = psutil.Process().create_time()
    lease = Lease(
        time=time.time(),
        host=_get_host_id(),
        process=None if outlives_launcher else os.getpid(),
        process_started=process_started,
        process_started_after_boot=_get_start_after_boot(os.getpid()),
        sequence=sequence,
    )
    try:
        storage.write(f"{run_directory}/{LEASE_FILE}", lease.model_dump_json())
    except FileNotFoundError:  # Another build removed `run_directory` while it was still empty.
        storage.write(f"{run_directory}/{LEASE_FILE}", lease.model_dump_json())


def read_lease(run_directory: str) -> Lease | None:
    """Return the lease in `run_directory`, or None if it is missing or cannot be parsed."""
    with suppress(FileNotFoundError, ValidationError):
        return Lease.model_validate_json(storage.read(f"{run_directory}/{LEASE_FILE}"))
    return None


def is_lease_active(run_directory: str) -> bool:
    """Return whether the build in `run_directory` may still be running."""
    entry = storage.stat(f"{run_directory}/{LEASE_FILE}")
    if entry is None:
        return False
    lease = read_lease(run_directory)
    if lease and lease.process is not None and lease.host == _get_host_id():
        return _is_process_running(lease.process, lease)
    observation = _read_observation(run_directory)
    return not observation or observation.etag != entry.etag or observation.idle_period_count < IDLE_PERIODS_TO_EXPIRE


def observe_lease(run_directory: str) -> None:
    """Count the consecutive periods in which the lease in `run_directory` was not renewed."""
    entry = storage.stat(f"{run_directory}/{LEASE_FILE}")
    if entry is None:
        return
    previous, observation = _read_observation(run_directory), Observation(etag=entry.etag, time=time.time())
    if previous and previous.etag == entry.etag:
        elapsed_seconds = observation.time - previous.time
        if abs(elapsed_seconds) < IDLE_PERIOD_SECONDS:
            return
        if elapsed_seconds > 0:  # Otherwise one of the two clocks is wrong, and the count restarts.
            observation.idle_period_count = previous.idle_period_count + 1
    storage.write(f"{run_directory}/{OBSERVATION_FILE}", observation.model_dump_json())


class LeaseRenewer:
    """Renews the lease in a run directory for as long as this process works on the build."""

    def __init__(self, run_directory: str) -> None:
        self._run_directory = run_directory
        self._next_renewal = 0.0

    @contextmanager
    def keep_alive(self) -> Iterator[None]:
        """Renew the lease when it is due: on entry, and from a background thread until the block ends."""
        exited = threading.Event()

        def renew_until_exit() -> None:
            while not exited.wait(RENEWAL_INTERVAL_SECONDS):
                self._renew_if_due()

        self._renew_if_due()
        threading.Thread(target=renew_until_exit, name="renew_lease", daemon=True).start()
        try:
            yield
        finally:
            exited.set()

    def _renew_if_due(self) -> None:
        if time.monotonic() < self._next_renewal:
            return
        self._next_renewal = time.monotonic() + RENEWAL_INTERVAL_SECONDS
        path = f"{self._run_directory}/{LEASE_FILE}"
        try:
            entry, lease = storage.stat(path), read_lease(self._run_directory)
            # Object stores limit the writes to one object, so workers skip a lease that another has just renewed.
            if entry and lease and abs(time.time() - lease.time) >= RENEWAL_INTERVAL_SECONDS:
                lease.time = time.time()
                storage.compare_and_swap(
                    path, lease.model_dump_json().encode(), entry.etag
                )  # Never recreates a deleted lease.
        except (OSError, TokenbeamError):
            _logger.debug("Cannot renew %s; retrying after the next interval.", path, exc_info=True)


def _read_observation(run_directory: str) -> Observation | None:
    with suppress(FileNotFoundError, ValidationError):
        return Observation.model_validate_json(storage.read(f"{run_directory}/{OBSERVATION_FILE}"))
    return None


def _is_process_running(process_id: int, lease: Lease) -> bool:
    """Compare start times too, because process ids are reused."""
    try:
        process = psutil.Process(process_id)
        start_differences = [process.create_time() - lease.process_started]
        if lease.process_started_after_boot is not None:
            start_differences.append(_get_start_after_boot(process_id) - lease.process_started_after_boot)
        return min(map(abs, start_differences)) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _get_start_after_boot(process_id: int) -> float:
    return float(psutil.Process(process_id).create_time() - psutil.boot_time())


def _get_host_id() -> str:
    """Include the PID namespace: containers may share a host name and a disk without seeing each other's processes."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
