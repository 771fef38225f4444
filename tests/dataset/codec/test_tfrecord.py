import gzip
import io

import pyarrow as pa
import pytest
import tensorflow as tf

from tokenbeam.dataset.codec import tfrecord
from tokenbeam.dataset.codec.tfrecord import CorruptRecordError

RECORDS = [b"first", b"", bytes(range(200)), b"last"]
FRAMED = bytes(tfrecord.frame_records(pa.array(RECORDS, pa.large_binary())))


@pytest.fixture(autouse=True, params=[7, 64, 1 << 20])
def chunk_bytes(request, monkeypatch):
    monkeypatch.setattr(tfrecord, "CHUNK_BYTES", request.param)


def read_all_records(data, compression="none"):
    return [record for chunk in tfrecord.read_records(io.BytesIO(data), compression) for record in chunk]


@pytest.mark.parametrize("records", [RECORDS, [], [b""], [bytes(range(200, 200 + size)) for size in range(40)]])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_framing_matches_tensorflow(tmp_path, records, compression):
    with tf.io.TFRecordWriter(str(tmp_path / "file"), "GZIP" if compression == "gzip" else "") as writer:
        for record in records:
            writer.write(record)
    written = (tmp_path / "file").read_bytes()
    assert read_all_records(written, compression) == records
    framed = tfrecord.frame_records(pa.array(records, pa.large_binary()))
    assert framed == (gzip.decompress(written) if compression == "gzip" else written)


def test_corrupt_byte_error_names_its_record():
    record_index_by_offset = [
        record_index for record_index, record in enumerate(RECORDS) for _ in range(len(record) + 16)
    ]
    for offset, record_index in enumerate(record_index_by_offset):
        with pytest.raises(CorruptRecordError, match=f"record {record_index} fails its CRC"):
            read_all_records(FRAMED[:offset] + bytes([FRAMED[offset] ^ 4]) + FRAMED[offset + 1 :])


def test_truncated_record_raises():
    for size in range(len(FRAMED) - len(b"last") - 15, len(FRAMED)):
        with pytest.raises(CorruptRecordError, match="ends in the middle of record 3"):
            read_all_records(FRAMED[:size])


@pytest.mark.parametrize(
    "data",
    [gzip.compress(FRAMED, mtime=0)[:-4], gzip.compress(FRAMED, mtime=0)[:10] + b"\xff" * 9, FRAMED],
    ids=["truncated", "corrupt", "uncompressed"],
)
def test_corrupt_gzip_raises(data):
    with pytest.raises(CorruptRecordError, match="cannot be decompressed"):
        read_all_records(data, "gzip")
