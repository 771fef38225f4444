"""Tokenizes a file set with as few calls of the task as give each file the same rows as a call of its own."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...dataset.errors import TokenbeamError
from ..readers.base import BLOCK_ROWS, FileRange, InputFileError, ParsedRows, RawBlock, SourceFile
from ..readers.batch import Batch
from ..readers.files import check_unchanged
from ..readers.formats import add_file_context, get_format
from ..readers.merged_batch import MergedBatch, UnmergeableError
from ..runtime.token_chunk import POSITIONS_PER_FILE, ChunkFile, TokenChunk
from .block_tokenizer import BlockTokenizer
from .partition import read_range


class _FileBlock(NamedTuple):
    """A file that has a single block."""

    file_offset: int
    file: SourceFile
    block: RawBlock


class _ParsedFile(NamedTuple):
    chunk_file: ChunkFile
    batch: Batch


def tokenize_file_set(files: Sequence[SourceFile], block_tokenizer: BlockTokenizer) -> Iterator[TokenChunk]:
    """Yield the chunks of `files`, in order. There is always at least one."""
    chunks = _tokenize_files(files, block_tokenizer)
    for chunk, next_chunk in itertools.pairwise(itertools.chain(chunks, [None])):
        assert chunk is not None
        yield replace(chunk, is_last=next_chunk is None)


@contextmanager
def report_file_errors(file_range: FileRange) -> Iterator[None]:
    """Add the location in `file_range` to an error, or report that the file changed, if that is the cause."""
    with add_file_context(file_range):
        try:
            yield
        except (InputFileError, FileNotFoundError):
            check_unchanged(file_range.file)
            raise


def _tokenize_files(files: Sequence[SourceFile], block_tokenizer: BlockTokenizer) -> Iterator[TokenChunk]:
    pending, pending_bytes, options = list[_FileBlock](), 0, block_tokenizer.read_options
    for file_offset, file in enumerate(files):
        blocks = read_range(whole_file := FileRange(file, file.size), options)
        with report_file_errors(whole_file):
            first_block = next(blocks)
        if not first_block.is_last or pending_bytes >= options.block_bytes:
            yield from _tokenize_blocks(pending, block_tokenizer)
            pending, pending_bytes = [], 0
        if first_block.is_last:
            pending.append(_FileBlock(file_offset, file, first_block.block))
            pending_bytes += first_block.block.size
            continue
        first_row = 0  # A small file has several blocks if it is highly compressed.
        with report_file_errors(whole_file):
            for chunk_index, block, _ in itertools.chain([first_block], blocks):
                parsed = block.parse()
                batch = block_tokenizer.make_batch(parsed, file, is_first=not chunk_index, is_whole_file=False)
                chunk_file = ChunkFile(file_offset, first_row, len(batch), parsed.title_row_count)
                chunk = _tokenize_batch(batch, [chunk_file], block_tokenizer)
                check_unchanged(file)
                yield chunk
                first_row += len(batch)
    yield from _tokenize_blocks(pending, block_tokenizer)


def _tokenize_blocks(blocks: list[_FileBlock], block_tokenizer: BlockTokenizer) -> Iterator[TokenChunk]:
    pending, pending_rows = list[_ParsedFile](), 0
    for (file_offset, file, block), parsed in zip(blocks, _parse_jointly(blocks), strict=True):
        with report_file_errors(FileRange(file, file.size)):
            rows = parsed or block.parse()
            batch = block_tokenizer.make_batch(rows, file, is_first=True, is_whole_file=True)
        pending.append(_ParsedFile(ChunkFile(file_offset, 0, len(batch), rows.title_row_count), batch))
        pending_rows += len(batch)
        if pending_rows >= BLOCK_ROWS or file_offset == blocks[-1].file_offset:
            yield from _tokenize_parsed_files(pending, block_tokenizer)
            pending, pending_rows = [], 0


def _parse_jointly(blocks: list[_FileBlock]) -> Sequence[ParsedRows | None]:
    """Return the rows of each of `blocks`, or None for a block that must be parsed by itself."""
    if blocks and (parse_blocks := get_format(blocks[0].file).parse_blocks):
        with suppress(InputFileError):  # It is raised again with its file and line.
            return parse_blocks([item.block for item in blocks])
    return [None] * len(blocks)


def _tokenize_parsed_files(files: list[_ParsedFile], block_tokenizer: BlockTokenizer) -> list[TokenChunk]:
    """Return one chunk for `files`, or else divide them where they disagree and return the chunks of the parts."""
    chunk_files, batches = [item.chunk_file for item in files], [item.batch for item in files]
    if len(files) == 1:
        with report_file_errors(FileRange(batches[0].file, batches[0].file.size)):
            return [_tokenize_batch(batches[0], chunk_files, block_tokenizer)]
    try:
        return [_tokenize_batch(MergedBatch(batches), chunk_files, block_tokenizer)]
    except UnmergeableError as error:
        keys = error.keys
    except (InputFileError, TokenbeamError):  # The file that causes it raises it again, with its own name and columns.
        keys = range(len(files))
    groups = itertools.groupby(zip(keys, files, strict=True), lambda pair: pair[0])
    return [
        chunk for _, group in groups for chunk in _tokenize_parsed_files([item for _, item in group], block_tokenizer)
    ]


def _tokenize_batch(batch: Batch, files: list[ChunkFile], block_tokenizer: BlockTokenizer) -> TokenChunk:
    file_offsets = np.repeat(np.array([file.offset for file in files], np.int64), [file.row_count for file in files])
    chunk = block_tokenizer.tokenize_batch(batch, batch.rows.positions + file_offsets * POSITIONS_PER_FILE)
    return replace(chunk, files=files)
