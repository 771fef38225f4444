"""The position of a `numpy` or `torch` loader: across iterations, and in a checkpoint."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from . import records
from .layout import Batch
from .order import check_minimum
from .schedule import Position, Schedule, State


class Worker(NamedTuple):
    """One of the processes that yield a host's steps round-robin."""

    worker_index: int = 0
    worker_count: int = 1


class ResumableLoader(ABC):
    """One host's batches. Each iteration over the loader continues with the next epoch, in a new order."""

    def __init__(self, schedule: Schedule) -> None:
        records.check_shard_sizes(schedule.options.version_directory, schedule.options.split.shards)
        self._schedule = schedule
        self._progress: Position | None = None
        """The position of the latest iteration in this process, unless it has ended or another position was set."""
        self._iteration_count = 0
        self._set_position(schedule.initial_position)

    def __len__(self) -> int:
        """Returns the number of steps in a whole iteration, even if the next one is resumed."""
        if (epochs := self._schedule.options.epochs) is None:
            raise TypeError("A loader with epochs=None is infinite and has no length.")
        return self._schedule.steps_per_epoch * epochs

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return BatchIterator(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    @functools.cached_property
    def _reader(self) -> records.SplitReader:
        """Shared by all iterations, so that only the first scans a shard without an index from its start."""
        return records.create_reader(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Starts the next iteration at `epoch`, counted from 0. A resume within that epoch keeps its step."""
        check_minimum(0, epoch=epoch)
        position, start_step = self._get_next_position(), epoch * self._schedule.steps_per_epoch
        is_within_epoch = 0 < position.step - start_step < self._schedule.steps_per_epoch
        if not is_within_epoch and epoch != position.first_epoch:
            position = Position(epoch, start_step)
        self._set_position(position)

    def state_dict(self) -> State:
        """Returns the position after the last batch that was yielded. It is the same on every host."""
        return self._schedule.encode_state(self._progress or self._get_next_position())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration yield the rest of the one in which `state` was saved, on any number of hosts."""
        self._set_position(self._schedule.decode_state(state))

    def _set_position(self, position: Position) -> None:
        self._iteration_count += 1
        self._progress = None
        self._set_next_position(position)

    def _get_worker(self) -> Worker:
        return Worker()

    def _get_next_position(self) -> Position:
        """Returns the position at which the next iteration starts."""
        return self._next_position

    def _set_next_position(self, position: Position) -> None:
        self._next_position = position

    @abstractmethod
    def _read_batches(self, steps: range) -> Iterator[Batch]:
        """Yields this host's batch of each of the global `steps`."""


class BatchIterator(Iterator[Batch]):
    """One iteration over a loader.

    torchdata's `StatefulDataLoader` saves and restores it in each worker. Unlike the loader's state, its state does not
    move to the next iteration at the end, because `StatefulDataLoader` starts that iteration itself.
    """

    _position: Position
    _stop_step: int
    _batches: Iterator[Batch]

    def __init__(self, loader: ResumableLoader) -> None:
        self._loader, self._schedule, self._worker = loader, loader._schedule, loader._get_worker()
        self._seek(loader._get_next_position())

    def __next__(self) -> Batch:
        try:
            batch = next(self._batches)
        except StopIteration:
            self._report_progress(None)
            raise
        except BaseException:
            self._batches = self._read_remaining_batches()  # A failed generator would appear to have ended.
            raise
        step = min(self._position.step + self._worker.worker_count, self._stop_step)
        self._position = Position(self._position.first_epoch, step)
        self._report_progress(self._position)
        return batch

    def state_dict(self) -> State:
        """Returns the position, which in a worker is `worker_index` steps before that worker's next step."""
        return self._schedule.encode_state(self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._seek(self._schedule.decode_state(state))

    def _seek(self, position: Position) -> None:
        self._position, self._stop_step = position, self._schedule.get_stop_step(position)
        self._batches = self._read_remaining_batches()
        self._loader._set_position(self._schedule.get_later_position(position))
        self._iteration_index = self._loader._iteration_count
        self._report_progress(position)

    def _read_remaining_batches(self) -> Iterator[Batch]:
        worker_index, worker_count = self._worker
        return self._loader._read_batches(range(self._position.step + worker_index, self._stop_step, worker_count))

    def _report_progress(self, position: Position | None) -> None:
        if self._iteration_index == self._loader._iteration_count:
            self._loader._progress = position
