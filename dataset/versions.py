"""Lists a dataset's versions, and reads and updates `LATEST`, which names the current one.

A version exists once its manifest does. A directory without a manifest belongs to a running or a killed build.
"""

import re
import secrets
from collections.abc import Callable
from datetime import datetime

from . import storage
from .errors import ConfigError, TokenbeamError, format_value
from .manifest import MANIFEST_FILE, CorruptManifestError, Manifest
from .rollback import read_rollback

LATEST_FILE = "LATEST"
VERSION_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")


def generate_version_name(started: datetime) -> str:
    return f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def is_version(directory: str) -> bool:
    return storage.stat(f"{directory}/{MANIFEST_FILE}") is not None


def read_latest_name(root: str) -> str | None:
    try:
        name = storage.read(f"{root}/{LATEST_FILE}").decode(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not VERSION_NAME.fullmatch(name):
        raise TokenbeamError(
            f"{root}/{LATEST_FILE} holds {format_value(name)}, which is not a version's name. "
            "Delete that file, then build again or run `tokenbeam rollback --to VERSION`."
        )
    return name


def read_latest_manifest(root: str) -> Manifest | None:
    """Return the manifest that `LATEST` in `root` names, or None if there is none or it is deleted or corrupt."""
    name = read_latest_name(root)
    return _read_manifest_if_valid(f"{root}/{name}") if name else None


def read_baseline(root: str) -> Manifest | None:
    """Return the version that a build is compared with: the latest or, if that is unreadable, the newest valid one."""
    return read_latest_manifest(root) or next(reversed(list_versions(root)), None)


def read_highest_sequence(root: str, baseline: Manifest | None) -> int:
    """Return the highest `Manifest.sequence` in the dataset at `root`, given the result of `read_baseline`."""
    if baseline is None:
        return 0
    rollback = read_rollback(root)
    if rollback and rollback.version == baseline.version:  # Only then is it necessary to read every manifest.
        return max(manifest.sequence for manifest in [baseline, *list_versions(root)])
    return baseline.sequence


def resolve_version_directory(path: str) -> str:
    """Return `path` if it is a version directory, or else the directory of the latest version in `path`."""
    if is_version(path):
        return path
    name = read_latest_name(path)
    if name is None:
        raise ConfigError(
            f"{path} is not a dataset: it has no {LATEST_FILE} or {MANIFEST_FILE}. Give a config's output.path."
        )
    if not is_version(f"{path}/{name}"):
        raise TokenbeamError(
            f"{path}/{LATEST_FILE} names {name}, which does not exist. Build again, or run `tokenbeam rollback`."
        )
    return f"{path}/{name}"


def resolve_dataset_directory(path: str) -> str:
    """Return the dataset directory for `path`, which is that directory or one of its versions."""
    path = storage.make_absolute(path)
    root = path.rpartition("/")[0] if is_version(path) else path
    if not any(map(VERSION_NAME.fullmatch, storage.list_directories(root))):
        raise ConfigError(f"{root} is not a dataset: it has no version. Give a config's output.path.")
    return root


def list_versions(root: str) -> list[Manifest]:
    """Return every readable version, oldest first.

    `started` only breaks ties: among versions of release 0.1.0, and between builds that did not see each other.
    """
    manifests = filter(None, map(_read_manifest_if_valid, _list_version_directories(root)))
    return sorted(manifests, key=lambda manifest: (manifest.sequence, manifest.started))


def list_corrupt_versions(root: str) -> list[str]:
    """Return the directories of the versions in `root` whose manifest is corrupt."""
    return [
        directory
        for directory in _list_version_directories(root)
        if is_version(directory) and not _read_manifest_if_valid(directory)
    ]


def move_latest(root: str, name: str, can_replace: Callable[[Manifest | None], bool]) -> bool:
    """Atomically point `LATEST` at `name` if `can_replace` accepts the current manifest, and return whether it did."""
    path = f"{root}/{LATEST_FILE}"
    while True:
        entry = storage.stat(path)
        if not can_replace(read_latest_manifest(root)):
            return False
        if storage.compare_and_swap(path, f"{name}\n".encode(), entry.etag if entry else None):
            return True


def set_latest(root: str, name: str) -> None:
    """Point `LATEST` in `root` at `name`, regardless of its current content."""
    path = f"{root}/{LATEST_FILE}"
    while not storage.compare_and_swap(
        path, f"{name}\n".encode(), entry.etag if (entry := storage.stat(path)) else None
    ):
        pass


def _list_version_directories(root: str) -> list[str]:
    return [f"{root}/{name}" for name in sorted(storage.list_directories(root)) if VERSION_NAME.fullmatch(name)]


def _read_manifest_if_valid(directory: str) -> Manifest | None:
    try:
        return Manifest.read(directory)
    except (FileNotFoundError, CorruptManifestError):
        return None
