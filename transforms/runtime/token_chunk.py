"""The result of tokenizing one block of rows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ...dataset.ragged import Array, Ragged
from ..columns import Columns, TypedColumns
from ..labels import ChunkLabels, LabelColumn
from ..readers.batch import DropOutcome

POSITIONS_PER_FILE = 1 << 40
"""In a chunk of a file set, a position is `ChunkFile.offset` times this, plus the position in that file."""


@dataclass(frozen=True)
class RowMetadata(TypedColumns):
    """What the stages need to know about each kept row, apart from its tokens."""

    index: Array
    """The row's index among all rows of its chunk, the dropped ones included."""
    position: Array
    """The row's line or row number within its `FileRange`, from 1. See also `POSITIONS_PER_FILE`."""
    length: Array
    """The number of tokens before truncation."""
    is_truncated: Array
    weight: Array
    """The number of token positions that the row takes in records, padding included."""
    group_hash: Array
    """Rows with equal values are assigned to the same split."""
    twin_hash: Array
    """Equal for rows that have the same token ids, or that are the same pair of texts in swapped order."""
    text_hashes: Ragged | None = None
    """For a pair: the hash of each text that is not empty."""
    content_hash_high: Array | None = None
    content_hash_low: Array | None = None
    """With `dedup`: the two halves of a 128-bit hash of the text and the label."""
    signature: Ragged | None = None
    """With `dedup: near`: the MinHash signature. It is large, so the cache loads it only on request."""
    label: LabelColumn | None = None
    """Codes into `ChunkLabels.spellings`. The stages replace them by label ids when they load the chunk."""

    def count_tokens(self, max_length: int) -> Array:
        """Return the number of tokens that each row has after any truncation to `max_length`, without padding."""
        return np.where(self.is_truncated, np.minimum(self.length, max_length), self.length).astype(np.int64)


@dataclass(frozen=True)
class TokenizedRows:
    metadata: RowMetadata
    task_columns: Columns
    """What `Task.tokenize` returned. It has no columns if only the metadata was loaded."""
    carried_columns: Columns
    """The columns in `task.carry`."""

    def where(self, keep: Array) -> Self:
        return type(self)(self.metadata.where(keep), self.task_columns.where(keep), self.carried_columns.where(keep))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(
            RowMetadata.concatenate([part.metadata for part in parts]),
            Columns.concatenate([part.task_columns for part in parts]),
            Columns.concatenate([part.carried_columns for part in parts]),
        )


class DroppedRow(NamedTuple):
    position: int
    outcome: DropOutcome
    reason: str
    rule: str = ""
    """For a row that a step of the config removed: its key in `Manifest.removed_by_rule`."""
    details: dict[str, Any] | None = None
    """Further keys of the row's line in `rejected/`."""


class ChunkFile(NamedTuple):
    """The rows that one file of a file set has in a chunk."""

    offset: int
    """The file's index in its set."""
    first_row: int
    """The number of the file's rows in earlier chunks."""
    row_count: int
    title_row_count: int


@dataclass(frozen=True)
class TokenChunk:
    rows: TokenizedRows | None
    """The kept rows, or None if there are none."""
    dropped_rows: list[DroppedRow]
    labels: ChunkLabels
    row_count: int
    """The number of rows read, whether kept or dropped."""
    line_count: int
    """The chunk's line count if it is from a byte range, else 0. It offsets the line numbers of later ranges."""
    title_row_count: int
    map_filtered_count: int
    """The number of rows for which `input.map` returned None."""
    is_last: bool
    """Whether this is the last chunk of its `FileRange` or file set."""
    files: list[ChunkFile] = field(default_factory=list)
    """For a chunk of a file set: its files, in order. They hold the counts of title rows."""
