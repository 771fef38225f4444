"""The command line. A command's module is imported only when it runs, so that `--help` is fast."""

import atexit
import importlib
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from ..logging_state import enable_verbose_logging
from ..terminal import print_json, print_message
from ..tuning import tune_process
from .parser import create_parser


def run_command(argv: Sequence[str], *, owns_process: bool = False) -> int:
    """Run the command in `argv`, print any error, and return the exit status."""
    parser = create_parser()
    arguments, beam_args = parser.parse_known_args(argv)
    arguments.beam_args, arguments.start_time = beam_args, time.monotonic()
    arguments.owns_process = owns_process
    if arguments.beam_args and arguments.command != "build":
        parser.error(f"unrecognized arguments: {' '.join(arguments.beam_args)}")
    if not (arguments.command or arguments.version):
        parser.print_help(sys.stderr)
        return 2

    from ...dataset.errors import TokenbeamError

    if getattr(arguments, "verbose", False):
        enable_verbose_logging()
    try:
        command = importlib.import_module(f"{__package__}.commands.{arguments.command or 'version'}")
        status: int = command.run(arguments)
        return status
    except BrokenPipeError:
        return 1
    except (KeyboardInterrupt, TokenbeamError, OSError) as error:
        logging.getLogger("tokenbeam").debug("The command failed.", exc_info=True)
        if isinstance(error, TokenbeamError):
            failure = error
        elif isinstance(error, OSError):
            failure = TokenbeamError(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        else:
            failure = TokenbeamError("Interrupted. Finished work is kept for the next build.")
    message, status = str(failure), failure.exit_status
    print_message(f"tokenbeam: {message}")
    if getattr(arguments, "json", False):
        print_json({"status": "failed", "error": message})
    return status


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Schedulers stop a job this way.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # Suppresses the advice to install PyTorch.
    tune_process()
    status = run_command(sys.argv[1:], owns_process=True)
    sys.stderr.flush()
    atexit._run_exitfuncs()
    os._exit(status)  # After a failure, Beam's threads could keep the interpreter from exiting.
