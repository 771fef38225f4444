import unicodedata
from random import Random

import pyarrow as pa
import pytest
import xxhash
from hypothesis import example, given
from hypothesis import strategies as st

from tokenbeam.transforms import hashing


@pytest.mark.parametrize("arrow_type", [pa.string(), pa.large_string(), pa.binary()], ids=str)
@given(texts=st.lists(st.text(st.characters(max_codepoint=127)) | st.text(), max_size=8))
@example(texts=[f"A{chr(code)}b" for code in range(0x3100)])
def test_hash_folded_matches_reference_loop(arrow_type, texts):
    folded = ["".join(unicodedata.normalize("NFC", text).casefold().split()) for text in texts]
    hashes = hashing.hash_folded(pa.array(["skipped", *texts], arrow_type)[1:])
    assert hashes.tolist() == [xxhash.xxh3_64_intdigest(text.encode()) for text in folded]


def test_hash_64_matches_xxhash_library_for_every_size():
    random = Random(0)
    rows = [random.randbytes(size) for size in [*range(2200), *[*range(20)] * 50, 4096, 4097, 100_000]]
    hashes = hashing.hash_64(pa.array([b"skipped", *rows])[1:])
    assert hashes.tolist() == [*map(xxhash.xxh3_64_intdigest, rows)]
