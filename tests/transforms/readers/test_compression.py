import bz2
import gzip
import io
import itertools
import lzma
import random

import pyarrow as pa
import pytest
from support.readers import read_rows, write_file

from tokenbeam.dataset.errors import TokenbeamError
from tokenbeam.transforms.readers.compression import DecompressionError, open_decompressed

COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}
EXTENSIONS = {"gzip": "gz", "bz2": "bz2", "xz": "xz", "zstd": "zst"}
parametrize_compression = pytest.mark.parametrize("compression", COMPRESSORS)


class ShortReads(io.BytesIO):
    """Returns a few bytes per read, so that stream boundaries and padding fall anywhere in a read."""

    def read(self, size=-1):
        return super().read(1 + self.tell() % 7)


def decompress(compressed, compression, stream_type=io.BytesIO):
    return open_decompressed(stream_type(compressed), compression).read()


@parametrize_compression
@pytest.mark.parametrize("seed", range(4))
def test_all_streams_are_read_despite_padding_and_empty_streams(compression, seed):
    rng = random.Random(seed)
    payloads = [rng.randbytes(rng.choice([0, 1, 300])) * rng.choice([1, 4000]) for _ in range(4)]
    compressed = b"".join(COMPRESSORS[compression](payload) + bytes(rng.choice([0, 4, 512])) for payload in payloads)
    assert decompress(compressed, compression) == b"".join(payloads)
    assert decompress(compressed, compression, ShortReads) == b"".join(payloads)


@parametrize_compression
@pytest.mark.parametrize("seed", range(3))
def test_truncation_inside_any_stream_is_refused(compression, seed):
    rng = random.Random(seed)
    payloads = [rng.randbytes(rng.randrange(40)) * 3 for _ in range(3)]
    streams = [COMPRESSORS[compression](payload) for payload in payloads]
    compressed, boundaries = b"".join(streams), list(itertools.accumulate(map(len, streams)))
    for length in range(len(compressed) + 1):
        if length in boundaries:
            assert decompress(compressed[:length], compression) == b"".join(payloads[: boundaries.index(length) + 1])
        else:
            with pytest.raises(DecompressionError):
                decompress(compressed[:length], compression)


@parametrize_compression
@pytest.mark.parametrize("garbage", [b"\n", b"trailing text, not a stream\n", bytes(8) + b"x"])
def test_trailing_garbage_is_refused_with_file_and_offset(tmp_path, compression, garbage):
    stream = COMPRESSORS[compression](b"one\n")
    path = write_file(tmp_path, f"a.txt.{EXTENSIONS[compression]}", stream + garbage)
    with pytest.raises(TokenbeamError, match=rf"{path.name}: .*byte {len(stream) + garbage.count(0)} "):
        read_rows(path, "text")


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz"])
def test_corrupt_later_stream_is_refused(compression):
    corrupt_stream = bytearray(COMPRESSORS[compression](b"second stream\n" * 9))
    corrupt_stream[len(corrupt_stream) // 2] ^= 0xFF
    with pytest.raises(DecompressionError):
        decompress(COMPRESSORS[compression](b"first\n") + corrupt_stream, compression)


@parametrize_compression
@pytest.mark.parametrize("compressed", [b"", bytes(512)])
def test_file_without_a_stream_is_refused(tmp_path, compression, compressed):
    with pytest.raises(TokenbeamError, match=f"cannot be read as {compression}"):
        read_rows(write_file(tmp_path, f"a.txt.{EXTENSIONS[compression]}", compressed), "text")


def test_zstd_skippable_frames_and_long_window():
    skippable_frame = b"\x50\x2a\x4d\x18" + (5).to_bytes(4, "little") + b"index"
    window_descriptor, raw_block_header = (31 - 10) << 3, (4 << 3 | 1).to_bytes(3, "little")
    long_frame = b"\x28\xb5\x2f\xfd\0" + bytes([window_descriptor]) + raw_block_header + b"two\n"
    compressed = skippable_frame.join([b"", COMPRESSORS["zstd"](b"one\n"), long_frame, b""])
    assert decompress(compressed, "zstd") == b"one\ntwo\n"
    with pytest.raises(DecompressionError, match="truncated"):
        decompress(compressed[:-1], "zstd")


def test_compressed_file_in_another_encoding(tmp_path):
    path = write_file(tmp_path, "a.txt.gz", gzip.compress("café\n".encode("utf-16")))
    assert read_rows(path, "text", encoding="utf-16").rows == ["café"]
    with pytest.raises(TokenbeamError, match="truncated"):
        read_rows(write_file(tmp_path, "a.txt.gz", path.read_bytes()[:-1]), "text", encoding="utf-16")
