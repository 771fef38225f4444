"""Reads a whole TFRecord shard in order, and checks its index against it."""

import contextlib
from collections.abc import Iterator

import numpy as np

from .. import storage
from ..manifest import Manifest, Shard
from ..ragged import compute_offsets
from .base import DecodedColumns
from .example_decoder import decode_examples
from .tfrecord import FOOTER_BYTES, HEADER_BYTES, INDEX_DTYPE, CorruptRecordError, read_records


def scan_shard(version_directory: str, manifest: Manifest, shard: Shard) -> Iterator[DecodedColumns]:
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(storage.open_stream(f"{version_directory}/{shard.path}"))
        index = shard.index and stack.enter_context(storage.open_stream(f"{version_directory}/{shard.index.path}"))
        position = 0
        for records in read_records(stream, manifest.compression):
            sizes = np.fromiter(map(len, records), np.int64, len(records)) + HEADER_BYTES + FOOTER_BYTES
            offsets = position + compute_offsets(sizes)
            expected = offsets[1 if position else 0 :].astype(INDEX_DTYPE).tobytes()
            if index and index.read(len(expected)) != expected:
                raise CorruptRecordError("its records are not at the offsets in its index")
            position = int(offsets[-1])
            yield decode_examples(records, manifest.features)
