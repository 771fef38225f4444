"""A column's decimal mark is decided for the whole file, at any block size."""

import pytest
from support.readers import read_batches, write_file

from tokenbeam.transforms.config.sections import InputOptions
from tokenbeam.transforms.readers import decimal_marks
from tokenbeam.transforms.readers.base import ReadOptions
from tokenbeam.transforms.readers.batch import Batch
from tokenbeam.transforms.readers.values import read_floats


@pytest.mark.parametrize("block_bytes", [8, 1000])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.250", "2.500", "3,5"], [1250, 2500, 3.5]),
        (["1,250", "2,500", "3,5"], [1.25, 2.5, 3.5]),
        (["1.250", "2.500", "3.750"], [1.25, 2.5, 3.75]),
        (["1.250", "2.500", "950"], [None, None, 950]),
        (["950", "2.500", "1.250"], [950, None, None]),
        (["1,250", "0.5\textra field"], [None, None]),
    ],
)
def test_decimal_mark_is_independent_of_block_size(tmp_path, monkeypatch, values, expected, block_bytes):
    monkeypatch.setattr(decimal_marks, "_SCAN_BLOCK_BYTES", block_bytes)
    path = write_file(tmp_path, "a.tsv", "text\ty\n" + "".join(f"text\t{value}\n" for value in values))
    detector = decimal_marks.DecimalMarkDetector(ReadOptions(InputOptions(files=str(path)), ["text", "y"]))
    actual = []
    for source, _, _ in read_batches(path, ["text", "y"], block_bytes=block_bytes):
        batch = Batch(source.rows, source.file, detect_decimal_marks=detector.detect_marks)
        numbers = read_floats(batch, "y", None).tolist()
        actual += [None if row in batch.dropped_rows else number for row, number in enumerate(numbers)]
    assert actual == expected
