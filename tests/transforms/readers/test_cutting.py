"""For any division of a file into ranges and blocks, each row is read exactly once, with the correct position."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.readers import read_batches, read_rows, write_file

from tokenbeam.transforms.readers import lines

WORDS = st.text('ab é漢😀,"\\\u2028', max_size=8).map("x{}x".format)
TEXTS = st.lists(WORDS, min_size=1, max_size=3).map("\n".join)


def to_csv(text, delimiter=","):
    csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerow([text, 1])
    return line.getvalue()


LAYOUTS = {
    "lines.txt": (WORDS, "", "{}\n".format, {}),
    "paragraphs.txt": (TEXTS, "", "{}\n\n".format, {"row": "paragraph"}),
    "rows.jsonl": (TEXTS, "", lambda text: json.dumps({"text": text}, ensure_ascii=False) + "\n", {}),
    "quoted.csv": (TEXTS, "A title\ntext,label\n", to_csv, {}),
    "quoted.tsv": (TEXTS, "text\tlabel\n", lambda text: to_csv(text, "\t"), {}),
    "unquoted.tsv": (WORDS, "A title\n\ntext\tlabel\n", "{}\t1\n".format, {}),
    "unquoted_by_option.tsv": (WORDS, "text\tlabel\n", "{}\t1\n".format, {"quoting": False}),
}


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=40)
@given(data=st.data(), line_ending=st.sampled_from(["\n", "\r\n", "\r"]), flags=st.tuples(*[st.booleans()] * 4))
def test_text_rows_are_independent_of_block_size(tmp_path_factory, name, data, line_ending, flags):
    texts, content, format_row, options = LAYOUTS[name]
    has_bom, has_last_newline, is_compressed, has_tiny_blocks = flags
    rows, positions = data.draw(st.lists(texts, max_size=8)), []
    for text in rows:
        content += "\n" * data.draw(st.integers(0, 2))
        positions.append(content.count("\n") + 1)
        content += format_row(text)
    content = "\ufeff" * has_bom + (content if has_last_newline else content.rstrip("\n"))
    file_bytes = content.replace("\n", line_ending).encode()
    if name.startswith("quoted") and line_ending == "\r\n":  # A line ending inside quotes is preserved.
        rows = [text.replace("\n", line_ending) for text in rows]
    name, file_bytes = (f"{name}.gz", gzip.compress(file_bytes)) if is_compressed else (name, file_bytes)
    path = write_file(tmp_path_factory.getbasetemp(), name, file_bytes)
    with pytest.MonkeyPatch.context() as patch:
        if has_tiny_blocks:
            patch.setattr(lines, "BLOCK_ROWS", 2)
        assert read_rows(path, "text", block_bytes=data.draw(st.integers(1, 60)), **options) == (rows, positions, {})


@settings(max_examples=50)
@given(st.lists(TEXTS, max_size=8), st.integers(1, 40), st.sampled_from([None, 1]), st.booleans())
def test_json_array_rows_are_independent_of_block_size(tmp_path_factory, texts, block_bytes, indent, is_wrapped):
    rows = [{"text": text, "score": 1.5e10} for text in texts]
    value = {"version": 1.25e-7, "data": rows, "more": {"a": [1]}} if is_wrapped else rows
    path = write_file(tmp_path_factory.getbasetemp(), "a.json", json.dumps(value, indent=indent, ensure_ascii=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "HEAD_BYTES", 8)
        assert read_rows(path, "text", block_bytes=block_bytes) == (texts, list(range(1, len(texts) + 1)), {})


@settings(max_examples=40)
@given(st.lists(TEXTS, max_size=30), st.integers(1, 9), st.integers(1, 600))
def test_parquet_rows_are_independent_of_block_size(tmp_path_factory, texts, group_rows, block_bytes):
    path = tmp_path_factory.getbasetemp() / "a.parquet"
    pq.write_table(pa.table({"text": pa.array(texts, pa.string())}), path, row_group_size=group_rows)
    assert read_rows(path, "text", block_bytes=block_bytes) == (texts, list(range(1, len(texts) + 1)), {})


@pytest.mark.parametrize(
    ("name", "line", "is_split"),
    [
        ("a.txt", "text\n", True),
        ("a.jsonl", '{"text": "a"}\n', True),
        ("a.json", '{"text": "a"}\n', True),
        ("a.tsv", 'a "b"\t1\n', True),
        ("a.tsv", '"a ""b"""\t1\n', False),
        ("a.csv", "a,1\n", False),
    ],
)
def test_file_is_split_into_byte_ranges_only_without_multiline_rows(tmp_path, name, line, is_split):
    batches = list(read_batches(write_file(tmp_path, name, line * 100), [0], header=False, block_bytes=100))
    assert len(batches) > 1
    assert len({file_range for _, _, file_range in batches}) == (len(batches) if is_split else 1)
