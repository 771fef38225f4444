import json

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.readers import read_batches, read_rows, write_file

from tokenbeam.dataset.errors import ConfigError, TokenbeamError
from tokenbeam.transforms.readers import jsonl

ROWS = [{"text": "a\u2028é", "label": 1}, {"text": "007", "label": 0}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FILE_VARIANTS = {
    "clean.jsonl": LINES,
    "bom_crlf.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "joined.jsonl": LINES.replace("\n{", "\n\ufeff{"),
    "types.jsonl": LINES.replace(": 0", ': "0"'),
    "case.jsonl": LINES.replace("text", "Text"),
    "unused_nan.jsonl": LINES.replace("}", ', "x": NaN, "y": "\\ud83d"}'),
    "lines.json": LINES,
    "array.json": json.dumps(ROWS),
    "indented.json": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "objects.json": "".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"meta": {"data": [1]}, "data": ROWS, "pages": [1]}),
    "pandas_columns.json": pd.DataFrame(ROWS).to_json(),
    "pandas_table.json": pd.DataFrame(ROWS).to_json(orient="table"),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_json_variants_yield_same_rows(tmp_path, name):
    result = read_rows(write_file(tmp_path, name, FILE_VARIANTS[name]), "text", "label")
    assert (result.rows, result.dropped_rows) == ([("a\u2028é", "1"), ("007", "0")], {})


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", ""), ("a.jsonl", "\n"), ("a.json", ""), ("a.json", "[ ]")])
def test_empty_file_has_no_rows(tmp_path, name, content):
    assert read_rows(write_file(tmp_path, name, content), "text") == ([], [], {})


def test_nested_fields(tmp_path):
    path = write_file(tmp_path, "a.jsonl", '{"a": {"b": {"c": "x"}, "d": ["y"]}, "e.f": 2}\n' * 2)
    assert read_rows(path, "a.b.c", "e.f").rows == [("x", "2")] * 2
    assert read_rows(path, "a.d.0").rows == ["y"] * 2
    with pytest.raises(ConfigError, match=r"no column 'a\.z'"):
        read_rows(path, "a.z")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (rb'{"text": "\ud83d"}', "surrogate"),
        (rb'{"text": "\ude00"}', "surrogate"),
        (b'{"text": "caf\xe9"}', "input.encoding"),
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": "a"}{"text": "b"}', "not valid JSON"),
        (b'{"other": "a"}', "no field 'text'"),
        (b'{"text": ["a"]}', "a list, not text"),
        (b"null", "not a JSON object"),
        (b"[1]", "not a JSON object"),
    ],
)
def test_bad_row_does_not_affect_other_rows(tmp_path, line, reason):
    result = read_rows(write_file(tmp_path, "a.jsonl", b'{"text": "a"}\n\n' + line + b'\n{"text": "b"}'), "text")
    assert (result.rows, result.positions, list(result.dropped_rows)) == (["a", "b"], [1, 4], [3])
    assert reason in result.dropped_rows[3]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'[{"text": "a"},\n{"text": "b"', "line 2: it is not valid JSON"),
        (b'[{"text": "a"},\n{"text": "b"}', "line 2: it is not valid JSON"),
        (b'{"data": [{"text": "a"}]', "line 1: it is not valid JSON"),
        (b'[\n\n{"text": "caf\xe9"}]', "line 3: it is not UTF-8"),
        (b'[{"text": ' + b"1" * 5000 + b"}]", "line 1: it is not valid JSON"),
    ],
)
def test_corrupt_json_file_is_rejected(tmp_path, content, problem):
    with pytest.raises(TokenbeamError, match=rf"a\.json: {problem}"):
        read_rows(write_file(tmp_path, "a.json", content), "text")


def test_squad_yields_one_row_per_question(tmp_path):
    answers = [{"text": "b", "answer_start": 2}]
    qas = [{"question": "q", "answers": answers}, {"question": "r", "answers": answers, "is_impossible": True}]
    articles = [{"title": "t", "paragraphs": [{"context": "a b", "qas": qas}]}, {"title": "u", "paragraphs": []}]
    path = write_file(tmp_path, "a.json", json.dumps({"version": "v2.0", "data": articles}))
    result = read_rows(path, "context", "question", "answers", values=True)
    assert result == ([("a b", "q", answers), ("a b", "r", [])], [1, 2], {})


def test_uniform_lines_are_parsed_by_arrow(tmp_path):
    path = write_file(tmp_path, "a.jsonl", '{"text": "a", "meta": {"label": 1}, "more": [1]}\n' * 2)
    ((batch, _, _),) = read_batches(path, ["text", "meta.label", "$folder"])
    assert isinstance(batch.rows.data, pa.Table)
    assert batch.has_column("more")


VALUES = st.sampled_from(['"a"', '"\\u0000\\n"', '"\\udc00"', "1", "2" * 19, "0.5", "true", "null", "NaN", "[1]", "{}"])
LINE = st.one_of(
    st.builds('{{"text": {}, "m": {{"n": {}}}}}'.format, st.just('"a"') | VALUES, st.just("1") | VALUES),
    st.sampled_from(["", " ", "null", "{}", '"a"', '{"text": "a", "text": "b", "m": {"n": 1}}', "\0", "{", "}"]),
)


@settings(max_examples=300)
@given(st.lists(LINE, max_size=3))
def test_arrow_and_python_parsers_agree(tmp_path_factory, lines):
    path = write_file(tmp_path_factory.getbasetemp(), "a.jsonl", "\n".join(['{"text": "a", "m": {"n": 1}}', *lines]))
    result = read_rows(path, "text", "m.n")
    assert result.rows[0] == ("a", "1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "_parse_with_arrow", lambda *_: None)
        assert result == read_rows(path, "text", "m.n")


def test_long_value_is_decoded_a_logarithmic_number_of_times(tmp_path, monkeypatch):
    attempts, decode = [], json.JSONDecoder.raw_decode
    monkeypatch.setattr(json.JSONDecoder, "raw_decode", lambda *arguments: attempts.append(1) or decode(*arguments))
    text = "a" * 2_000_000
    assert read_rows(write_file(tmp_path, "a.json", f'[{{"text": "{text}"}}]'), "text", block_bytes=1000).rows == [text]
    assert 1 < len(attempts) < 10


def test_invalid_utf8_in_long_value_reports_its_line(tmp_path):
    path = write_file(tmp_path, "a.json", b'[{"text": "a", "numbers": [' + b"1,\n" * 150_000 + b'"\xe9"]}]')
    with pytest.raises(TokenbeamError, match="line 150001: it is not UTF-8"):
        read_rows(path, "text", block_bytes=1000)
