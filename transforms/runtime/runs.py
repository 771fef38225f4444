"""The runs in a work directory. Each build has a run directory, with a lease that tells whether it is running.

Nothing here is a lock: a killed build leaves only files, which a later build deletes.
"""

import logging
import os
from dataclasses import replace

from ...dataset import storage, versions
from .layout import BuildLayout
from .lease import LEASE_FILE, is_lease_active, observe_lease, read_lease
from .owned_files import RUN_FILES, VERSION_FILES, remove_empty_directories

_RELEASE_MARKER = "over"

_logger = logging.getLogger(__name__)


def release_lease(run: BuildLayout) -> None:
    """Mark the build as finished. Its run directory stays, because a runner may still retry its last stage."""
    storage.write(f"{run.run_directory}/{_RELEASE_MARKER}", "")


def is_released(run: BuildLayout) -> bool:
    return storage.stat(f"{run.run_directory}/{_RELEASE_MARKER}") is not None


def list_active_versions(layout: BuildLayout) -> list[str]:
    """Return the versions whose builds share the work directory of `layout` and may still be running."""
    return [run.version for run in _list_runs(layout) if _is_active(run)]


def read_highest_lease_sequence(layout: BuildLayout) -> int:
    leases = (read_lease(run.run_directory) for run in _list_runs(layout))
    return max((lease.sequence for lease in leases if lease), default=0)


def delete_run(run: BuildLayout) -> None:
    """Delete the run directory, and the version directory too if it has no manifest."""
    _logger.debug("Deleting the run directory %s.", run.run_directory)
    if not versions.is_version(run.version_directory):
        VERSION_FILES.delete(run.version_directory)
    RUN_FILES.delete(run.run_directory)
    for name in LEASE_FILE, _RELEASE_MARKER:
        storage.delete([f"{run.run_directory}/{name}"])
    remove_empty_directories([run.run_directory])


def delete_stale_runs(layout: BuildLayout) -> None:
    """Delete the files of every build that has finished or whose lease has expired."""
    for run in _list_runs(layout):
        if storage.stat(f"{run.run_directory}/{LEASE_FILE}") is None and not _has_run_files(run):
            remove_empty_directories([run.run_directory])  # Its build may be about to write the lease.
            continue
        if _is_active(run):
            observe_lease(run.run_directory)
        if not _is_active(run):
            delete_run(run)


def remove_unused_work_directory(layout: BuildLayout) -> None:
    """Remove the work directory if no build has left a cache or a run directory in it."""
    if storage.is_local(layout.work_directory) and not os.path.exists(layout.cache_directory):
        remove_empty_directories([layout.runs_directory])
        if not os.path.exists(layout.runs_directory):
            storage.delete([layout.identities_path])
            remove_empty_directories([layout.work_directory])


def _list_runs(layout: BuildLayout) -> list[BuildLayout]:
    names = filter(versions.VERSION_NAME.fullmatch, storage.list_directories(layout.runs_directory))
    return [replace(layout, version=name) for name in names]


def _is_active(run: BuildLayout) -> bool:
    return not is_released(run) and is_lease_active(run.run_directory)


def _has_run_files(run: BuildLayout) -> bool:
    paths = (entry.path.removeprefix(f"{run.run_directory}/") for entry in storage.walk(run.run_directory))
    return any(RUN_FILES.contains(path) or path == _RELEASE_MARKER for path in paths)
