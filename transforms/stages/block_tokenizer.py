"""Turns one block of input into a `TokenChunk`: the task's tokens, and the hashes that later stages compare."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.errors import TokenbeamError, format_value
from ...dataset.ragged import Array, Ragged, join_bytes
from .. import user_code
from ..columns import Columns
from ..config.sections import list_columns
from ..curation.decontamination import BenchmarkIndex
from ..hashing import hash_64, hash_128, hash_folded
from ..labels import ChunkLabels, encode_labels
from ..readers.base import InputFileError, ParsedRows, RawBlock, ReadOptions, SourceFile
from ..readers.batch import Batch
from ..readers.decimal_marks import DecimalMarkDetector
from ..readers.lines import is_blank
from ..readers.values import canonicalize_values
from ..runtime.config import Config
from ..runtime.token_chunk import DroppedRow, RowMetadata, TokenChunk, TokenizedRows
from ..tasks.base import METADATA_COLUMNS, RESERVED_COLUMNS, join_texts
from ..tokenizer.tokenizer import Tokenizer
from .row_selection import Removal, RowSelector
from .row_signatures import sign_rows


@dataclass(frozen=True)
class BlockTokenizer:
    """If the config has several sources, `select_source` returns the instance that reads a given file."""

    config: Config
    block_bytes: int
    tokenizer: Tokenizer
    has_case_sensitive_labels: bool = False
    """Whether two labels differ only in case, so that case distinguishes duplicates."""
    has_inferred_carry_types: bool = False
    benchmarks: BenchmarkIndex | None = None

    def select_source(self, file: SourceFile) -> Self:
        return self._sources[file.source] if self.config.input.sources else self

    @cached_property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.config.input, self.config.input_columns, self.block_bytes)

    @cached_property
    def _sources(self) -> dict[str, Self]:
        return {name: replace(self, config=config) for name, config in self.config.select_sources().items()}

    @cached_property
    def _decimal_mark_detector(self) -> DecimalMarkDetector:
        return DecimalMarkDetector(self.read_options)

    def tokenize_block(self, file: SourceFile, block: RawBlock, *, is_first: bool, is_last: bool) -> TokenChunk:
        """Parse and tokenize `block`. The flags say whether it starts `file`, and whether it ends its range."""
        parsed, is_whole_file = block.parse(), is_first and is_last and not block.line_count
        batch = self.make_batch(parsed, file, is_first=is_first, is_whole_file=is_whole_file)
        chunk = self.tokenize_batch(batch, parsed.positions)
        return replace(chunk, line_count=block.line_count, title_row_count=parsed.title_row_count, is_last=is_last)

    def make_batch(self, rows: ParsedRows, file: SourceFile, *, is_first: bool, is_whole_file: bool) -> Batch:
        """Return `rows` of `file` as the task gets them, which is after `input.map`."""
        detector = None if is_whole_file else self._decimal_mark_detector.detect_marks
        batch = Batch(rows, file, is_first=is_first, detect_decimal_marks=detector)
        return batch.apply_map(self.config.input.map) if self.config.input.map else batch

    def tokenize_batch(self, batch: Batch, positions: Array) -> TokenChunk:
        """Return the chunk of `batch`, whose rows get `positions`. The caller sets the fields about the block."""
        map_filtered_count = sum(outcome == "filtered" for outcome, _ in batch.dropped_rows.values())
        rows, labels, removals = None, ChunkLabels(), dict[int, Removal]()
        if len(batch.dropped_rows) < len(batch):
            columns = self._run_task(batch)
            carried_columns = self.config.task.read_carried_columns(batch, is_lossless=self.has_inferred_carry_types)
            group_by_keys = self._read_group_by_keys(batch)
            # After all that can find a row bad, so that a bad row counts as bad even if a filter would drop it.
            if selector := self._select_rows(batch, columns):
                removals = selector.removals
            if len(batch.dropped_rows) < len(batch):
                rows, labels = self._describe_rows(batch, positions, columns, carried_columns, group_by_keys, selector)
        dropped_rows = [
            DroppedRow(
                int(positions[row]), outcome, reason.encode(errors="backslashreplace").decode(), *removals.get(row, ())
            )
            for row, (outcome, reason) in sorted(batch.dropped_rows.items())
        ]
        return TokenChunk(
            rows,
            dropped_rows,
            labels,
            row_count=len(batch),
            line_count=0,
            title_row_count=0,
            map_filtered_count=map_filtered_count,
            is_last=False,
        )

    def _select_rows(self, batch: Batch, columns: Columns) -> RowSelector | None:
        if not self.config.reads_texts:
            return None
        selector = RowSelector(batch, self.config.task.extract_texts(batch, columns))
        if self.config.filters:
            selector.apply_filters(self.config.filters)
        if self.benchmarks and not batch.file.is_held_out:
            selector.decontaminate(self.benchmarks)
        return selector

    def _describe_rows(
        self,
        batch: Batch,
        positions: Array,
        columns: Columns,
        carried_columns: Columns,
        group_by_keys: Columns,
        selector: RowSelector | None,
    ) -> tuple[TokenizedRows, ChunkLabels]:
        is_kept = np.zeros(len(batch), bool)
        is_kept[batch.list_kept_rows()] = True
        columns = columns.where(is_kept)
        label_codes, labels = encode_labels(columns.get("label"), batch)
        token_counts = columns["ids"].lengths
        length = columns.get("length", token_counts)
        twin_hash = columns["twin_hash"] if "twin_hash" in columns else hash_64(columns["ids"].to_binary())
        content_hash = self._hash_content(columns) if self.config.dedup.type != "none" else (None, None)
        metadata = RowMetadata(
            index=np.flatnonzero(is_kept).astype(np.int32),
            position=positions[is_kept],
            length=length.astype(np.int32),
            is_truncated=columns.get("truncated", length > token_counts),
            weight=np.maximum(self.config.task.weights(columns, self.tokenizer), 1),
            group_hash=twin_hash
            if batch.file.is_held_out
            else self._hash_groups(columns, group_by_keys.where(is_kept)),
            twin_hash=twin_hash,
            text_hashes=columns.get("text_hashes"),
            content_hash_high=content_hash[0],
            content_hash_low=content_hash[1],
            signature=self._sign_rows(selector, is_kept, columns, content_hash[1]),
            label=label_codes,
        )
        return TokenizedRows(metadata, columns.drop(*METADATA_COLUMNS), carried_columns.where(is_kept)), labels

    def _run_task(self, batch: Batch) -> Columns:
        task = self.config.task
        try:
            columns = task.tokenize(batch, self.tokenizer)
        except Exception as error:
            if ":" not in task.type or isinstance(error, TokenbeamError | InputFileError):
                raise
            raise InputFileError(f"{task.type} raised {user_code.describe_exception(error)}") from error
        user_code.check_file_access()
        if "ids" not in columns or any(len(column) != len(batch) for column in columns.columns.values()):
            raise InputFileError(
                f"{task.type}: tokenize must return `ids`, and one value for each row in every column."
            )
        for name in columns.columns:
            if name in RESERVED_COLUMNS or not name.isidentifier():
                raise InputFileError(
                    f"{task.type}: tokenize returned the column {format_value(name)}. Rename it: a column name must be "
                    f"a Python identifier, and {', '.join(RESERVED_COLUMNS)} are reserved."
                )
        return columns

    def _read_group_by_keys(self, batch: Batch) -> Columns:
        names = [] if batch.file.is_held_out else list_columns(self.config.split.group_by)
        return Columns(**{str(index): canonicalize_values(batch.text(name)) for index, name in enumerate(names)})

    def _hash_groups(self, columns: Columns, group_by_keys: Columns) -> Array:
        texts = columns.get("group", columns.get("content"))
        if texts is None:
            hashes = hash_64(columns["ids"].to_binary())
        else:
            hash_texts = hash_folded if self.config.task.folds_groups else hash_64
            is_encoded = pa.types.is_dictionary(texts.type)
            hashes = hash_texts(texts.dictionary)[texts.indices.to_numpy()] if is_encoded else hash_texts(texts)
        if not group_by_keys:
            return hashes
        keys = list(group_by_keys.columns.values())
        # Rows without a key would all be assigned to one split, so they are grouped by their text.
        return np.where(np.logical_and.reduce([is_blank(key) for key in keys]), hashes, hash_64(join_texts(*keys)))

    def _hash_content(self, columns: Columns) -> tuple[Array, Array]:
        content = columns["content"].cast(pa.large_binary()) if "content" in columns else columns["ids"].to_binary()
        labels = self._serialize_labels(columns)
        return hash_128(content if labels is None else join_bytes([content, b"\0", labels]))

    def _sign_rows(
        self, selector: RowSelector | None, is_kept: Array, columns: Columns, content_hashes: Array | None
    ) -> Ragged | None:
        if self.config.dedup.type != "near":
            return None
        assert selector and content_hashes is not None
        context = None if selector.texts.context is None else selector.texts.context.filter(is_kept)
        return sign_rows(selector.hash_words(), [context, self._serialize_labels(columns)], content_hashes)

    def _serialize_labels(self, columns: Columns) -> pa.LargeBinaryArray | None:
        if (labels := columns.get("label")) is None:
            return None
        if pa.types.is_nested(labels.type):
            labels = pc.binary_join(labels.cast(pa.large_list(pa.large_string())), pa.scalar("\0", pa.large_string()))
        labels = labels.cast(pa.large_string())
        labels = labels if self.has_case_sensitive_labels else pc.utf8_lower(labels)
        return labels.fill_null("").cast(pa.large_binary())
