"""The global order: the record in each row of each step's global batch.

It is a function of the split's record counts and features, the seed and the global batch size, and any step can be
computed directly. Checkpoints depend on it, so it uses only integer arithmetic, which NumPy and TensorFlow both run.

The build shuffled the records globally, so an epoch can read them in long sequential ranges:

- The rows of the global batch are divided among at most `MAX_STREAMS` **streams**. A host reads only the streams that
  fill its rows.
- Each epoch rotates the stored order, and cuts it into one range for each stream, in a random order. A stream starts at
  a random record of its range, and wraps around.
- A **window** is `window_steps` consecutive steps. The records that a stream reads for a window are shuffled among its
  **slots**, the (step, row) pairs that it fills. The slots of one DataLoader worker, and within them those of one host,
  get adjacent records, so that a reader with an index can skip the others.

A split that was built incrementally has several **partitions** (see `partitions`), which are not shuffled together. The
stored order is then a virtual one that interleaves them in proportion, so that a range of it is a range in each.
"""

import hashlib
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex

from ..errors import ConfigError
from ..features import Role
from ..manifest import Manifest, Split

MAX_STREAMS = 16
WINDOW_BYTES = 32 << 20
"""The approximate size of a window's records on all hosts together, unless `PHASE_COUNT` global batches are larger."""

PHASE_COUNT = 24
"""A step's phase is its index modulo this. Workers take steps round-robin, so each has whole phases if their count
divides it."""

_PHASE_DIGITS = {"divisors": [1, 2, 4, 8], "radices": [2, 2, 2, 3], "reversed_weights": [12, 6, 3, 1]}
"""A phase as a mixed-radix number. Sorted by the lowest digit first, the steps of 1 of 2, 4 or 8 workers adjoin."""
_HASH_MASK = (1 << 32) - 1
_STEP_LIMIT = 1 << 20
"""Exceeds the steps in a window, and their random ranks."""


class IntegerOps(NamedTuple):
    """The operations on int64 arrays that NumPy and TensorFlow name differently."""

    convert: Callable[[Any], Any]
    arange: Callable[[Any], Any]
    clip: Callable[[Any, Any, Any], Any]
    right_shift: Callable[[Any, Any], Any]
    sum: Callable[[Any], Any]
    """Sums along the last axis."""
    cumsum: Callable[[Any], Any]
    repeat: Callable[[Any, Any], Any]
    argsort: Callable[[Any], Any]
    """Returns the indices that sort the flattened array."""


