import pytest
from support.readers import read_rows, write_file


def format_word(word_id, form, upos="_"):
    return "\t".join([word_id, form, "_", upos, *"______"]) + "\n"


CONTENT = "".join(
    [
        "# newdoc\n#no space\n# text = vámonos #\n",
        format_word("1-2", "vámonos"),
        format_word("1", "vamos", "VERB"),
        format_word("2", "nos", "PRON"),
        format_word("2.1", "elided", "VERB"),
        format_word("3", "#", "SYM"),
        "\n# newpar\n",
        format_word("1", "10 000", "NUM"),
    ]
)


@pytest.mark.parametrize("block_bytes", [5, 1000])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["a.conllu", "a.conll"])
def test_only_word_lines_are_read(tmp_path, name, line_end, block_bytes):
    path = write_file(tmp_path, name, CONTENT.replace("\n", line_end))
    expected = [(["vamos", "nos", "#"], ["VERB", "PRON", "SYM"]), (["10 000"], ["NUM"])]
    for columns in ("tokens", "tags"), ("column_1", "column_3"), (1, "upos"):
        assert read_rows(path, *columns, values=True, block_bytes=block_bytes) == (expected, [5, 11], {})


def test_line_with_missing_columns_makes_a_bad_sentence(tmp_path):
    result = read_rows(write_file(tmp_path, "a.conllu", CONTENT + "2\tcut\n"), "tokens", values=True)
    assert result.rows == [["vamos", "nos", "#"]]
    assert "does not have 10 columns" in result.dropped_rows[11]


def test_extension_selects_conllu_when_the_first_sentence_is_corrupt(tmp_path):
    result = read_rows(write_file(tmp_path, "a.conllu", "1\tcut\n\n" + format_word("1", "word")), "tokens", values=True)
    assert (result.rows, list(result.dropped_rows)) == ([["word"]], [1])


def test_non_conllu_file_keeps_words_that_resemble_conllu_markup(tmp_path):
    path = write_file(tmp_path, "a.conll", "2-3\tNUM\n#\tSYM\n#tag\tX\n8.1\tNUM\n")
    assert read_rows(path, "tokens", values=True).rows == [["2-3", "#", "#tag", "8.1"]]
