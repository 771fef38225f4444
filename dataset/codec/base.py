"""The interfaces through which the shards of every format are written and read."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

from ..features import Feature
from ..ragged import Array, Padded, Ragged
from .example_encoder import Column

type DecodedColumns = dict[str, Array | Ragged]
"""An array of shape (records, *shape) for each feature, or a Ragged for one of variable length.

Integers have a dtype that holds all their values, which may be narrower than int64. Strings are `str` objects.
"""


class ShardReader(Protocol):
    """Random access to the records of one shard. Opening a reader does no I/O. It is thread-safe and picklable."""

    def read_columns(self, starts: Array, stops: Array) -> DecodedColumns:
        """Return the records in the runs `[starts[i], stops[i])`, which ascend and do not overlap.

        Raises CorruptRecordError or FileNotFoundError. The caller adds the shard's path to the message.
        """


class RecordBatch(NamedTuple):
    columns: Mapping[str, Column]
    features: Mapping[str, Feature]

    @property
    def record_count(self) -> int:
        column = next(iter(self.columns.values()))
        return len(column.rows if isinstance(column, Padded) else column)


class ByteSink(Protocol):
    def write(self, data: bytes | memoryview, /) -> object: ...


class ShardOutput(NamedTuple):
    """The destination of one shard. A format without an index file ignores `index_data`."""

    data: ByteSink
    index_data: ByteSink
    vocab_size: int
    pad_id: int
    default_features: Mapping[str, Feature] = MappingProxyType({})
    """The features that a shard without records declares, if its format has a schema."""


class ShardWriter(Protocol):
    def __call__(self, batches: Iterable[RecordBatch], output: ShardOutput, /) -> None:
        """Write the records of `batches` to `output`. Equal batches give equal bytes."""
