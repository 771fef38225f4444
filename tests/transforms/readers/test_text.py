import bz2
import gzip
import lzma

import pyarrow as pa
import pytest
from support.readers import read_rows, write_file

from tokenbeam.dataset.errors import TokenbeamError

TEXT = "one\n two\u2028\x85\x0c.\n \t\n\nthree\n"
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
COMPRESSORS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "rows", "positions"),
    [
        ("line", ["one", " two\u2028\x85\x0c.", "three"], [1, 2, 5]),
        ("paragraph", ["one\n two\u2028\x85\x0c.", "three"], [1, 5]),
        ("file", [TEXT[:-1]], [1]),
    ],
)
def test_row_option_selects_line_paragraph_or_file(tmp_path, line_ending, row, rows, positions):
    assert read_rows(write_file(tmp_path, "a.txt", "\ufeff" + TEXT.replace("\n", line_ending)), "text", row=row) == (
        rows,
        positions,
        {},
    )


@pytest.mark.parametrize(
    ("row", "expected_rows", "position"), [("line", ["a", "b"], 4), ("paragraph", ["a"], 3), ("file", [], 4)]
)
def test_invalid_utf8_makes_a_bad_row(tmp_path, row, expected_rows, position):
    result = read_rows(write_file(tmp_path, "a.txt", b"a\n\nb\ncaf\xe9\n"), "text", row=row)
    assert (result.rows, list(result.dropped_rows)) == (expected_rows, [position])
    assert "input.encoding" in result.dropped_rows[position]


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_concatenated_compressed_files_are_read(tmp_path, extension):
    path = write_file(
        tmp_path, f"a.TXT.{extension.upper()}", COMPRESSORS[extension](b"a\nb\n") + COMPRESSORS[extension](b"c\n")
    )
    assert read_rows(path, "text").rows == ["a", "b", "c"]


@pytest.mark.parametrize("options", [{}, {"encoding": "latin-1"}, {"format": "csv"}])
@pytest.mark.parametrize("extension", COMPRESSORS)
def test_truncated_compressed_file_is_rejected(tmp_path, extension, options):
    compressed = COMPRESSORS[extension](b"text\n" + b"".join(b"line %d\n" % number for number in range(40_000)))
    for size in (1, 11, len(compressed) // 2, len(compressed) - 1):
        with pytest.raises(TokenbeamError, match=rf"a\.txt\.{extension}: it cannot be read as"):
            read_rows(write_file(tmp_path, f"a.txt.{extension}", compressed[:size]), "text", **options)


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_missing_compression_extension_is_reported(tmp_path, extension):
    with pytest.raises(TokenbeamError, match=rf"Add \.{extension} to its name"):
        read_rows(write_file(tmp_path, "a.txt", COMPRESSORS[extension](b"a\n")), "text")


def test_git_lfs_pointer_is_rejected(tmp_path):
    with pytest.raises(TokenbeamError, match="git lfs pull"):
        read_rows(write_file(tmp_path, "a.txt", "version https://git-lfs.github.com/spec/v1\nsize 9\n"), "text")


@pytest.mark.parametrize("block_bytes", [5, 1000])
@pytest.mark.parametrize("separator", [" ", "\t"])
def test_conll_sentences_are_read_without_comments(tmp_path, separator, block_bytes):
    content = "-DOCSTART- -X- O\n\nEU NNP B-ORG\n# SYM O\n \n\n".replace(" ", separator) + "# sent_id = 2\n"
    path = write_file(tmp_path, "a.conll", content + separator.join(["Bonn", "NNP", "B-LOC"]))
    result = read_rows(path, "tokens", "column_1", "tags", values=True, block_bytes=block_bytes)
    assert result == ([(["EU", "#"], ["NNP", "SYM"], ["B-ORG", "O"]), (["Bonn"], ["NNP"], ["B-LOC"])], [3, 8], {})


def test_conll_sentence_with_missing_tag_is_a_bad_row(tmp_path):
    result = read_rows(write_file(tmp_path, "a.conll", "a O\nb O\n\nc O\nd\n"), "tokens", "tags", values=True)
    assert result.rows == [(["a", "b"], ["O", "O"])]
    assert result.dropped_rows == {4: "the line 'd' does not have 2 columns, as the other lines do."}
