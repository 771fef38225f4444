"""The container of an ArrayRecord file: a sequence of chunks, which a block header interrupts every 64 KiB.

A logical position counts a file's bytes without the block headers.
"""

import numpy as np

from ..ragged import Array, Ragged, join_bytes
from .base import ByteSink
from .highway_hash import compute_highway_hashes

SIGNATURE_CHUNK, RECORDS_CHUNK, PADDING_CHUNK = b"srp"

CHUNK_HEADER_BYTES = 40
_BLOCK_BYTES, _BLOCK_HEADER_BYTES = 1 << 16, 24
_USABLE_BLOCK_BYTES = _BLOCK_BYTES - _BLOCK_HEADER_BYTES
_HASH_KEY = b"Riegeli/records\n" * 2


class ChunkWriter:
    def __init__(self, sink: ByteSink) -> None:
        self._sink, self._position = sink, 0
        self.write_chunk(SIGNATURE_CHUNK, b"")

    def write_chunks(self, chunk_type: int, data: Ragged, record_count: int, decoded_sizes: Array | int) -> Array:
        """Write a chunk for each row of `data`. Return the logical position of each, and then that of the end."""
        fields = np.empty((len(data), 4), "<u8")
        fields[:, 0], fields[:, 1] = data.lengths, compute_highway_hashes(data, _HASH_KEY)
        fields[:, 2], fields[:, 3] = record_count << 8 | chunk_type, decoded_sizes
        chunks = Ragged.from_binary(
            join_bytes([Ragged.from_matrix(_make_headers(fields)).to_binary(), data.to_binary()])
        )
        bounds: Array = self._position + chunks.offsets
        self._sink.write(_insert_block_headers(chunks.values, bounds))
        self._position = int(bounds[-1])
        return bounds

    def write_chunk(self, chunk_type: int, data: bytes, record_count: int = 0, decoded_size: int = 0) -> int:
        """Write one chunk, and return its logical position."""
        rows = Ragged.from_matrix(np.frombuffer(data, np.uint8)[None])
        return int(self.write_chunks(chunk_type, rows, record_count, decoded_size)[0])

    def pad_to_block_boundary(self) -> None:
        if self._position % _USABLE_BLOCK_BYTES:
            self.write_chunk(PADDING_CHUNK, bytes(-(self._position + CHUNK_HEADER_BYTES) % _USABLE_BLOCK_BYTES))


def to_file_positions(logical_positions: Array) -> Array:
    """A position between two blocks maps to the start of the second block's header, as Riegeli's chunk bounds do."""
    file_positions: Array = logical_positions + -(-logical_positions // _USABLE_BLOCK_BYTES) * _BLOCK_HEADER_BYTES
    return file_positions


def remove_block_headers(data: bytes, file_position: int) -> bytes:
    """Return `data`, which starts at a `file_position` from `to_file_positions`, without its block headers."""
    first_header, view = -file_position % _BLOCK_BYTES, memoryview(data)
    blocks = range(first_header, len(data), _BLOCK_BYTES)
    return b"".join([view[:first_header], *(view[at + _BLOCK_HEADER_BYTES : at + _BLOCK_BYTES] for at in blocks)])


def _make_headers(fields: Array) -> Array:
    """Return the bytes of each row of the uint64 matrix `fields`, after their hash."""
    hashes = compute_highway_hashes(Ragged.from_matrix(fields.view(np.uint8)), _HASH_KEY)
    return np.column_stack([hashes, fields]).view(np.uint8)


def _insert_block_headers(chunks: Array, bounds: Array) -> bytes:
    """Return the bytes of `chunks`, which have the logical `bounds`, as they are stored."""
    block_starts = np.arange(bounds[0] + -bounds[0] % _USABLE_BLOCK_BYTES, bounds[-1], _USABLE_BLOCK_BYTES)
    interrupted = np.searchsorted(bounds, block_starts, "right") - 1
    # A block header has the distances to both ends of the chunk that it interrupts.
    distances = np.diff(
        to_file_positions(np.column_stack([bounds[interrupted], block_starts, bounds[interrupted + 1]]))
    )
    first, *others = np.split(chunks, block_starts - bounds[0])
    blocks = zip(_make_headers(distances.astype("<u8")), others, strict=True)
    return b"".join([first.data, *(part.data for block in blocks for part in block)])
