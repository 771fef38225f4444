"""Files that a lenient reader would accept with rows missing."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.readers import read_batches, read_rows, write_file

from tokenbeam.dataset.errors import TokenbeamError

HTML_ERROR = "<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n<body>nginx</body>\r\n</html>\r\n<!-- pad -->\n"
HTML_PAGE = "<!DOCTYPE html><html><body>Please sign in</body></html>\n"
BUCKET_ERROR = '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>'
ROW = {"text": "a", "label": 1}


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "json", "conll", "txt"])
@pytest.mark.parametrize("content", [HTML_ERROR, BUCKET_ERROR, "404: Not Found"])
def test_error_response_is_refused(tmp_path, extension, content):
    with pytest.raises(TokenbeamError, match=rf"part\.{extension}: it is .*error.*not data"):
        read_rows(write_file(tmp_path, f"part.{extension}", content), "text")


def test_html_is_refused_only_where_it_cannot_be_data(tmp_path):
    with pytest.raises(TokenbeamError, match="an HTML page"):
        read_rows(write_file(tmp_path, "a.csv", HTML_PAGE), "text", column_names=["text"])
    assert read_rows(write_file(tmp_path, "a.txt", HTML_PAGE), "text").rows == [HTML_PAGE.strip()]
    assert len(read_rows(write_file(tmp_path, "a.txt", HTML_ERROR), "text", format="text", row="file").rows) == 1
    assert len(read_rows(write_file(tmp_path, "a.tsv", HTML_PAGE * 2), "text", column_names=["text"]).rows) == 2


@pytest.mark.parametrize(
    "content", ["Entry not found", '{"error": "quota", "code": 429}\n', "Sorry\nstatus,failed\nstatus,failed\n"]
)
@pytest.mark.parametrize(("columns", "options"), [(["text", "label"], {}), ([0, 2], {"header": True})])
def test_unrelated_header_without_rows_is_refused(tmp_path, content, columns, options):
    with pytest.raises(TokenbeamError, match=r"a\.csv: it has no (rows|column)"):
        read_rows(write_file(tmp_path, "a.csv", content), *columns, **options)


def test_parquet_without_rows_needs_a_known_column(tmp_path):
    pq.write_table(pa.table({"text": pa.array([], pa.string())}), path := tmp_path / "a.parquet")
    assert read_rows(path, "text", "label").rows == []
    with pytest.raises(TokenbeamError, match="it has no rows"):
        read_rows(path, "sentence")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"data": [], "errors": [{"message": "rate limit"}]}, "error response"),
        ({"message": "Not Found"}, "no column 'text'"),
        ({"data": [ROW], "test": [ROW]}, "rows under 'test'"),
        ({"test": {"data": [ROW]}, "data": []}, "rows under 'test'"),
        (ROW | {"data": ["x", "y"]}, "one row with a field 'data'"),
    ],
)
def test_json_document_with_unread_content_is_refused(tmp_path, document, message):
    with pytest.raises(TokenbeamError, match=rf"a\.json: .*{message}"):
        read_rows(write_file(tmp_path, "a.json", json.dumps(document)), "text", "label")


def test_metadata_beside_data_is_ignored(tmp_path):
    document = {"text": "About", "label": "v2", "authors": [{"name": "x"}], "errors": [], "data": [ROW]}
    assert read_rows(write_file(tmp_path, "a.json", json.dumps(document)), "text", "label").rows == [("a", "1")]


@pytest.mark.parametrize(("name", "template"), [("a.jsonl", "{}\n{}\n{}\n"), ("a.json", "[{},{},{}]")])
def test_duplicate_json_key_makes_a_bad_row(tmp_path, name, template):
    rows = [
        '{"text": "a", "x": 1, "x": 2, "m": {"text": "z"}}',
        '{"text": "b", "text": "c"}',
        '{"text":"d","text":"d"}',
    ]
    result = read_rows(write_file(tmp_path, name, template.format(*rows)), "text")
    assert result.rows == ["a", "d"]
    assert result.dropped_rows == {2: "it has the key 'text' twice, with different values. Remove one."}


def encode_ipc_stream(column, values):
    sink, table = pa.BufferOutputStream(), pa.table({column: values})
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    return sink.getvalue().to_pybytes()


def test_concatenated_arrow_streams_are_read(tmp_path):
    first = encode_ipc_stream("text", ["a", "b"])
    assert read_rows(write_file(tmp_path, "a.arrow", first + encode_ipc_stream("text", ["c"])), "text").rows == [
        "a",
        "b",
        "c",
    ]
    with pytest.raises(TokenbeamError, match="different schemas"):
        read_rows(write_file(tmp_path, "a.arrow", first + encode_ipc_stream("other", ["c"])), "text")


def test_arrow_stream_truncated_at_any_byte_is_refused(tmp_path):
    stream_bytes = encode_ipc_stream("text", ["a", "b"])
    for length in range(1, len(stream_bytes)):
        with pytest.raises(TokenbeamError, match=r"a\.arrow"):
            read_rows(write_file(tmp_path, "a.arrow", stream_bytes[:length]), "text")


@pytest.mark.parametrize("block_bytes", [9, 1000])
@pytest.mark.parametrize(
    ("name", "content", "expected_count"),
    [
        ("a.csv", "text,label\na,1\nb,0\n", 0),
        ("a.csv", 'Reviews\n\nExported,May\ntext,label\n"a",1\nb,0\n', 2),
        ("a.tsv", "Reviews\ntext\tlabel\na\t1\nText\tLABEL\nb\t0\n", 2),
    ],
)
def test_title_rows_and_repeated_headers_are_counted(tmp_path, name, content, expected_count, block_bytes):
    path = write_file(tmp_path, name, content)
    assert read_rows(path, "text", "label", block_bytes=block_bytes).rows == [("a", "1"), ("b", "0")]
    blocks = read_batches(path, ["text", "label"], block_bytes=block_bytes)
    assert sum(batch.rows.title_row_count for batch, _, _ in blocks) == expected_count


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("apple,1\ntext,label\nzebra,0\n", ["text", "label"]),
        ("apple,yes\n\ntext,label\nzebra,yes\n", ["text", "label"]),
        ("apple,pomme\ntext,label\nzebra,zèbre\n", ["text", "label"]),
        ("apple,1,\ntext,label,note\nzebra,0,x\n", ["text", "label"]),
        ("apple\nbanana\ntext\nzebra\n", ["text"]),
    ],
)
def test_data_above_the_header_is_refused(tmp_path, content, columns):
    with pytest.raises(TokenbeamError, match=r"a\.csv, line 1: this row \('apple'.* may be data"):
        read_rows(write_file(tmp_path, "a.csv", content), *columns)


def test_key_value_title_above_a_blank_line_is_a_title(tmp_path):
    assert read_rows(write_file(tmp_path, "a.csv", "Year,2027\n\ntext,label\na,1\n"), "text", "label").rows == [
        ("a", "1")
    ]


@pytest.mark.parametrize(("last_row", "is_total"), [("Total,5", True), ("Total,4", False), ("fine,5", False)])
def test_total_row_is_a_bad_row(tmp_path, last_row, is_total):
    result = read_rows(write_file(tmp_path, "a.csv", f"text,label\na,2\nb,\nc,3\n{last_row}\n"), "text")
    assert (len(result.rows), list(result.dropped_rows)) == ((3, [5]) if is_total else (4, []))


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.parametrize(("last_label", "dropped_lines"), [(900, [302]), (3, [])])
def test_total_row_after_several_blocks_is_a_bad_row(tmp_path, name, delimiter, last_label, dropped_lines):
    text = "text,label\n" + "some words,3\n" * 300 + f"Total,{last_label}\n"
    result = read_rows(write_file(tmp_path, name, text.replace(",", delimiter)), "text", block_bytes=1000)
    assert (len(result.rows), list(result.dropped_rows)) == (301 - len(dropped_lines), dropped_lines)


def test_unclosed_quote_in_the_header_is_refused(tmp_path):
    with pytest.raises(TokenbeamError, match="line 1: a quote in the header"):
        read_rows(write_file(tmp_path, "a.csv", 'text,"note\na,1\nb,0\n'), "text")


def test_repeated_header_in_another_order_is_refused(tmp_path):
    with pytest.raises(TokenbeamError, match=r"line 3: .*another order"):
        read_rows(write_file(tmp_path, "a.csv", "text,label\na,1\nlabel,text\n0,b\n"), "text", "label")


def test_row_that_only_resembles_the_header_is_data(tmp_path):
    path = write_file(tmp_path, "a.csv", "text,label\ntext,text\nlabel,1\n")
    assert read_rows(path, "text", "label").rows == [("text", "text"), ("label", "1")]


def test_repeated_header_is_skipped_under_column_names(tmp_path):
    path = write_file(tmp_path, "a.csv", "review,stars\na,1\nreview,stars\nb,0\n")
    assert read_rows(path, "text", column_names=["text", "label"], header=True).rows == ["a", "b"]


def test_line_break_in_a_file_name_is_escaped(tmp_path):
    with pytest.raises(TokenbeamError) as caught:
        read_rows(write_file(tmp_path, "a\n  b\r.csv", "other\nx\n"), "text")
    assert r"a\n  b\r.csv: it has no column" in str(caught.value)
