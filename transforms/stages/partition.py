"""Partitions the input files into work units of about equal size. They never depend on the number of workers."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...dataset import storage
from ...dataset.ragged import compute_offsets
from ..columns import slice_by_size
from ..readers.base import FileRange, ParsedRows, RawBlock, ReadOptions, SourceFile, return_parsed_rows
from ..readers.files import check_unchanged
from ..readers.formats import add_file_context, get_format
from ..readers.tables import apportion_bytes
from ..runtime.file_sets import FILE_OVERHEAD_BYTES
from ..runtime.token_cache import ChunkId, ChunkSections, TokenCache
from .elements import FileBatch, InputRange, WorkUnit

_TARGET_UNIT_COUNT = 1 << 14
"""Enough to keep a thousand workers evenly busy. With more input than this takes, the units grow."""
_CACHED_COST_DIVISOR = 32
_EMPTY_BLOCK = RawBlock(partial(return_parsed_rows, ParsedRows(pa.table({}), np.zeros(0, np.int64))), 0)


class NumberedBlock(NamedTuple):
    chunk_index: int
    block: RawBlock
    is_last: bool


def estimate_text_bytes(file: SourceFile) -> int:
    """Estimate the decompressed size of `file` without reading it."""
    return file.size * (4 if file.compression else get_format(file).compression_ratio)


def estimate_cost(file: SourceFile) -> int:
    """Estimate the work for `file` in bytes of text, with a fixed cost for opening and caching it."""
    return estimate_text_bytes(file) + FILE_OVERHEAD_BYTES


def batch_files(files: list[SourceFile], block_bytes: int, file_sets: Sequence[range] = ()) -> Iterator[FileBatch]:
    """Divide `files` into batches of about `block_bytes`. A larger file, or one of `file_sets`, is never divided."""
    costs = np.array([estimate_cost(file) for file in files], np.int64)
    total_cost = int(costs.sum())
    parts = list(_list_parts(range(len(files)), file_sets))
    part_costs = np.diff(compute_offsets(costs)[[*(part.start for part in parts), len(files)]])
    for batch in map(parts.__getitem__, slice_by_size(part_costs, block_bytes)):
        yield FileBatch(range(batch[0].start, batch[-1].stop), total_cost, [part for part in batch if len(part) > 1])


def divide_files(
    batch: FileBatch,
    files: list[SourceFile],
    get_options: Callable[[SourceFile], ReadOptions],
    cache: TokenCache | None,
    spill_directory: str,
) -> Iterator[InputRange]:
    """Divide each file of `batch` into ranges. A file that `cache` holds completely is not spilled."""
    for part in _list_parts(batch.file_indices, batch.file_sets):
        file_index = part.start
        if len(part) > 1:
            file_range = FileRange(files[file_index], sum(files[index].size for index in part))
            yield InputRange(file_index, 0, 1, file_range, batch.total_cost, len(part))
            continue
        file = files[file_index]
        ranges = _divide_file(file, batch.total_cost, get_options(file), cache, f"{spill_directory}/{file_index}")
        for range_index, file_range in enumerate(ranges):
            yield InputRange(file_index, range_index, len(ranges), file_range, batch.total_cost)


def pack_work_units(
    file_group: int,
    input_ranges: Iterable[InputRange],
    block_bytes: int,
    is_cached: Callable[[int], bool] = lambda _: False,
) -> Iterator[WorkUnit]:
    """Pack the ranges of one file group into units, largest first, because the local runner never rebalances.

    `is_cached` tells by its index whether a file is expected to cost only a read of its chunks' heads.
    """
    ranges = sorted(input_ranges, key=lambda item: (item.file_index, item.range_index))
    costs = np.array([estimate_cost(item.file_range.file._replace(size=item.file_range.size)) for item in ranges])
    costs += FILE_OVERHEAD_BYTES * np.array([item.file_count - 1 for item in ranges])
    costs[[is_cached(item.file_index) for item in ranges]] //= _CACHED_COST_DIVISOR
    total_cost = ranges[0].total_cost
    unit_cost = max(min(block_bytes, total_cost // 16), total_cost // _TARGET_UNIT_COUNT)
    for unit_index, part in enumerate(sorted(slice_by_size(costs, unit_cost), key=lambda part: -costs[part].sum())):
        yield WorkUnit(file_group << 32 | unit_index, ranges[part])


def read_blocks(input_range: InputRange, options: ReadOptions, spill_directory: str) -> Iterator[NumberedBlock]:
    """Yield the blocks of `input_range`. There is always at least one."""
    if (spilled_index := input_range.file_range.spill_index) is None:
        yield from read_range(input_range.file_range, options)
    else:
        yield pickle.loads(storage.read(f"{spill_directory}/{input_range.file_index}-{spilled_index}"))


def read_range(file_range: FileRange, options: ReadOptions) -> Iterator[NumberedBlock]:
    """Yield the blocks of `file_range`, which is not spilled. There is always at least one."""
    chunk_index, pending = 0, _EMPTY_BLOCK
    for chunk_index, block in enumerate(get_format(file_range.file).read(file_range, options)):
        if chunk_index:
            yield NumberedBlock(chunk_index - 1, pending, is_last=False)
        pending = block
    check_unchanged(file_range.file)
    yield NumberedBlock(chunk_index, pending, is_last=True)


def _list_parts(file_indices: range, file_sets: Sequence[range]) -> Iterator[range]:
    """Divide `file_indices` into `file_sets` and single files, in order."""
    stop_by_start, start = {file_set.start: file_set.stop for file_set in file_sets}, file_indices.start
    while start < file_indices.stop:
        yield range(start, start := stop_by_start.get(start, start + 1))


def _divide_file(
    file: SourceFile, total_cost: int, options: ReadOptions, cache: TokenCache | None, spill_prefix: str
) -> list[FileRange]:
    whole_file, block_bytes = FileRange(file, file.size), options.block_bytes
    if estimate_text_bytes(file) <= block_bytes:
        return [whole_file]
    range_bytes = (
        -(-file.size // -(-file.size // block_bytes)) if get_format(file).splits_into_byte_ranges else block_bytes
    )
    with add_file_context(whole_file):
        if ranges := get_format(file).split_file(file, replace(options, block_bytes=range_bytes)):
            return ranges
        # Spilling costs a write and a read, which pays only if the file would keep other workers waiting.
        upper_bound = max(32 * block_bytes, 2 * total_cost // _TARGET_UNIT_COUNT)
        min_spill_bytes = np.clip(total_cost // 16, 2 * block_bytes, upper_bound)
        if estimate_text_bytes(file) < min_spill_bytes or (cache and _is_cached(file, cache)):
            return [whole_file]
        block_sizes = []
        for numbered_block in read_range(whole_file, options):
            with storage.create(f"{spill_prefix}-{numbered_block.chunk_index}") as stream:
                pickle.dump(numbered_block, stream, pickle.HIGHEST_PROTOCOL)
            block_sizes.append(numbered_block.block.size)
    return [
        FileRange(file, size, spill_index=index) for index, size in enumerate(apportion_bytes(file.size, block_sizes))
    ]


def _is_cached(file: SourceFile, cache: TokenCache) -> bool:
    chunk_index = 0
    while (chunk := cache.load(ChunkId(file, 0, chunk_index), ChunkSections.NONE)) and not chunk.is_last:
        chunk_index += 1
    return chunk is not None
