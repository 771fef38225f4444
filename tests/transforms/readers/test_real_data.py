import csv
import json

import pytest
from support.readers import read_rows, write_file


@pytest.mark.slow
def test_public_files_have_listed_row_counts(real_data):
    with open(real_data / "SOURCES.tsv") as listing:
        expected = {row["file"]: int(row["rows"]) for row in csv.DictReader(listing, delimiter="\t")}
    assert expected
    for name, count in expected.items():
        options = {"format": "conll"} if name.startswith("ner/") else {}
        for block_bytes in (1 << 16, 1 << 23):
            result = read_rows(real_data / name, 0, values=True, block_bytes=block_bytes, **options)
            assert (name, len(result.rows), result.dropped_rows) == (name, count, {})


def test_csv_spectrum_matches_reference_json(real_data, tmp_path):
    paths = sorted((real_data / "csv-spectrum" / "csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((real_data / "csv-spectrum" / "json" / f"{path.stem}.json").read_text())
        if "crlf" in path.name:  # Git may have turned the line ends into LF.
            path = write_file(tmp_path, path.name, b"\r\n".join(path.read_bytes().splitlines()))
        assert read_rows(path, *expected[0]).rows == [tuple(row.values()) for row in expected]


@pytest.mark.parametrize("name", ["MRPC/dev", "MRPC/train", "STS-B/train", "QNLI/dev", "RTE/train", "MNLI/dev_matched"])
def test_quotes_in_glue_are_literal(real_data, name):
    path = real_data / "glue" / f"{name}.tsv"
    header, *rows = (tuple(line.split("\t")) for line in path.read_text("utf-8-sig").rstrip("\n").split("\n"))
    assert read_rows(path, *header).rows == rows
