"""Passes errors and progress from the workers to the launcher through small files.

A runner would bury an error in a stack trace, and the local runner reports nothing until the job ends.
"""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

import orjson

from ...dataset import storage
from ...dataset.errors import ConfigError, TokenbeamError
from .lease import LeaseRenewer

_RESERVED_ERROR_BYTES = 1 << 16

_logger = logging.getLogger(__name__)


class Monitor:
    """Monitors a job on a cluster, whose runner retries a failed stage and shows the progress itself."""

    def __init__(self, directory: str) -> None:
        self._error_path = f"{directory}/error.json"
        self._lease_renewer = LeaseRenewer(directory)

    @property
    def is_stopped(self) -> bool:
        return False

    def add_progress(self, counts: Mapping[str, int]) -> None:
        pass

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Wrap one call of a stage: keep the build's lease alive, and pass an error on to the launcher."""
        try:
            with self._keep_lease_alive():
                yield
        except (TokenbeamError, OSError) as error:
            _logger.debug("A stage failed.", exc_info=True)
            self.fail(convert_to_user_error(error))

    def _keep_lease_alive(self) -> AbstractContextManager[None]:
        return self._lease_renewer.keep_alive()

    def fail(self, error: TokenbeamError) -> None:
        with suppress(OSError, TokenbeamError):
            storage.write(self._error_path, _serialize_error(error))
        raise error

    def read_error(self) -> TokenbeamError | None:
        try:
            status, message = orjson.loads(storage.read(self._error_path))
        except (FileNotFoundError, orjson.JSONDecodeError):
            return None
        return (ConfigError if status == ConfigError.exit_status else TokenbeamError)(message)


class LocalMonitor(Monitor):
    """Monitors a job on the launcher's machine. After the first error, every stage skips its work, `Publish` too."""

    def __init__(self, directory: str) -> None:
        super().__init__(directory)
        self._progress_path = f"{directory}/progress"

    def _keep_lease_alive(self) -> AbstractContextManager[None]:
        return nullcontext()  # The launcher renews it.

    def start(self) -> IO[bytes]:
        """Create the error and progress files, and return the stream for `read_progress`."""
        # The space is reserved so that a full disk can still be reported.
        storage.write(self._error_path, b" " * _RESERVED_ERROR_BYTES)
        Path(self._progress_path).touch()
        return open(self._progress_path, "rb")

    def stop(self) -> bool:
        """Stop the job, and return False if it was already stopped."""
        with suppress(FileNotFoundError):
            os.remove(self._progress_path)
            return True
        return False

    @property
    def is_stopped(self) -> bool:
        return not os.path.exists(self._progress_path)

    def add_progress(self, counts: Mapping[str, int]) -> None:
        with suppress(OSError), open(os.open(self._progress_path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(orjson.dumps(counts, option=orjson.OPT_APPEND_NEWLINE))

    def fail(self, error: TokenbeamError) -> None:
        if self.stop():
            with open(self._error_path, "r+b") as file:
                file.write(_serialize_error(error))


def read_progress(stream: IO[bytes]) -> Counter[str]:
    """Return the sum of the counts that were appended to `stream` since the last call."""
    counts = Counter[str]()
    for line in stream.readlines():
        with suppress(orjson.JSONDecodeError):
            counts.update(orjson.loads(line))
    return counts


def convert_to_user_error(error: TokenbeamError | OSError) -> TokenbeamError:
    if isinstance(error, TokenbeamError):
        return error
    hint = " Free some space and build again: finished work is kept." if "space" in str(error) else ""
    return TokenbeamError(f"{error.filename}: {error.strerror}.{hint}" if error.filename else f"{error}.{hint}")


def _serialize_error(error: TokenbeamError) -> bytes:
    return orjson.dumps([error.exit_status, str(error).encode(errors="replace").decode()])
