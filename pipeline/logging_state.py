"""Logging for the command line, and restoring the logging state of a program that calls `build`."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .terminal import escape_control_characters

BEAM_THREAD_PREFIXES = ("run_worker", "beam_", "read_grpc")
"""The names of the threads through which Beam talks to its workers."""
BEAM_MESSAGE_THREAD = "wait_until_finish_read"

_MODIFIED_LOGGERS = ("", "apache_beam", "apache_beam.runners.worker", "apache_beam.utils.subprocess_server")
_THREAD_EXIT_TIMEOUT_SECONDS = 2

_lock = threading.Lock()
_active_build_count = 0
_restore_callbacks = ExitStack()


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def enable_verbose_logging() -> None:
    """Log tokenbeam's DEBUG records and other libraries' INFO records to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s [%(process)d] %(name)s: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("tokenbeam").setLevel(logging.DEBUG)


def is_verbose() -> bool:
    """Return whether the logger `tokenbeam` accepts DEBUG records, in which case runners silence nothing."""
    return logging.getLogger("tokenbeam").isEnabledFor(logging.DEBUG)


@contextmanager
def preserve_logging_state() -> Iterator[None]:
    """Undo the changes that Beam and the runners make to loggers, exception hooks and the SIGINT handler.

    With concurrent builds, the state before the first is restored after the last.
    """
    global _active_build_count
    with _lock:
        if not _active_build_count:
            _save_state(_restore_callbacks)
        _active_build_count += 1
    existing_threads, thread_hook = set(threading.enumerate()), threading.excepthook
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        try:
            if threading.excepthook is not thread_hook:  # The runner expects some of Beam's threads to fail.
                _join_beam_threads(set(threading.enumerate()) - existing_threads)
        finally:
            if interrupt_handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, interrupt_handler)
            with _lock:
                _active_build_count -= 1
                if not _active_build_count:
                    _restore_callbacks.close()


def _save_state(callbacks: ExitStack) -> None:
    for logger in map(logging.getLogger, _MODIFIED_LOGGERS):
        callbacks.callback(logger.setLevel, logger.level)
        callbacks.callback(setattr, logger, "handlers", list(logger.handlers))
        callbacks.callback(setattr, logger, "filters", list(logger.filters))
    for module in sys, threading:
        callbacks.callback(setattr, module, "excepthook", module.excepthook)


def _join_beam_threads(threads: set[threading.Thread]) -> None:
    deadline = time.monotonic() + _THREAD_EXIT_TIMEOUT_SECONDS
    for thread in threads:
        if thread.name.startswith((*BEAM_THREAD_PREFIXES, BEAM_MESSAGE_THREAD)) and thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
