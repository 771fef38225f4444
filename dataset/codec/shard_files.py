"""Writes the files of one shard in any format, and describes them for the manifest."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Protocol

import xxhash

from .. import storage
from ..features import Feature
from ..manifest import Shard, ShardIndex
from .base import RecordBatch, ShardOutput
from .shard_formats import ShardFormat


class TokenizerProperties(Protocol):
    """A manifest's `TokenizerInfo`, or a build's tokenizer spec."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def pad_id(self) -> int: ...


class _ByteCounter:
    """A `ByteSink` that discards its input."""

    def __init__(self) -> None:
        self.byte_count = 0

    def write(self, data: bytes | memoryview) -> None:
        self.byte_count += memoryview(data).nbytes


class _FileSink:
    """A `ByteSink` that hashes and counts what it writes to `stream`, the open file at `path`."""

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self._path, self._stream, self._hash = path, stream, xxhash.xxh3_128()
        self.byte_count = 0

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        try:
            self.byte_count += self._stream.write(data)
        except OSError as error:
            error.filename = error.filename or self._path  # Otherwise the shard's other open file would be named.
            raise
        storage.evict_page_cache(self._path, self._stream)

    @property
    def checksum(self) -> str:
        return f"xxh128:{self._hash.hexdigest()}"


def write_shard_files(
    version_directory: str,
    shard_format: ShardFormat,
    batches: Iterable[RecordBatch],
    *,
    split: str,
    shard_index: int,
    shard_count: int,
    tokenizer: TokenizerProperties,
    default_features: Mapping[str, Feature],
) -> Shard:
    """Write `batches` as shard `shard_index` of `split`. Each file appears complete or not at all."""
    path, index_path = _get_shard_paths(shard_format, split, shard_index, shard_count)
    record_count = 0

    def count_records() -> Iterator[RecordBatch]:
        nonlocal record_count
        for batch in batches:
            record_count += batch.record_count
            yield batch

    with contextlib.ExitStack() as stack:

        def create_sink(relative_path: str) -> _FileSink:
            absolute_path = f"{version_directory}/{relative_path}"
            return _FileSink(absolute_path, stack.enter_context(storage.create(absolute_path)))

        data, index = create_sink(path), create_sink(index_path) if index_path else None
        output = ShardOutput(data, index or _ByteCounter(), tokenizer.vocab_size, tokenizer.pad_id, default_features)
        shard_format.write(count_records(), output)
    shard = Shard(path=path, records=record_count, bytes=data.byte_count, checksum=data.checksum)
    if index_path and index:
        shard.index = ShardIndex(path=index_path, bytes=index.byte_count, checksum=index.checksum)
    return shard


def rename_shard(shard: Shard, shard_format: ShardFormat, split: str, shard_index: int, shard_count: int) -> Shard:
    """Return `shard` with the paths that it has as shard `shard_index` of `shard_count`."""
    path, index_path = _get_shard_paths(shard_format, split, shard_index, shard_count)
    index = shard.index and shard.index.model_copy(update={"path": index_path})
    return shard.model_copy(update={"path": path, "index": index})


def _get_shard_paths(
    shard_format: ShardFormat, split: str, shard_index: int, shard_count: int
) -> tuple[str, str | None]:
    """Return the relative paths of a shard and of its index."""
    name = f"{split}-{shard_index:05}-of-{shard_count:05}"
    index_path = shard_format.index_template and shard_format.index_template.format(split=split, name=name)
    return f"{split}/{name}{shard_format.extension}", index_path


def measure_shard_bytes(
    shard_format: ShardFormat, batches: Iterable[RecordBatch], tokenizer: TokenizerProperties
) -> int:
    """Return the bytes that `batches` take in a shard, without its index."""
    if shard_format.measure:
        return shard_format.measure(batches)
    data = _ByteCounter()
    shard_format.write(batches, ShardOutput(data, _ByteCounter(), tokenizer.vocab_size, tokenizer.pad_id))
    return data.byte_count
