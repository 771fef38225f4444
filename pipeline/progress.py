"""Progress reporting: a bar on a terminal, and log lines otherwise."""

import sys
import time
from typing import TYPE_CHECKING, Self

from .terminal import print_message

if TYPE_CHECKING:
    import rich.progress

_LINE_INTERVAL_SECONDS = 15


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._bar: rich.progress.Progress | None = None
        self._stage, self._last_line_time = "", 0.0

    def __enter__(self) -> Self:
        if not self._quiet and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
            self._bar = progress.Progress(
                "{task.description:<10}", *columns, console=Console(stderr=True), transient=True
            )
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def print_note(self, text: str) -> None:
        if not self._quiet:
            print_message(text)

    def update(self, stage: str, fraction: float | None) -> None:
        """Report that `fraction` of `stage` is complete. `fraction` is None if it is unknown."""
        is_new_stage, self._stage = stage != self._stage, stage
        if self._bar:
            if is_new_stage:
                for task in self._bar.task_ids:
                    self._bar.remove_task(task)
                self._bar.add_task(stage, total=None if fraction is None else 1)
            self._bar.update(self._bar.task_ids[0], completed=fraction or 0)
        elif is_new_stage or time.monotonic() - self._last_line_time > _LINE_INTERVAL_SECONDS:
            self._last_line_time = time.monotonic()
            self.print_note(stage if is_new_stage or fraction is None else f"{stage}: {fraction:.0%}")
