"""The rows and steps of the global order that one host yields, and the state that resumes them."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import storage
from ..errors import ConfigError, format_values
from ..manifest import Shard, Split
from . import order, partitions
from .options import LoaderOptions

type State = dict[str, int | str]

READ_BYTES = 2 << 20
"""The approximate size of the records in one call of a `ShardReader`."""

_UNREACHABLE_STEP = 1 << 56
_MISMATCH_ADVICE = {
    "version": "Open that version's directory instead of the latest version.",
    "global_batch_size": "Keep the product of batch_size and the number of processes the same.",
}


class Position(NamedTuple):
    """The progress of one iteration over a loader."""

    first_epoch: int
    """The first of the `epochs` epochs that the iteration covers."""
    step: int
    """The next global step, counted from the start of epoch 0."""


@dataclass(frozen=True)
class Schedule:
    options: LoaderOptions
    host_index: int
    host_count: int
    host_batch_size: int
    """The rows that this host takes in one step."""

    def __post_init__(self) -> None:
        if not 0 <= self.host_index < self.host_count:
            raise ConfigError(
                f"There is no process {self.host_index} among {self.host_count}. They are numbered from 0."
            )
        if self.options.split.records and not self.steps_per_epoch:
            raise ConfigError(
                f"drop_remainder=True leaves no batch: the split has {self.options.split.records:,} records, and the "
                f"global batch size is {self.order.batch_size:,}. Reduce batch_size, or keep the remainder."
            )

    @property
    def rows(self) -> range:
        """This host's rows of the global batch."""
        return range(self.host_index * self.host_batch_size, (self.host_index + 1) * self.host_batch_size)

    @functools.cached_property
    def split(self) -> Split:
        """The split with one partition's shards after another. The record indices of `order` refer to it."""
        return self.options.split.model_copy(update={"shards": [*itertools.chain(*self._partitions)], "segments": []})

    @functools.cached_property
    def _partitions(self) -> list[list[Shard]]:
        return partitions.partition_shards(self.options.split) if self.options.shuffle else [self.options.split.shards]

    @functools.cached_property
    def order(self) -> order.GlobalOrder:
        options, batch_size = self.options, int(self.host_batch_size * self.host_count)
        if options.shuffle:
            window_steps = order.count_shuffled_window_steps(options.record_bytes, batch_size)
        else:  # The stored order is the same for any window. A large one lets a bucket's requests run concurrently.
            window_bytes = READ_BYTES if storage.is_local(options.version_directory) else order.WINDOW_BYTES
            window_steps = max(1, window_bytes // (options.record_bytes * batch_size))
        seed = int(options.seed) if options.shuffle else None
        partition_sizes = tuple(map(partitions.count_records, self._partitions[:-1]))
        return order.GlobalOrder(options.split.records, batch_size, window_steps, seed, partition_sizes)

    @functools.cached_property
    def steps_per_epoch(self) -> int:
        return order.count_steps(self.options.split, self.order.batch_size, self.options.drop_remainder)

    @property
    def initial_position(self) -> Position:
        """The position of `start_step`, in the iteration that an uninterrupted run would be in."""
        step, epochs = int(self.options.start_step or 0), self.options.epochs or 1
        return Position(step // max(1, self.steps_per_epoch * epochs) * epochs, step)

    @property
    def is_start_fixed(self) -> bool:
        """Whether every iteration starts at the same step, so that inspecting the first batch skips nothing."""
        return self.options.epochs is None and self.options.start_step is not None

    def get_stop_step(self, position: Position) -> int:
        """Returns the global step at which the iteration at `position` ends."""
        if self.options.epochs is None and self.steps_per_epoch:
            return _UNREACHABLE_STEP
        return (position.first_epoch + (self.options.epochs or 0)) * self.steps_per_epoch

    def get_later_position(self, position: Position, iteration_count: int = 1) -> Position:
        """Returns the start of the iteration that is `iteration_count` after the one at `position`."""
        first_epoch = position.first_epoch + iteration_count * (self.options.epochs or 1)
        return position if self.is_start_fixed else Position(first_epoch, first_epoch * self.steps_per_epoch)

    def encode_state(self, position: Position) -> State:
        return self._describe_order() | position._asdict()

    def decode_state(self, state: Mapping[str, Any]) -> Position:
        """Returns the position in `state`. Raises ConfigError if it is a position in another order."""
        expected = self._describe_order()
        if missing_keys := [key for key in (*expected, *Position._fields) if key not in state]:
            raise ConfigError(
                f"The state has no {format_values(missing_keys)}. Pass the result of a tokenbeam loader's state_dict()."
            )
        for key, value in expected.items():
            if state[key] != value:
                raise ConfigError(
                    f"The state was saved with {key}={state[key]!r}, and this loader has {key}={value!r}, which gives "
                    f"another order. {_MISMATCH_ADVICE.get(key, f'Create the loader with the saved {key}.')}"
                )
        first_epoch, step = (int(state[key]) for key in Position._fields)
        order.check_minimum(0, first_epoch=first_epoch, step=step)
        position = Position(first_epoch, step)
        if self.options.epochs is None or step > self.get_stop_step(position):  # It may be from other `epochs`.
            return Position(step // max(1, self.steps_per_epoch), step)
        return position

    def _describe_order(self) -> State:
        options = self.options
        return {
            "version": options.manifest.version,
            "split": options.split_name,
            "shuffle": bool(options.shuffle),
            "seed": self.order.seed or 0,
            "global_batch_size": self.order.batch_size,
            "drop_remainder": bool(options.drop_remainder),
        }
