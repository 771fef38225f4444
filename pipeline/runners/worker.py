"""A local worker process: Beam's SDK worker, except that it ignores Ctrl-C and exits when the build ends."""

import logging
import os
import signal
import sys
import threading
import time

from ..logging_state import enable_verbose_logging
from ..tuning import tune_process


def _exit_with_launcher(launcher_pid: int, scratch_directory: str) -> None:
    while os.getppid() == launcher_pid and os.path.exists(scratch_directory):
        time.sleep(0.1)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent_pid = os.getppid()
    tune_process()

    from apache_beam.runners.worker import sdk_worker_main

    program, scratch_directory, *flags = sys.argv
    threading.Thread(target=_exit_with_launcher, args=(parent_pid, scratch_directory), daemon=True).start()
    if "--verbose" in flags:
        # Write to standard error directly: Beam's log service is asynchronous, and loses a killed worker's records.
        os.environ.pop("LOGGING_API_SERVICE_DESCRIPTOR", None)
        enable_verbose_logging()
    else:
        logging.disable(logging.CRITICAL)  # Errors reach the launcher as results. Logs would only repeat them.
    sdk_worker_main.main([program])
    os._exit(0)
