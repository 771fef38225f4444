import json
from random import Random

import pytest

from tokenbeam.transforms.readers.json_strings import extract_strings

VALID_FRAGMENTS = [*"a :,{é中😀\x7f", "abcdefgh", *['\\"', "\\\\", "\\/", "\\b", "\\f", "\\n", "\\r", "\\t"]]
VALID_FRAGMENTS += [
    "\\u0000",
    "\\u007f",
    "\\u0080",
    "\\u07Ff",
    "\\u0800",
    "\\uffff",
    "\\ud83d\\ude00",
    "\\udbff\\udfff",
]
INVALID_FRAGMENTS = ["\t", "\n", "\0", "\x1f", "\\x", "\\u12g4", "\\ud83d ", " \\ude00", "\\ud83d\\u0041", "\\é"]


def make_string(random):
    return '"' + "".join(random.choices(VALID_FRAGMENTS, k=random.choice([0, 1, 2, 5, 30]))) + '"'


def test_strings_equal_those_of_json_module():
    random = Random(0)
    for _ in range(2000):
        key, *values = (make_string(random) for _ in range(4))
        space = random.choice(["", " ", "\t\r "])
        line = f'{{{key}{space}:[{values[0]}{space},1,{values[1]}],"key"{space}:{values[2]}}}'
        structure, strings = extract_strings(line.encode())
        assert strings.to_pylist() == [*map(json.loads, values)]
        assert json.loads(bytes(structure)) == {json.loads(key): ["00000000", 1, "00000001"], "key": "00000002"}


@pytest.mark.parametrize("fragment", INVALID_FRAGMENTS)
def test_invalid_string_is_detected_at_any_alignment(fragment):
    for prefix_size in range(10):
        for suffix_size in 0, 10:
            assert extract_strings(f'"{"a" * prefix_size}{fragment}{"a" * suffix_size}"'.encode()) is None


def test_truncated_string_is_detected():
    data = b'"abcdefghij\\n\\ud83d\\ude00"'
    assert [size for size in range(len(data) + 1) if extract_strings(data[:size])] == [0, len(data)]


def test_densest_input_fits_the_buffers():
    structure, strings = extract_strings(b'""' * 1000)
    assert bytes(structure) == b"".join(b'"%08d"' % index for index in range(1000))
    assert strings.to_pylist() == [""] * 1000
