import re
from collections import Counter
from random import Random

import pytest
from support.readers import read_rows, write_file

WORDS = ["a", "Paris", "#", "-", "1", "é", "中", "の", "a\u00a0b", "\u3000x", "\x01", "€"]
OTHER_LINES = ["", "", " \t", "\u3000", "\u00a0\u2003", "\u1680", "\x1c", "-DOCSTART- O", "# id = 1", "# id =", "x"]


def make_line(rng, separators, column_count):
    if rng.random() < 0.25:
        return rng.choice(OTHER_LINES)
    line = rng.choice(["", "", " ", "\t"]) + rng.choice(WORDS)
    for _ in range(column_count - 1 + (rng.random() < 0.03)):
        line += rng.choice(separators) + rng.choice(WORDS)
    return line + rng.choice(["", "", " ", "\r", "\t\f"])


def parse_sentences(lines):
    """Return the fields of each sentence's lines, by the sentence's line number."""
    sentences, current = {}, None
    for line_number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("-DOCSTART-"):
            current = None
        elif not re.match(r"# [\w ]+ =( |$)", line):
            current = sentences.setdefault(line_number, []) if current is None else current
            current.append(line.encode().strip())
    word_lines = [line for sentence in sentences.values() for line in sentence]
    separator = b"\t" if 2 * sum(b"\t" in line for line in word_lines) > len(word_lines) else None
    return {
        line_number: [[field.decode() for field in line.split(separator)] for line in sentence]
        for line_number, sentence in sentences.items()
    }


@pytest.mark.parametrize("column_count", [2, 4])
@pytest.mark.parametrize("separators", [["\t", "\t", " \t", "\tx y"], [" "] * 9 + ["  ", " \t\v"]])
@pytest.mark.parametrize("seed", range(3))
def test_sentences_match_reference_loop(tmp_path, seed, separators, column_count):
    rng = Random(seed)
    lines = [make_line(rng, separators, column_count) for _ in range(600)]
    sentences = parse_sentences(lines)
    assert Counter(len(fields) for rows in sentences.values() for fields in rows).most_common(1)[0][0] == column_count
    valid = {number: rows for number, rows in sentences.items() if {*map(len, rows)} == {column_count}}
    result = read_rows(write_file(tmp_path, "a.conll", "\n".join(lines)), *range(column_count), values=True)
    assert result.positions == list(valid)
    assert result.rows == [tuple(map(list, zip(*rows, strict=True))) for rows in valid.values()]
    assert result.dropped_rows and result.dropped_rows.keys() == sentences.keys() - valid.keys()
