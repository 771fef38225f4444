from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from tokenbeam.dataset.ragged import Ragged, compute_local_indices
from tokenbeam.transforms.tokenizer import word_cache, word_table
from tokenbeam.transforms.tokenizer.word_cache import WordCache

BEFORE_SPACES = np.zeros((256, 256), bool)
BEFORE_SPACES[:200, ord(" ")] = True


def encode_code_points(texts):
    """Stand in for an engine: each character but `x` is a token."""
    rows = texts.to_pylist()
    ids = Ragged.from_lists([[*map(ord, row)] for row in rows], np.uint32)
    starts, is_kept = compute_local_indices(ids.lengths)[:, None], ids.values != ord("x")
    return ids.filter(is_kept), (starts + np.arange(2))[is_kept].astype(np.int32)


def make_texts(random, row_count):
    lengths = [0, 1, 2, 3, 7, 8, 10, 11, 12, 13, 16, 17, 40]
    words = ["".join(random.choices("aaaabx\0é中😀", k=random.choice(lengths))) for _ in range(200)]
    words += ["a" * index + "b" + "a" * (length - index) for length in range(26) for index in range(length)]
    rows = [" ".join(random.choices(words, k=random.choice([0, 1, 5, 60]))) for _ in range(row_count)]
    return pa.array(["before", *rows], pa.large_string())[1:]


def assert_equals_engine(cache, texts):
    (ids, offsets), (expected_ids, expected_offsets) = cache.encode(texts), encode_code_points(texts)
    assert ids.to_lists() == expected_ids.to_lists()
    assert offsets.tolist() == expected_offsets.tolist()


@pytest.mark.parametrize(
    ("min_lookup_words", "max_words", "max_bytes"), [(1000, 10_000, 1 << 20), (7, 20, 1 << 20), (5, 1000, 100)]
)
def test_results_equal_engine_when_cache_overflows(monkeypatch, min_lookup_words, max_words, max_bytes):
    monkeypatch.setattr(word_cache, "_MIN_LOOKUP_WORDS", min_lookup_words)
    monkeypatch.setattr(word_cache, "_MAX_TEXT_BYTES", max_bytes)
    monkeypatch.setattr(word_table, "MAX_WORDS", max_words)
    random, cache = Random(0), WordCache(encode_code_points, BEFORE_SPACES, np.uint32)
    for row_count in [0, 1, 1, 2, 5, 20] + [200] * (min_lookup_words > 100):
        assert_equals_engine(cache, make_texts(random, row_count))
        assert all(len(store.table.text) == max_bytes for store in cache._idle_stores)


def test_each_word_is_encoded_once():
    encoded_words = []

    def encode_and_record(texts):
        encoded_words.extend(texts.to_pylist())
        return encode_code_points(texts)

    cache, long_word = WordCache(encode_and_record, BEFORE_SPACES, np.uint32), " " + "long" * 9
    cache.encode(pa.array([f"a b b{long_word}", "a"], pa.large_string()))
    cache.encode(pa.array([f"c{long_word} b"], pa.large_string()))
    assert encoded_words == ["a", " b", long_word, "c"]


def test_long_words_with_equal_hashes_stay_distinct():
    """A word of 16 bytes is hashed as `state ^ (state >> 29) + first half`, with a state from its second half."""

    def make_word(second_half):
        state = second_half * int(word_table._MULTIPLIER) % 2**64
        return ((state - (state >> 29)) % 2**64).to_bytes(8, "little") + second_half.to_bytes(8, "little")

    text = np.frombuffer(make_word(1) + make_word(2) + make_word(1), np.uint8)
    table = word_table.WordTable(100)
    indices, _ = table.add_words(text, np.arange(0, 49, 16, dtype=np.int32))
    assert indices.tolist() == [0, 1, 0]
    assert not table._slots[::2].any()


def test_failed_call_leaves_no_word_without_ids():
    def encode_or_fail(texts):
        if " fail" in texts.to_pylist():
            raise KeyboardInterrupt
        return encode_code_points(texts)

    cache = WordCache(encode_or_fail, BEFORE_SPACES, np.uint32)
    assert_equals_engine(cache, pa.array(["a"], pa.large_string()))
    with pytest.raises(KeyboardInterrupt):
        cache.encode(pa.array(["a b fail"], pa.large_string()))
    assert_equals_engine(cache, pa.array(["a b"], pa.large_string()))


def test_concurrent_calls():
    cache = WordCache(encode_code_points, BEFORE_SPACES, np.uint32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_equals_engine(cache, make_texts(Random(seed), 50)), range(16)))
