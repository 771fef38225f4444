"""Files on a local or mounted disk."""

import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, override

from .base import Entry, Store

_PARTIAL_PREFIX = ".partial-"
"""The name prefix of a file that is being written."""


class LocalStore(Store):
    max_gap_bytes = 1 << 10

    @override
    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return Entry(
            path, status.st_size, f"{status.st_ctime_ns}-{status.st_mtime_ns}-{status.st_ino}-{status.st_size}"
        )

    @override
    def walk(self, directory: str) -> Iterator[Entry]:
        for parent, _, names in os.walk(directory, onerror=_raise_unless_absent, followlinks=True):
            yield from filter(None, (self.stat(os.path.join(parent, name)) for name in names))

    @override
    def list_directories(self, directory: str) -> list[str]:
        return next(os.walk(directory, onerror=_raise_unless_absent), ("", list[str](), []))[1]

    @override
    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    @override
    def read_ranges(self, path: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        with _open_descriptor(path) as descriptor:
            return [os.pread(descriptor, stop - start, start) for start, stop in ranges]

    @override
    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        partial_path = _prepare_partial_path(path)
        try:
            with open(partial_path, "wb") as stream:
                yield stream
            os.replace(partial_path, path)
        except BaseException as error:
            self.delete([partial_path])
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = path  # ENOSPC from a write has no filename.
            raise

    @override
    def link_or_copy(self, source: str, target: str) -> None:
        source = os.path.realpath(source, strict=True)  # Linux would link a symbolic link itself.
        partial_path = _prepare_partial_path(target)
        try:
            os.link(source, partial_path)
        except OSError:  # File systems without hard links differ in their errno. Any other fault recurs in the copy.
            with self.open(source) as source_stream, self.create(target) as target_stream:
                shutil.copyfileobj(source_stream, target_stream)
        else:
            os.replace(partial_path, target)
        finally:
            self.delete([partial_path])  # A rename between two links to one inode leaves both.

    @override
    def compare_and_swap(self, path: str, data: bytes, etag: str | None) -> bool:
        if etag is None:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with _open_descriptor(os.path.dirname(path)) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # The kernel releases the lock when a process is killed.
            current = self.stat(path)
            if (current.etag if current else None) != etag:
                return False
            with self.create(path) as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            os.fsync(descriptor)
            return True

    @override
    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                os.remove(path)

    @override
    def delete_directory(self, directory: str) -> None:
        shutil.rmtree(directory, ignore_errors=True)

    @override
    def flush(self, directory: str) -> None:
        for parent, _, names in os.walk(directory):
            for name in [*names, "."]:
                with suppress(FileNotFoundError), _open_descriptor(os.path.join(parent, name)) as descriptor:
                    os.fsync(descriptor)

    @override
    def evict_page_cache(self, stream: IO[bytes]) -> None:
        with suppress(AttributeError, OSError):  # The call is advisory, and macOS lacks it.
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _prepare_partial_path(path: str) -> str:
    """Create the directory of `path`, and return an unused temporary path in it."""
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    return os.path.join(directory, _PARTIAL_PREFIX + secrets.token_hex(8))


def remove_change_time(etag: str) -> str:
    """Return a local `etag` without the change time, which adding or deleting a hard link to the file also updates."""
    return etag.partition("-")[2]


@contextmanager
def _open_descriptor(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _raise_unless_absent(error: OSError) -> None:
    """Raise `error` unless the directory is missing, so that an unreadable directory does not appear empty."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error