@dataclass(frozen=True)
class GlobalOrder:
    """The order of a split. The methods accept integers, or scalars of the library that `ops` wraps."""

    record_count: int
    batch_size: int
    """The global batch size."""
    window_steps: int
    seed: int | None
    """None for the stored order, which has one stream."""
    partition_sizes: tuple[int, ...] = ()
    """The record count of each partition but the last, which has the remaining records."""

    @property
    def step_count(self) -> int:
        """The steps in an epoch. The rows of the last step beyond the last record are padding."""
        return -(-self.record_count // self.batch_size)

    @property
    def stream_count(self) -> int:
        return 1 if self.seed is None else min(MAX_STREAMS, self.batch_size)

    @property
    def partition_count(self) -> int:
        return len(self.partition_sizes) + 1

    def get_first_row(self, stream: Any) -> Any:
        return stream * self.batch_size // self.stream_count

    def count_rows(self, stream: Any) -> Any:
        return self.get_first_row(stream + 1) - self.get_first_row(stream)

    def find_streams(self, rows: range) -> range:
        """Returns the streams that fill `rows` of the global batch."""
        first, last = (((row + 1) * self.stream_count - 1) // self.batch_size for row in (rows[0], rows[-1]))
        return range(first, last + 1)

    def count_records(self, stream: Any, ops: IntegerOps) -> Any:
        """Returns the number of records that `stream` reads in an epoch."""
        full_steps, remainder = divmod(self.record_count, self.batch_size)
        row_count = self.count_rows(stream)
        return full_steps * row_count + ops.clip(remainder - self.get_first_row(stream), 0, row_count)

    def locate_records(self, epoch: Any, stream: Any, steps: Any, ops: IntegerOps) -> Any:
        """Returns the record indices that `stream` has reached at each of `steps`, with shape (partitions, steps, 4).

        `steps` count from the start of `epoch`, and are bounds of windows. Between two of them, the stream reads four
        ranges of each partition in order, because its range and the split can each wrap around once. Some are empty.
        """
        length, range_start, rotation = self.count_records(stream, ops), 0, 0
        if self.seed is not None:
            streams = ops.arange(self.stream_count)
            # Five hashes for each stream: its rank, and two rotations, each of two halves. Stream 0's rotate the split.
            hashes = _hash(self._hash_epoch(epoch, ops), streams[:, None] * 5 + ops.arange(5), ops)
            ranks, rotations = hashes[:, 0] * MAX_STREAMS + streams, hashes[:, 1:3] * (1 << 30) + hashes[:, 3:]
            preceding_count = ops.sum(self.count_records(streams, ops) * ops.clip(ranks[stream] - ranks, 0, 1))
            range_start = (rotations[0, 0] + preceding_count) % self.record_count
            rotation = rotations[stream, 1] % ops.clip(length, 1, self.record_count)
        positions = rotation + ops.clip(steps[:, None] * self.count_rows(stream), 0, length)
        unwrapped = range_start + ops.clip(positions - ops.convert([0, 0, 1, 1]) * length, 0, length)
        bounds = ops.clip(unwrapped - ops.convert([0, self.record_count] * 2), 0, self.record_count)
        partition_bounds, partition_start = [], 0
        for size in self.partition_sizes:  # Each takes its fraction of the positions that the earlier ones left.
            counts = _scale(bounds, size, self.record_count - partition_start)
            partition_bounds.append(partition_start + counts)
            bounds, partition_start = bounds - counts, partition_start + size
        return ops.convert([*partition_bounds, partition_start + bounds])

    def interleave_partitions(self, epoch: Any, stream: Any, window: Any, counts: Any, ops: IntegerOps) -> Any:
        """Returns the permutation that interleaves a window's `counts[i]` records of each partition i in proportion.

        Record j of n gets a random key in [j / n, (j + 1) / n). A fixed period could put all n in the rows of one host.
        """
        indices = ops.arange(ops.sum(counts))
        hashes = _hash(_hash(self._hash_window(epoch, stream, window, ops), -1, ops), indices, ops)
        local_indices = indices - ops.repeat(ops.cumsum(counts) - counts, counts)
        keys = (local_indices * (_HASH_MASK + 1) + hashes) // ops.repeat(counts, counts)
        return ops.argsort(keys * (1 << 30) + indices)

    def count_window_steps(self, window: Any, ops: IntegerOps) -> Any:
        return ops.clip(self.step_count - window * self.window_steps, 0, self.window_steps)

    def assign_slots(self, epoch: Any, stream: Any, window: Any, ops: IntegerOps) -> Any:
        """Returns the slot of each record that `stream` reads for `window`, followed by the slots of padding rows.

        A slot is a flat index into a matrix of the window's steps by the stream's rows. With several partitions, the
        records are in the order of `interleave_partitions`.
        """
        step_count, row_count = self.count_window_steps(window, ops), self.count_rows(stream)
        if self.seed is None:
            return ops.arange(step_count * row_count)
        steps, rows = ops.arange(step_count)[:, None], ops.arange(row_count)
        window_hash = self._hash_window(epoch, stream, window, ops)

        divisors, radices, reversed_weights = map(ops.convert, _PHASE_DIGITS.values())
        # One shift for each value of the lower digits.
        digit_shifts = ops.right_shift(window_hash, divisors + steps % divisors)
        phase_ranks = ops.sum((steps // divisors + digit_shifts) % radices * reversed_weights)[:, None]
        step_hashes = _hash(window_hash, steps * row_count + rows, ops)
        step_ranks = (step_hashes & _STEP_LIMIT - 1) * _STEP_LIMIT + steps  # Unique within a row.

        first_positions = (window * self.window_steps + steps) * self.batch_size + self.get_first_row(stream)
        is_padding = ops.clip(first_positions + (1 - self.record_count) + rows, 0, 1)
        group_ranks = (is_padding * PHASE_COUNT + phase_ranks) * row_count + rows
        return ops.argsort(group_ranks * _STEP_LIMIT**2 + step_ranks)

    def _hash_window(self, epoch: Any, stream: Any, window: Any, ops: IntegerOps) -> Any:
        return _hash(self._hash_epoch(epoch, ops), (window + 5) * MAX_STREAMS + stream, ops)

    def _hash_epoch(self, epoch: Any, ops: IntegerOps) -> Any:
        seed_hash = int.from_bytes(hashlib.blake2b(str(self.seed).encode(), digest_size=4).digest(), "little")
        return _hash(seed_hash, epoch, ops)


def _hash(key: Any, values: Any, ops: IntegerOps) -> Any:
    """Returns a 32-bit hash of each of `values`, keyed by another such hash. No product overflows int64."""
    state = (key + values) & _HASH_MASK
    for multiplier in 0x21F0AAAD, 0x735A2D97:
        state = (state ^ ops.right_shift(state, 15)) * multiplier & _HASH_MASK
    return state ^ ops.right_shift(state, 15)


def _scale(values: Any, numerator: int, denominator: int) -> Any:
    """Returns `values * numerator // denominator`. No product overflows int64 if all three are below 2**40."""
    high, low = divmod(numerator, 1 << 20)
    products = values * high
    return products // denominator * (1 << 20) + (products % denominator * (1 << 20) + values * low) // denominator


def count_steps(split: Split, global_batch_size: int, drop_remainder: bool = False) -> int:
    check_minimum(1, batch_size=global_batch_size)
    return split.records // global_batch_size if drop_remainder else -(-split.records // global_batch_size)


def count_shuffled_window_steps(record_bytes: int, global_batch_size: int) -> int:
    return PHASE_COUNT * max(1, WINDOW_BYTES // (PHASE_COUNT * global_batch_size * record_bytes))


def estimate_record_bytes(manifest: Manifest, split: Split) -> int:
    """Returns the approximate size of a record. The order depends on it, so it is the same for every shard format."""
    size = 64
    for feature in manifest.features.values():
        if feature.shape is not None and feature.dtype != "string":
            size += 3 * math.prod(feature.shape) // 2
        elif feature.dtype != "string" and feature.role != Role.OTHER:
            size += 2 * split.tokens // max(split.records, 1)
        else:  # A carried column, whose size only its input row limits.
            size += sum(file.bytes for file in manifest.inputs) // max(manifest.rows.read, 1)
    return size


def split_by_window(steps: range, steps_per_epoch: int, window_steps: int) -> Iterator[tuple[int, int, range]]:
    """Yields the epoch and index of each window that has some of the global `steps`, and their indices within it."""
    while steps:
        epoch, epoch_step = divmod(steps[0], steps_per_epoch)
        window, window_step = divmod(epoch_step, window_steps)
        stop = min(window_steps, steps_per_epoch - window * window_steps, window_step + steps.stop - steps[0])
        window_range = range(window_step, stop, steps.step)
        yield epoch, window, window_range
        steps = steps[len(window_range) :]


def check_minimum(minimum: int, **values: int | None) -> None:
    for name, value in values.items():
        if not isinstance(value, SupportsIndex | None):
            raise ConfigError(f"{name} must be an integer, not {value!r}.")
        if value is not None and operator.index(value) < minimum:
            raise ConfigError(f"{name} must be at least {minimum}, not {value}.")
