"""The element types of the graph, in the order of the stages that produce them. No element is a single row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from ...dataset.ragged import Array
from ..columns import Columns, TypedColumns, deserialize_batch
from ..labels import LabelIndex, LabelList
from ..readers.base import FileRange
from ..runtime.token_chunk import POSITIONS_PER_FILE, ChunkFile

FILES_PER_GROUP = 1024
"""Consecutive files are partitioned and numbered together, so that no single worker has to see all of them.

A file set belongs to the group of its first file.
"""
NO_ORIGINAL = -1


class FileBatch(NamedTuple):
    """Consecutive input files that one worker splits into ranges."""

    file_indices: range
    total_cost: int
    """The estimated cost of the whole input, in bytes of text."""
    file_sets: Sequence[range] = ()
    """The file sets among `file_indices`."""


class InputRange(NamedTuple):
    """One of the `range_count` ranges of an input file, or a whole file set."""

    file_index: int
    range_index: int
    range_count: int
    file_range: FileRange
    total_cost: int
    file_count: int = 1
    """More than 1 for a file set, whose `file_range` has its first file and the size of all its files."""

    @property
    def file_group(self) -> int:
        return self.file_index // FILES_PER_GROUP


class WorkUnit(NamedTuple):
    """The ranges that one worker tokenizes in one call."""

    id: int
    ranges: list[InputRange]


class ChunkSummary(NamedTuple):
    """Identifies a `TokenChunk` in the token cache, and gives its size. Summaries sort in the order of the input."""

    file_index: int
    range_index: int
    chunk_index: int
    range_count: int
    range_start: int
    stored_bytes: int
    """The size of the whole range as stored, on the last chunk that its work unit produced; otherwise 0."""
    is_last: bool
    row_count: int
    line_count: int
    title_row_count: int
    memory_bytes: int
    bad_rows: list[tuple[int, str]]
    """The position and the reason of the first few bad rows."""
    files: Sequence[ChunkFile] = ()
    file_set_key: str = ""
    """These two are set for a chunk of a file set, whose first file is `file_index`."""

    @property
    def file_group(self) -> int:
        return self.file_index // FILES_PER_GROUP


class ChunkLocation(NamedTuple):
    summary: ChunkSummary
    first_row_in_file: int
    """Not for a file set, which has `ChunkFile.first_row`."""
    first_row_in_file_group: int
    line_offset: int
    """Add it to a row's position in its range to get the position in the file."""

    def locate_row(self, position: int) -> tuple[int, int]:
        """Return the file index and the position in that file of the chunk's row with `position`."""
        file_offset, position = divmod(position, POSITIONS_PER_FILE)
        return self.summary.file_index + file_offset, self.line_offset + position


@dataclass(frozen=True)
class OccurrenceOffsets(TypedColumns):
    """For `split.per_row`: how often a text has occurred in the earlier chunk groups of its file."""

    key: Array
    offset: Array


@dataclass(frozen=True)
class DuplicateRows(TypedColumns):
    """The rows that `dedup` drops. `exact` sets only their numbers, and `near` also the kept row of each."""

    number: Array
    original: Array | None = None
    """The number of the kept row if it is equal, or `NO_ORIGINAL` if it is only similar."""
    kept_file_index: Array | None = None
    kept_position: Array | None = None
    match_count: Array | None = None
    """The number of values that the signatures of the two rows share."""


@dataclass(frozen=True)
class Twins(TypedColumns):
    """The rows with this `twin_hash` are dropped from every split but `kept_split`."""

    twin_hash: Array
    kept_split: Array


@dataclass(frozen=True)
class ChunkGroup:
    """Consecutive chunks that one worker loads together, with what the comparison stages found out about them."""

    id: int
    file_group: int
    chunks: list[ChunkLocation]
    occurrence_offsets: OccurrenceOffsets | None = None
    duplicates: DuplicateRows | None = None
    twins: Twins | None = None


class SourceQuota(NamedTuple):
    """A mixture uses each train row of a source `epochs` times, and once more if its sampling key is below `cutoff`."""

    available_tokens: int
    weight: float
    epochs: int
    cutoff: int


@dataclass(frozen=True)
class RowPlan:
    """The facts about the whole input that decide each row's number, label id and split."""

    row_count: int
    first_row_by_file_group: dict[int, int]
    first_row_by_input_split: dict[str | None, int]
    labels: LabelList
    unlabelled_input_splits: frozenset[str | None]
    """The input splits that lack the label which the task reads."""
    pinned_groups: frozenset[int]
    """The group hashes that go to train because they would dominate a held-out split."""
    quotas: Sequence[SourceQuota] = ()
    """One for each source, once a mixture is planned."""
    first_example_ids: Array | None = None
    """With `output.incremental`: one for each input file."""

    @cached_property
    def label_index(self) -> LabelIndex:
        return LabelIndex(self.labels.names)


@dataclass(frozen=True)
class ShardPlan:
    """The size of each split and the number of its shards. The arrays are indexed by split."""

    weights: Array
    expected_bytes: Array
    shard_counts: Array
    chunk_group_ids: Array
    """In ascending order, which is the order of the input."""
    weight_offsets: Array
    """(chunk groups + 1, splits): the weight of each split's rows that are written before each chunk group's."""
    retained_segments: Sequence[int] = ()
    """The ids of the segments taken over. `weights`, `expected_bytes` and `shard_counts` omit them."""
    retained_shard_counts: Mapping[int, int] = field(default_factory=dict)
    """For each split: the shards that it takes over, which precede the others."""


class RoutedRows(NamedTuple):
    """Rows to send through an exchange, and the integer destination of each."""

    rows: Columns
    destinations: Array


class RetainedRows(RoutedRows):
    """Rows that a chunk group sends to itself, for its next stage. They would make the `ChunkGroup` too large."""


class BlockReference(NamedTuple):
    path: str
    offset: int
    size: int


class ShuffleBlock(NamedTuple):
    """Serialized rows with one destination: the bytes themselves or, if all workers share a disk, a reference."""

    destination: int
    data: bytes | BlockReference


@dataclass
class Partition:
    """All blocks that an exchange sent to one destination."""

    destination: int
    blocks: Iterable[bytes | BlockReference]
    rows_read: int = field(default=0, init=False)

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        for block in self.blocks:
            if isinstance(block, BlockReference):
                with pa.memory_map(block.path) as file:
                    file.seek(block.offset)
                    batch = deserialize_batch(file.read_buffer(block.size))
            else:
                batch = deserialize_batch(block)
            self.rows_read += len(batch)
            yield batch

    def extract_chunk_groups(self) -> list[ChunkGroup]:
        """Remove and return the chunk group that an exchange to chunk groups delivered among `blocks`."""
        values: list[Any] = list(self.blocks)
        self.blocks = [value for value in values if not isinstance(value, ChunkGroup)]
        return [value for value in values if isinstance(value, ChunkGroup)]

    def read_rows[Rows: TypedColumns](self, row_type: type[Rows]) -> Rows:
        return row_type.from_columns(Columns.from_arrow(self.read_batches()))


class CarriedRows(NamedTuple):
    """The carried columns of train rows, for tf.Transform to analyze."""

    columns: Columns
