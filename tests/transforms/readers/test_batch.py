import gzip
import json

import pyarrow as pa
import pytest
from support.readers import read_batches, read_rows, write_file

from tokenbeam.dataset.errors import TokenbeamError
from tokenbeam.transforms.readers.batch import Batch
from tokenbeam.transforms.readers.values import canonicalize_values, read_floats, read_integers

CODE = """
def clean(row):
    if row["text"] == "drop":
        return None
    return {"text": row["text"].upper(), "size": 1 / len(row["text"])}

def return_text(row):
    return row["text"]

def read_pairs(stream):
    for line in stream:
        label, text = line.decode().rstrip().split(" ", 1)
        yield {"text": text, "label": label}
"""


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_file(tmp_path, "code/user_reader.py", CODE).parent)


def make_batch(tmp_path, *rows):
    ((batch, _, _),) = read_batches(write_file(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows))), [])
    return batch


def test_columns_are_joined_without_blank_values(tmp_path):
    batch = make_batch(tmp_path, {"a": "x", "b": "y"}, {"a": "x", "b": ""}, {"b": "y"}, {"a": None})
    assert batch.text(["a", "b"]).to_pylist() == ["x\n\ny", "x", "y", ""]
    assert not batch.dropped_rows


def test_directory_name_is_a_column(tmp_path):
    write_file(tmp_path, "neg/1.txt", "bad")
    write_file(tmp_path, "pos/1.txt", "good")
    assert read_rows(tmp_path, "text", "$folder").rows == [("bad", "neg"), ("good", "pos")]


@pytest.mark.parametrize(
    ("split", "row", "expected"),
    [("test", {}, False), ("test", {"label": " "}, False), ("test", {"label": -1}, True), ("train", {}, True)],
)
def test_only_a_held_out_file_may_lack_labels(tmp_path, split, row, expected):
    batch = make_batch(tmp_path, {"text": "a"} | row)
    assert Batch(batch.rows, batch.file._replace(split=split)).has_labels("label") == expected


def test_canonicalize_values_strips_whitespace_and_zero_decimals():
    values = [" pos ", "1.0", "1,0", "-2.00", "007", "1.50", "1,000", "e\u0301", "ａ１"]
    assert canonicalize_values(pa.array(values)).to_pylist() == [
        "pos",
        "1",
        "1",
        "-2",
        "007",
        "1.50",
        "1,000",
        "\xe9",
        "a1",
    ]


@pytest.mark.parametrize(
    ("values", "mark", "expected"),
    [
        (["3.5", " +2 ", "−1e1", ".5", 4], None, [3.5, 2, -10, 0.5, 4]),
        (["3,5", "1,250", "4"], None, [3.5, 1.25, 4]),
        (["1,250", "4"], None, [None, 4]),
        (["1,250", "0.5"], None, [1250, 0.5]),
        (["950", "250.000", "1.250.000"], None, [950, 250_000, 1_250_000]),
        (["950", "250,000", "1,250,000"], None, [950, 250_000, 1_250_000]),
        (["950", "250.000"], None, [950, None]),
        (["12.500", "8.900"], None, [None, None]),
        (["3.750", "5.000"], None, [3.75, 5]),
        (["1.250", "3,5", "0.5"], None, [None, 3.5, 0.5]),
        ([250.125, 950], ",", [250.125, 950]),
        (["1,250", "1,250.5", "0,125"], ".", [1250, 1250.5, None]),
        (["1,250", "1.250,5", "0.125"], ",", [1.25, 1250.5, 0.125]),
        (["1.250", "3,5"], None, [1250, 3.5]),
        (["1.250", "n/a"], None, [1.25, None]),
        (["1,250.5", "1.250,5", "1\u202f250,5", "1,250,000", "１２"], None, [1250.5, 1250.5, 1250.5, 1250000, 12]),
        (["1,250E+03", "1,250", "1.250,5e1"], None, [1250, 1.25, 12505]),
        (["1,250E+03"], ",", [1250]),
        (["1,250E+03", "1.250E+03"], ".", [None, 1250]),
        (["1.250 000", "1,250 000", "1'250'000", "1 250 000"], None, [None, None, 1_250_000, 1_250_000]),
        (["", "nan", "inf", "1e99", "five", None], None, [None] * 6),
    ],
)
def test_read_floats_parses_number_notations(tmp_path, values, mark, expected):
    batch = make_batch(tmp_path, *({"y": value} for value in values))
    numbers = read_floats(batch, "y", mark).tolist()
    assert [None if row in batch.dropped_rows else number for row, number in enumerate(numbers)] == expected


def test_ambiguous_number_error_names_decimal_mark_key(tmp_path):
    read_floats(batch := make_batch(tmp_path, {"y": "1,250"}), "y", None)
    assert "task.decimal_mark" in batch.dropped_rows[0][1]


def test_read_integers_rejects_fractions(tmp_path):
    batch = make_batch(tmp_path, *({"y": value} for value in ["+3", 4.0, "-5", "1.5"]))
    assert read_integers(batch, "y").tolist()[:3] == [3, 4, -5]
    assert list(batch.dropped_rows) == [3]


def test_map_function_transforms_filters_and_rejects_rows(tmp_path, user_module):
    path = write_file(tmp_path, "a.csv", "text,label\na,1\ndrop,1\n,1\nbb,0\n")
    result = read_rows(path, "text", "size", map="user_reader:clean")
    assert (result.rows, result.positions) == ([("A", "1"), ("BB", "0.5")], [2, 5])
    assert result.dropped_rows[3] == "user_reader:clean dropped it."
    assert "ZeroDivisionError" in result.dropped_rows[4]
    with pytest.raises(TokenbeamError, match="must return a dict"):
        read_rows(path, "text", map="user_reader:return_text")


@pytest.mark.parametrize(("name", "compress"), [("a.custom", bytes), ("a.custom.gz", gzip.compress)])
def test_custom_reader_yields_rows_and_reports_errors(tmp_path, user_module, name, compress):
    path = write_file(tmp_path, name, compress(b"1 a b\n0 c\n"))
    assert read_rows(path, "text", "label", format="user_reader:read_pairs") == ([("a b", "1"), ("c", "0")], [1, 2], {})
    with pytest.raises(TokenbeamError, match=r"row 2: user_reader:read_pairs raised ValueError.*user_reader\.py, line"):
        read_rows(write_file(tmp_path, name, compress(b"1 a\n0\n")), "text", format="user_reader:read_pairs")
