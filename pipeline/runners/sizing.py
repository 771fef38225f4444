"""Chooses a local build's worker count, and threads or processes. `docs/performance.md` has the measurements."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from ...transforms.readers.base import SourceFile
from ...transforms.runtime.config import Config
from ...transforms.stages.partition import estimate_cost, estimate_text_bytes

_MIN_BYTES_FOR_THREADS = 1 << 20
_MIN_BYTES_FOR_PROCESSES = 24 << 20
_MIN_BYTES_PER_WORKER = 16 << 20
"""The text sizes that amortize the startup time of threads, of processes, and of each additional worker."""
_SMALL_FILE_BYTES = 1 << 20
_TINY_FILE_BYTES = 1 << 14
_MIN_TINY_FILE_COUNT, _MIN_TINY_FILES_FOR_PROCESSES = 1_000, 20_000
_MAX_THREADS = 4
_MAX_PYTHON_THREADS = 2
"""More threads would contend for the GIL. The lower limit is for work of which a larger fraction holds it."""
_WORKER_MEMORY_BYTES = 700 << 20


def choose_worker_count(files: list[SourceFile]) -> int:
    """Return one worker per core, limited by the size of `files` and by the available memory."""
    if (text_bytes := sum(map(estimate_cost, files))) <= _MIN_BYTES_FOR_THREADS:
        return 1
    if _has_tiny_files(files) and len(files) < _MIN_TINY_FILES_FOR_PROCESSES:
        return 1
    return min(
        get_cpu_count(),
        max(text_bytes // _MIN_BYTES_PER_WORKER, _MAX_THREADS),
        max(get_available_memory() // _WORKER_MEMORY_BYTES, 2),
    )


def choose_running_mode(worker_count: int, files: list[SourceFile], config: Config) -> str:
    """Return the value of Beam's `--direct_running_mode` for `worker_count` workers that process `files`."""
    if worker_count == 1:
        return "in_memory"
    text_bytes = sum(map(estimate_cost, files))
    has_small_files = text_bytes < _SMALL_FILE_BYTES * len(files)
    is_partly_python = text_bytes > config.task.bytes_for_processes or has_small_files
    max_threads = _MAX_PYTHON_THREADS if is_partly_python else _MAX_THREADS
    is_gil_bound = worker_count > max_threads or config.tokenizes_with_user_code or _has_tiny_files(files)
    return "multi_processing" if is_gil_bound and text_bytes > _MIN_BYTES_FOR_PROCESSES else "multi_threading"


def _has_tiny_files(files: list[SourceFile]) -> bool:
    """Return whether most time goes into each file's Python calls, which two threads make more slowly than one."""
    return len(files) >= _MIN_TINY_FILE_COUNT and sum(map(estimate_text_bytes, files)) < _TINY_FILE_BYTES * len(files)


def get_cpu_count() -> int:
    """Return the number of cores that this process may use, within its cgroup's quota."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cpu_count, -(-quota // period))
    return cpu_count


def get_available_memory() -> int:
    """Return the available memory in bytes, within the cgroup's limit."""
    available_bytes = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        return min(available_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available_bytes
