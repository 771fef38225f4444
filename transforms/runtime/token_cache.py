"""Token chunks in the work directory. This one mechanism provides retries, resuming and nightly reuse.

A chunk's name is derived from its file's identity and from all that affects its tokens, so a chunk is never stale.
A chunk file has sections, so that a stage can load the row metadata without the signatures or the tokens:

    head checksum (16 bytes), head size (8)
    head: JSON size (8), JSON, row metadata (Arrow)
    signatures (Arrow), with `dedup: near`
    body: task columns (Arrow), carried columns (Arrow)
"""

import os
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import IO, NamedTuple

import orjson
import xxhash

from ...dataset import storage
from ..columns import Columns, deserialize_batch, serialize_batch
from ..hashing import compute_digest
from ..labels import ChunkLabels
from ..readers.base import SourceFile
from .file_sets import find_file_sets
from .token_chunk import ChunkFile, DroppedRow, RowMetadata, TokenChunk, TokenizedRows

_PREFIX = struct.Struct("<16sQ")
_SIZE = struct.Struct("<Q")
_CHUNK_NAME = re.compile(r"(?P<key>[0-9a-f]{32})-\d+-\d+")


class ChunkSections(Flag):
    """What to load of a chunk, besides its head."""

    NONE = 0
    SIGNATURES = auto()
    TOKENS = auto()
    ALL = SIGNATURES | TOKENS


class ChunkId(NamedTuple):
    file: SourceFile
    range_start: int
    chunk_index: int
    file_set_key: str = ""
    """If `file` starts a file set: the result of `TokenCache.compute_file_set_key`."""


@dataclass(frozen=True)
class TokenCache:
    directory: str
    compute_key: Callable[[SourceFile], str]

    def get_path(self, chunk_id: ChunkId) -> str:
        key = chunk_id.file_set_key or self.compute_key(chunk_id.file)
        return f"{self.directory}/{key}-{chunk_id.range_start}-{chunk_id.chunk_index}"

    def compute_file_set_key(self, files: Sequence[SourceFile]) -> str:
        return compute_digest(*map(self.compute_key, files))

    def save(self, chunk_id: ChunkId, chunk: TokenChunk) -> None:
        tables = [Columns()] * 4
        if rows := chunk.rows:
            columns = rows.metadata.to_columns()
            signature_columns = Columns(signature=columns["signature"]) if "signature" in columns else Columns()
            tables = [columns.drop("signature"), signature_columns, rows.task_columns, rows.carried_columns]
        metadata, signatures, *body = (serialize_batch(table.to_arrow()) if table else b"" for table in tables)
        body_checksum = xxhash.xxh3_128()
        for section in body:
            body_checksum.update(section)
        fields = {name: value for name, value in vars(chunk).items() if name != "rows"}
        header = orjson.dumps(
            [fields, xxhash.xxh3_128_hexdigest(signatures), len(signatures), body_checksum.hexdigest(), len(body[0])],
            default=tuple,
        )
        header += b" " * (-len(header) % 8)  # Arrow requires aligned buffers.
        head = b"".join([_SIZE.pack(len(header)), header, metadata])
        path = self.get_path(chunk_id)
        with storage.create(path) as stream:
            for section in (_PREFIX.pack(xxhash.xxh3_128_digest(head), len(head)), head, signatures, *body):
                stream.write(section)
            storage.evict_page_cache(path, stream)

    def load(
        self, chunk_id: ChunkId, sections: ChunkSections = ChunkSections.ALL, *, evict: bool = False
    ) -> TokenChunk | None:
        """Return the chunk, or None if it is missing or corrupt. `evict` drops it from the page cache afterwards."""
        path = self.get_path(chunk_id)
        try:
            with storage.open_stream(path) as stream:
                chunk = _read_chunk(stream, sections)
                if evict:
                    storage.evict_page_cache(path, stream)
                return chunk
        except (FileNotFoundError, struct.error):
            return None

    def delete_unused(self, files: Sequence[SourceFile]) -> None:
        """Delete the chunks that do not belong to `files`, so that the cache does not grow from night to night."""
        names = (entry.path.removeprefix(f"{self.directory}/") for entry in storage.walk(self.directory))
        matches = list(filter(None, map(_CHUNK_NAME.fullmatch, names)))
        cached_keys, keys = {match["key"] for match in matches}, list(map(self.compute_key, files))
        for file_set in find_file_sets(files):
            # A set is not in the cache if the task is a custom one, whose files are cached separately.
            if (key := self.compute_file_set_key(files[file_set.start : file_set.stop])) in cached_keys:
                keys[file_set.start : file_set.stop] = [key] * len(file_set)
        used_keys = set(keys)
        storage.delete([f"{self.directory}/{match[0]}" for match in matches if match["key"] not in used_keys])


def _read_chunk(stream: IO[bytes], sections: ChunkSections) -> TokenChunk | None:
    """Return the chunk in `stream`, or None if its head or one of `sections` has the wrong checksum."""
    head_checksum, head_size = _PREFIX.unpack(stream.read(_PREFIX.size))
    head = memoryview(stream.read(min(head_size, 1 << 30)))  # A corrupt size must not exhaust the memory.
    if xxhash.xxh3_128_digest(head) != head_checksum:
        return None
    header_end = _SIZE.size + _SIZE.unpack_from(head)[0]
    fields, signature_checksum, signature_bytes, body_checksum, task_bytes = orjson.loads(head[_SIZE.size : header_end])
    signatures = body = memoryview(b"")
    if ChunkSections.SIGNATURES in sections:
        signatures = memoryview(stream.read(signature_bytes))
        if xxhash.xxh3_128_hexdigest(signatures) != signature_checksum:
            return None
    if ChunkSections.TOKENS in sections:
        if len(signatures) < signature_bytes:
            stream.seek(signature_bytes, os.SEEK_CUR)
        body = memoryview(stream.read())
        if xxhash.xxh3_128_hexdigest(body) != body_checksum:
            return None
    metadata, signature_columns, task_columns, carried_columns = (
        Columns.from_arrow([deserialize_batch(section)]) if len(section) else Columns()
        for section in (head[header_end:], signatures, body[:task_bytes], body[task_bytes:])
    )
    fields["dropped_rows"] = [DroppedRow(*row) for row in fields["dropped_rows"]]
    fields["files"] = [ChunkFile(*file) for file in fields["files"]]
    fields["labels"] = ChunkLabels(**fields["labels"])
    if not metadata:
        return TokenChunk(None, **fields)
    row_metadata = RowMetadata.from_columns(metadata.add(**signature_columns.columns))
    return TokenChunk(TokenizedRows(row_metadata, task_columns, carried_columns), **fields)
