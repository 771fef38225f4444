"""Reading that the readers of several shard formats share."""

import itertools
from collections.abc import Iterator

import numpy as np

from .. import storage
from ..ragged import Array
from .base import DecodedColumns, ShardReader
from .tfrecord import CHUNK_BYTES, CorruptRecordError


def read_byte_ranges(path: str, starts: Array, stops: Array) -> list[bytes]:
    """Return the ascending ranges `[starts[i], stops[i])` of `path`. Raises CorruptRecordError if it ends earlier."""
    parts = storage.read_ranges(path, starts.tolist(), stops.tolist())
    if list(map(len, parts)) != (stops - starts).tolist():
        raise CorruptRecordError("it is truncated")
    return parts


def read_in_chunks(reader: ShardReader, record_count: int, byte_count: int) -> Iterator[DecodedColumns]:
    """Yield all `record_count` records of a shard of `byte_count` bytes, about `CHUNK_BYTES` at a time."""
    step = max(record_count * CHUNK_BYTES // max(byte_count, 1), 1)
    for start, stop in itertools.pairwise([*range(0, record_count, step), record_count]):
        yield reader.read_columns(np.array([start]), np.array([stop]))
