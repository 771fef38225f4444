"""A file that exceeds a limit is rejected after a bounded read. Block size is bounded at any compression ratio."""

import gzip
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.readers import read_batches, read_rows, write_file

from tokenbeam.dataset.errors import TokenbeamError
from tokenbeam.transforms.readers.base import BLOCK_BYTES, BLOCK_ROWS, MAX_ROW_BYTES

MB = 1 << 20


def make_gigabyte_gzip(prefix, filler):
    """Return about 1 MB of gzip data that decompresses to `prefix` and 1 GB of repeated `filler`."""
    return gzip.compress(prefix) + gzip.compress(filler * (MB // len(filler))) * 1024


def get_oversized_row_error(path, **options):
    """Return the error message for the oversized row in `path`, and assert that peak memory stays bounded."""
    # Load lazily imported modules first, so that they do not count towards the peak.
    read_rows(write_file(path.parent, "imports.txt", "a"), "text")
    tracemalloc.start()
    try:
        with pytest.raises(TokenbeamError, match="longer than the limit of 32 MB") as caught:
            read_rows(path, 0, **options)
        assert tracemalloc.get_traced_memory()[1] < 12 * MAX_ROW_BYTES
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "prefix", "filler", "options", "message"),
    [
        ("a.txt", b"a\n", b"x", {}, "line 2:"),
        ("a.txt", b"a\n\n", b"some more words\n", {"row": "paragraph"}, "line 3:"),
        ("a.txt", b"", b"x\n", {"row": "file"}, "input.row"),
        ("a.csv", b"text\na\n", b"x", {"header": True}, "line 3:"),
        ("a.csv", b'text\na\n"b\n', b"some more words\n", {"header": True}, "never closed"),
        ("a.jsonl", b'{"text": "', b"x", {}, "line 1:"),
        ("a.json", b'[\n{"text": "', b"x", {}, "line 2:"),
        ("a.json", b'{"text": [', b'"' + b"x" * 125 + b'",', {"format": "squad"}, "line 1:"),
    ],
)
def test_oversized_row_is_rejected(tmp_path, name, prefix, filler, options, message):
    assert message in get_oversized_row_error(
        write_file(tmp_path, f"{name}.gz", make_gigabyte_gzip(prefix, filler)), **options
    )


def test_oversized_line_in_byte_range_is_rejected(tmp_path):
    with open(path := tmp_path / "a.txt", "wb") as stream:
        stream.write((b"x" * 999 + b"\n") * 10_000)
        stream.truncate(1 << 30)
    assert "line 10,001:" in get_oversized_row_error(path)


def test_multi_megabyte_row_is_read(tmp_path):
    book = 'She said, "Well."\n' * 250_000
    path = write_file(tmp_path, "a.csv", 'text,label\n"' + book.replace('"', '""') + '",1\nnext,0\n')
    assert read_rows(path, "text", block_bytes=MB) == ([book, "next"], [2, 250_003], {})


def test_deeply_nested_json_is_rejected(tmp_path):
    deep = '{"text": ' + "[" * 100_000 + "]" * 100_000 + "}"
    result = read_rows(write_file(tmp_path, "a.jsonl", '{"text": "a"}\n' + deep), "text")
    assert result.rows == ["a"]
    assert "nested more than" in result.dropped_rows[2]
    with pytest.raises(TokenbeamError, match="nested more than"):
        read_rows(write_file(tmp_path, "a.json", f"[{deep}]"), "text")


@pytest.mark.parametrize("filler", [b"x\n", b"x" * 1023 + b"\n"], ids=["short", "long"])
@pytest.mark.parametrize("name", ["a.txt.gz", "a.csv.gz"])
def test_block_size_is_bounded_at_high_compression_ratio(tmp_path, name, filler):
    batches = read_batches(write_file(tmp_path, name, make_gigabyte_gzip(b'"text"\n', filler)), ["text"])
    for _ in range(3):
        batch, _, _ = next(batches)
        assert 0 < len(batch) <= BLOCK_ROWS
        assert not batch.dropped_rows
        assert batch.text("text")[-1].as_py() == filler.decode().rstrip()
        assert batch.text("text").nbytes < 3 * BLOCK_BYTES


@pytest.mark.parametrize("store_schema", [False, True], ids=["strings", "categories"])
def test_block_size_is_bounded_for_dictionary_encoded_parquet(tmp_path, store_schema):
    column = pa.DictionaryArray.from_arrays([0] * 2048, ["x" * (MB // 2)])
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=store_schema)
    batches = read_batches(tmp_path / "a.parquet", ["text"])
    for _ in range(5):
        batch, _, _ = next(batches)
        assert batch.text("text").unique().to_pylist() == ["x" * (MB // 2)]
        assert batch.text("text").nbytes < 3 * BLOCK_BYTES
        assert pa.total_allocated_bytes() < 20 * BLOCK_BYTES
