"""The data files that user code depends on. Each is either copied to the workers or fingerprinted where it is."""

import base64
import glob
import hashlib
import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

import xxhash
from pydantic import BaseModel

from ...dataset import storage
from ...dataset.credentials import contains_token, is_credential_name
from ...dataset.errors import ConfigError, format_path
from ...dataset.storage import Entry
from ..globs import WILDCARD, Glob
from .dependencies import PathReferences

MAX_BUNDLED_BYTES = 16 << 20
"""Total size of the data files that are copied to workers. Every worker process parses them as part of job.json."""
_SYSTEM_PREFIXES = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/lib/", "/usr/share/zoneinfo/")
_KEY_FILE_SUFFIXES = (".pem", ".key", ".p12", ".env")
_VIRTUAL_PARENT = "/<import root>"


class DataFiles(BaseModel):
    bundled: dict[str, str] = {}
    """Base64 content of each file beside the modules, by its path from the import root."""
    complete_patterns: list[str] = []
    """Patterns from the import root whose every match is in `bundled`, so a path missing there is really absent."""
    external: dict[str, str] = {}
    """A fingerprint of each file that is read where it is, by its absolute path."""

    def is_tracked(self, path: str) -> bool:
        """Return whether a change to the existing local file `path` would change this model."""
        return os.path.realpath(path) in self.external or any(
            path.endswith(f"/{relative_path}") and storage.read(path) == base64.b64decode(content)
            for relative_path, content in self.bundled.items()
        )


class DataFileCollector:
    """Fills `files`. `is_dataset_path` identifies the build's input and output, which are not copied."""

    def __init__(self, files: DataFiles, is_dataset_path: Callable[[str], bool]) -> None:
        self._files, self._is_dataset_path = files, is_dataset_path
        self._bundled_bytes = 0

    def add_references(self, references: PathReferences, root: str, module_file: str, *, is_installed: bool) -> None:
        """Add the files that the module at `root`/`module_file` names.

        `references` were evaluated with the module at `get_virtual_path(module_file)`.
        """
        virtual_root = get_virtual_path("")
        module_directory = posixpath.dirname(module_file)
        is_checking_any_name = posixpath.join(virtual_root, module_directory, "*") in references.existence_checks
        if is_checking_any_name and not references.file_names and not is_installed:
            raise ConfigError(
                f"{module_file} tests whether a file with a computed name exists beside it, so tokenbeam cannot tell "
                'which file to copy to workers. Put such files in a subdirectory, as in HERE / "lists" / name.'
            )
        patterns = {posixpath.normpath(posixpath.join(module_directory, name)) for name in references.file_names}
        patterns = {pattern for pattern in patterns if not pattern.startswith("../")}
        external_paths = set(references.file_names)  # Relative to the working directory.
        for pattern in references.patterns:
            if pattern.startswith(virtual_root):
                patterns.add(pattern.removeprefix(virtual_root))
            elif pattern.startswith(_VIRTUAL_PARENT) and not is_installed:
                self._reject_file_above_root(posixpath.relpath(pattern, virtual_root), root, module_file)
            elif not WILDCARD.search(pattern):
                external_paths.add(os.path.expanduser(pattern))
        for pattern in sorted(patterns):
            if pattern.rstrip("*/") in ("", module_directory):
                continue  # `HERE / name` says nothing about the file, and would select the whole project.
            is_complete = True
            for entry in _expand_pattern(root, pattern):
                if is_installed:
                    self.add_external(entry.path)
                else:
                    is_complete &= self.add_bundled(root, entry.path[len(root) + 1 :])
            if is_complete and pattern not in self._files.complete_patterns:
                self._files.complete_patterns.append(pattern)
        bundled_paths = {posixpath.join(root, relative_path) for relative_path in self._files.bundled}
        for path in sorted(map(os.path.realpath, external_paths)):
            if path not in bundled_paths and not self._is_dataset_path(path):
                self.add_external(path)

    def add_bundled(self, root: str, relative_path: str) -> bool:
        """Bundle `root`/`relative_path` if it exists. Return False if it must not be copied."""
        path = posixpath.join(root, relative_path)
        if relative_path in self._files.bundled or not (entry := storage.stat(path)):
            return True
        if self._is_dataset_path(path) or _is_credential_file(relative_path):
            return False
        if self._bundled_bytes + entry.size > MAX_BUNDLED_BYTES:
            raise ConfigError(
                f"{format_path(path)} ({entry.size:,} bytes) takes the data files of user code over the limit of "
                f"{MAX_BUNDLED_BYTES >> 20} MB that is copied to workers. Put it on a disk that every worker mounts, "
                "and write its absolute path in the module as a string literal."
            )
        content = storage.read(path)
        if contains_token(content.decode("latin-1")):
            return False
        self._bundled_bytes += len(content)
        self._files.bundled[relative_path] = base64.b64encode(content).decode()
        return True

    def add_external(self, path: str) -> None:
        """Fingerprint the local file `path`, if it exists: by content, or if it is large by size and timestamps."""
        if is_untracked_path(path) or not os.path.isfile(path) or not (entry := storage.stat(path)):
            return
        if entry.size > MAX_BUNDLED_BYTES:
            self._files.external[path] = entry.etag
        else:
            with open(path, "rb") as stream:
                self._files.external[path] = hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()

    def _reject_file_above_root(self, pattern: str, root: str, module_file: str) -> None:
        if not WILDCARD.search(pattern) and storage.stat(path := storage.make_absolute(pattern, root)):
            raise ConfigError(
                f"{module_file} reads {format_path(path)}, which is above its directory and cannot be copied to "
                f"workers. Move the file into {format_path(root)}, or write its absolute path as a string literal."
            )


def get_virtual_path(module_file: str) -> str:
    """Return a placeholder for `__file__`, deep enough that a path above the import root can be recognised."""
    return f"{_VIRTUAL_PARENT}{'/<>' * 8}/{module_file}"


def is_untracked_path(path: str) -> bool:
    """Return whether the absolute `path` is system state, a library's cache or settings, or a credential."""
    return path.startswith((*_SYSTEM_PREFIXES, os.path.expanduser("~/."))) or _is_credential_file(
        posixpath.basename(path)
    )


def _is_credential_file(relative_path: str) -> bool:
    path = PurePosixPath(relative_path)
    return (
        any(part.startswith(".") for part in path.parts)
        or path.suffix in _KEY_FILE_SUFFIXES
        or is_credential_name(path.stem)
    )


def _expand_pattern(root: str, pattern: str) -> Iterator[Entry]:
    """Yield the files below `root` that `pattern` matches, other than Python modules."""
    if not WILDCARD.search(pattern):
        paths = [posixpath.join(root, pattern)]
    elif storage.is_local(root):
        paths = sorted(glob.glob(posixpath.join(glob.escape(root), pattern), recursive=True))
    else:
        matcher = Glob(pattern.split("/"))
        directory = posixpath.join(root, posixpath.dirname(WILDCARD.split(pattern)[0]))
        paths = sorted(entry.path for entry in storage.walk(directory))
        paths = [path for path in paths if matcher.matches_path(path[len(root) + 1 :].split("/"))]
    for path in paths:
        is_valid_name = len(posixpath.basename(path).encode(errors="replace")) < 256
        if is_valid_name and not path.endswith((".py", ".pyc")) and (entry := storage.stat(path)):
            yield entry
