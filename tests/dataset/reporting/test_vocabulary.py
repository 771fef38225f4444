import functools
import json

import pytest
from support.builds import load_reference_tokenizer

from tokenbeam.dataset.reporting.vocabulary import Vocabulary

TEXT = 'The "merges": [ unbelievably naïve 東京 🦜 cat,\n\n  sat. \ufffd It\'s done'


@functools.cache
def load_vocabulary(name):
    return Vocabulary(load_reference_tokenizer(name).backend_tokenizer.to_str(pretty=True).encode())


def decode_ids(vocabulary, ids):
    return "".join(token.space + token.text for token in vocabulary.decode_tokens(ids, []))


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "openai-community/gpt2", "google-t5/t5-small"])
def test_joined_tokens_match_tokenizer_decode(name):
    ids = load_reference_tokenizer(name)(TEXT)["input_ids"]
    assert decode_ids(load_vocabulary(name), ids) == load_reference_tokenizer(name).backend_tokenizer.decode(
        ids, skip_special_tokens=False
    )
    assert [token_id for token in load_vocabulary(name).decode_tokens(ids, []) for token_id in token.ids] == ids


def test_ids_of_one_character_make_one_token():
    ids = load_reference_tokenizer("openai-community/gpt2")("🦜")["input_ids"]
    assert len(ids) > 1
    assert list(load_vocabulary("openai-community/gpt2").decode_tokens(ids, [])) == [("", "🦜", ids, "text")]


def test_special_token_text_is_not_marked_special():
    gpt2 = load_reference_tokenizer("openai-community/gpt2")
    tokens = list(
        load_vocabulary("openai-community/gpt2").decode_tokens([*gpt2("<|endoftext|>")["input_ids"], 50256], [])
    )
    assert [token.kind for token in tokens] == ["text"] * (len(tokens) - 1) + ["special"]


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_unknown_token_is_distinct_from_special_tokens(name):
    ids = [load_reference_tokenizer(name).unk_token_id, load_reference_tokenizer(name).pad_token_id]
    assert [token.kind for token in load_vocabulary(name).decode_tokens(ids, [])] == ["unknown", "special"]


def test_reordered_keys_missing_decoder_and_unknown_id_are_handled():
    model = {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1}}
    vocabulary = Vocabulary(json.dumps({"model": model, "added_tokens": [], "decoder": None}).encode())
    assert decode_ids(vocabulary, [0, 1, -7]) == "a b <id -7>"
