"""Decodes token ids to text with a version's `tokenizer.json`.

Loading the full tokenizer would take longer than the rest of the report, and decoding needs only its vocabulary and its
decoder.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import orjson

from .. import storage
from ..ragged import Array

_MAX_IDS_PER_TOKEN = 12
_MERGES = re.compile(rb'"merges":\s*\[')


class Token(NamedTuple):
    space: str
    """The leading space, or "" if there is none."""
    text: str
    ids: list[int]
    """More than one id if the bytes of a character are split across tokens."""
    kind: Literal["text", "special", "unknown"]


class Vocabulary:
    def __init__(self, tokenizer_json: bytes) -> None:
        import tokenizers

        components = _parse_without_merges(tokenizer_json)
        model, added_tokens = components["model"], components["added_tokens"]
        if isinstance(vocab := model["vocab"], dict):
            self._pieces: dict[int, str] = {token_id: piece for piece, token_id in vocab.items()}
        else:
            self._pieces = {token_id: piece for token_id, (piece, _) in enumerate(vocab)}
        self._pieces |= {token["id"]: token["content"] for token in added_tokens}
        self._unknown_piece = model.get("unk_token") or self._pieces.get(model.get("unk_id", -1))
        self._special_ids = {
            token["id"] for token in added_tokens if token["special"] and token["content"] != self._unknown_piece
        }
        decoder_only_config = {
            "model": {"type": "WordLevel", "vocab": {}, "unk_token": ""},
            "decoder": components["decoder"],
        }
        self._decoder = tokenizers.Tokenizer.from_str(json.dumps(decoder_only_config)).decoder

    @classmethod
    def read(cls, directory: str) -> Self:
        """Read the vocabulary from `tokenizer/tokenizer.json` in `directory`."""
        return cls(storage.read(f"{directory}/tokenizer/tokenizer.json"))

    def get_piece(self, token_id: int) -> str:
        """Return the vocabulary entry of `token_id`, such as `##ing`."""
        return self._pieces.get(token_id, f"<id {token_id}>")

    def find_special_tokens(self, ids: Array) -> Array:
        """Return a mask of the special tokens in `ids`. The unknown token is excluded, because it represents text."""
        return np.isin(ids, list(self._special_ids))

    def decode_tokens(self, ids: list[int], previous_ids: list[int]) -> Iterator[Token]:
        """Yield the tokens of `ids`, which follow `previous_ids`. Each is decoded in the context of its predecessor."""
        start = 0
        while start < len(ids):
            group = [ids[start]]
            for token_id in ids[start + 1 : start + _MAX_IDS_PER_TOKEN]:
                if token_id in self._special_ids or not self._decode(group).endswith("\ufffd"):
                    break
                group.append(token_id)
            context, text = self._decode(previous_ids), self._decode(previous_ids + group)
            text = text[len(context) :] if text.startswith(context) else self._decode(group)
            is_unknown, is_special = self.get_piece(group[0]) == self._unknown_piece, group[0] in self._special_ids
            space = " " * (text.startswith(" ") and not text.isspace())
            yield Token(
                space, text[len(space) :], group, "unknown" if is_unknown else "special" if is_special else "text"
            )
            previous_ids, start = group, start + len(group)

    def _decode(self, ids: list[int]) -> str:
        pieces = [self.get_piece(token_id) for token_id in ids]
        return self._decoder.decode(pieces) if self._decoder and ids else " ".join(pieces)


def _parse_without_merges(tokenizer_json: bytes) -> Any:
    """Parse `tokenizer_json`, skipping the BPE merges if they come last. They are most of the file."""
    if merges := _MERGES.search(tokenizer_json):
        with suppress(ValueError):
            components = orjson.loads(tokenizer_json[: merges.end()] + b"]}}")
            if {"added_tokens", "decoder"} <= components.keys() and "vocab" in components["model"]:
                return components
    return orjson.loads(tokenizer_json)
