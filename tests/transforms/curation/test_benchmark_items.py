"""Tests the config section and the reading of benchmark files."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError
from support import servers
from support.readers import write_file

from tokenbeam.dataset import storage
from tokenbeam.dataset.errors import ConfigError, TokenbeamError
from tokenbeam.transforms.config.decontamination import DecontaminationOptions
from tokenbeam.transforms.curation import decontamination
from tokenbeam.transforms.curation.words import split_words

QUESTIONS = [f"Café {name} sells one two three four five six seven" for name in "abcdefg"]
LINE = json.dumps({"question": QUESTIONS[0]}) + "\n"


def read_benchmarks(files, **options):
    return decontamination.read_benchmarks(DecontaminationOptions(files=files, **options), [])


def test_bare_paths_are_named_after_their_files():
    options = DecontaminationOptions(files=["/a/gsm8k.jsonl.gz", "/a/mmlu/**/*.csv", "/a/arc/", "/b/gsm8k.csv"])
    assert {name: benchmark.files for name, benchmark in options.files.items()} == {
        "gsm8k": ["/a/gsm8k.jsonl.gz", "/b/gsm8k.csv"],
        "mmlu": ["/a/mmlu/**/*.csv"],
        "arc": ["/a/arc/"],
    }
    assert DecontaminationOptions(**options.model_dump(mode="json")) == options


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "give a path"),
        ([{"a": "a.csv"}], "a list holds only paths"),
        ({"a": {"files": "a.csv", "encoding": "klingon"}}, r"files\.a\.encoding\n.*no encoding of that name"),
    ],
)
def test_invalid_files_are_refused(files, message):
    with pytest.raises(ValidationError, match=message):
        DecontaminationOptions(files=files)


def test_each_benchmark_has_its_own_format_and_columns(tmp_path):
    write_file(tmp_path, "a.jsonl.gz", gzip.compress(f"\n{LINE}".encode()))
    pq.write_table(pa.table({"choices": [None, ["no", QUESTIONS[1]], []]}), tmp_path / "b.parquet")
    write_file(tmp_path, "c.data", f"1;x\n2;y\n3;{QUESTIONS[2]}\n".encode("cp1252"))
    write_file(tmp_path, "d.txt", f"title\n\n{QUESTIONS[3].replace(' one', '\none')}\n")
    write_file(tmp_path, "e.json", json.dumps([{"question": None}, {"question": QUESTIONS[4]}]))
    csv_options = {"format": "csv", "encoding": "cp1252", "header": False, "delimiter": ";", "text": 1}
    files = {
        "a": f"{tmp_path}/a.jsonl.gz",
        "b": {"files": f"{tmp_path}/*.parquet", "text": "choices"},
        "c": {"files": f"{tmp_path}/c.data", **csv_options},
        "d": {"files": f"{tmp_path}/d.txt", "text": "text", "row": "paragraph"},
        "e": [f"{tmp_path}/e.json"],
    }
    index = read_benchmarks(files, text="question")
    assert list(index.find_matches(split_words(pa.array(QUESTIONS))).values()) == [
        ("a", "a.jsonl.gz", 2),
        ("b", "b.parquet", 2),
        ("c", "c.data", 3),
        ("d", "d.txt", 3),
        ("e", "e.json", 2),
    ]
    assert (index.summaries["b"].items, index.summaries["b"].ignored_items) == (3, 2)


def test_position_counts_from_the_start_of_a_file_of_several_blocks(tmp_path):
    write_file(tmp_path, "a.txt", "why\n" * 140_000 + QUESTIONS[0])
    index = read_benchmarks(f"{tmp_path}/a.txt")
    assert index.find_matches(split_words(pa.array(QUESTIONS))) == {0: ("a", "a.txt", 140_001)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINE + "{oops\n", r"a\.jsonl, line 2: it is not valid JSON.* decontaminate\.files\.quiz\.format"),
        ("a.jsonl", LINE * 2 + '{"other": 1}\n', r"a\.jsonl, line 3: it has no field 'question'"),
        ("a.jsonl", LINE + '{"question": "\\ud800"}\n', r"a\.jsonl, line 2: its 'question' holds half"),
        ("a.jsonl", '{"questions": "x"}\n', r"a\.jsonl: it has no column 'question'.*Did you mean 'questions'"),
        ("a.jsonl", '{"body": "x"}\n', r"Its columns are 'body'\. Give this benchmark its own columns"),
        ("a.csv", "id,body\n1,x\n", r"set decontaminate\.files\.quiz\.column_names"),
        ("a.csv", b"question\nok\ncaf\xe9\n", r"a\.csv, line 3: .*decontaminate\.files\.quiz\.encoding"),
        ("a.jsonl.gz", gzip.compress(LINE.encode())[:-9], r"a\.jsonl\.gz: it cannot be read as gzip"),
        ("a.bin", LINE, r"a\.bin: the format cannot be inferred.*Set decontaminate\.files\.quiz\.format"),
        ("a.jsonl", "", "its files have no rows"),
        ("a.jsonl", '{"question": "Why?"}\n' * 2, "none of its 2 items has 8 words"),
        ("b.jsonl", LINE, r"no file matches .*/a\.\*"),
    ],
)
def test_error_names_the_benchmark_and_the_location(tmp_path, name, content, message):
    write_file(tmp_path, name, content)
    with pytest.raises(TokenbeamError, match=rf"^decontaminate\.files\.quiz: .*{message}") as error:
        read_benchmarks({"quiz": f"{tmp_path}/a.*"}, text="question")
    assert "input." not in str(error.value)
    assert "task." not in str(error.value)


@pytest.mark.parametrize(("is_nested", "message"), [(False, ", row 2: its 'text' .*UTF-8"), (True, ": .*not UTF-8")])
def test_parquet_string_that_is_not_utf8_is_refused(tmp_path, is_nested, message):
    texts = pa.array([b"ok", b"caf\xe9"]).view(pa.string())
    column = pa.ListArray.from_arrays([0, 1, 2], texts) if is_nested else texts
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet")
    with pytest.raises(TokenbeamError, match=rf"a\.parquet{message}"):
        read_benchmarks(f"{tmp_path}/a.parquet")


@pytest.mark.slow
def test_benchmark_in_a_bucket_equals_its_local_copy(tmp_path):
    write_file(tmp_path, "a.jsonl", LINE)
    with servers.serve_gcs() as bucket:
        storage.write(f"{bucket.uri}/quiz/a.jsonl", LINE.encode())
        index = read_benchmarks({"quiz": f"{bucket.uri}/quiz"}, text="question")
    assert index.digest == read_benchmarks({"quiz": str(tmp_path)}, text="question").digest


def test_size_limit_stops_the_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(decontamination, "MAX_BENCHMARK_BYTES", 120)
    for name, content in {"a.jsonl": LINE * 2, "b.jsonl": LINE, "c.jsonl": "invalid"}.items():
        write_file(tmp_path, name, content)
    with pytest.raises(ConfigError, match=r"at 'b\.jsonl', the benchmarks exceed the limit"):
        read_benchmarks({"quiz": str(tmp_path)}, text="question")
