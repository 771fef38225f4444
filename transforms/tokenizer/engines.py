"""The engines that encode text as token ids. None adds special tokens, pads or truncates.

With `parse_special`, a special token in a text gets its own id. Otherwise it is encoded as ordinary text.
"""

import importlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from ...dataset.ragged import Array, Ragged, join_bytes
from ..columns import concatenate_ragged, slice_by_size
from . import compatibility, vocabulary

_MAX_BYTES_PER_CALL = 1 << 18
"""Bounds an engine's memory, which is several hundred bytes per token in tokenizers 0.23."""
_SEPARATOR = "\x1e\x1f"


class ReferenceEngine:
    """Wraps tokenizers 0.23, the library that transformers uses. It is immutable after construction."""

    def __init__(self, backend: str, *, parse_special: bool) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # The runner gives each core a worker.
        import tokenizers

        components = orjson.loads(backend)
        components = components if parse_special else vocabulary.hide_special_tokens(components)
        if (model := components["model"])["type"] != "Unigram":
            self.backend = tokenizers.Tokenizer.from_str(_to_json(components))
        else:  # The JSON parser rounds the scores: see `vocabulary.scale_scores`.
            empty_model = model | {"vocab": [["", 0]], "unk_id": 0}
            without_model: dict[str, Any] = components | {"model": empty_model, "added_tokens": []}
            self.backend = tokenizers.Tokenizer.from_str(_to_json(without_model))
            vocab = [tuple(entry) for entry in model["vocab"]]
            self.backend.model = tokenizers.models.Unigram(vocab, model["unk_id"], model["byte_fallback"])
            options = ({key: token[key] for key in token.keys() - {"id"}} for token in components["added_tokens"])
            self.backend.add_tokens([tokenizers.AddedToken(**token) for token in options])
        self.backend.encode_special_tokens = not parse_special

    def encode(self, texts: pa.Array, dtype: DTypeLike) -> Ragged:
        encode = self.backend.encode_batch_fast
        results = [
            Ragged.from_lists([encoding.ids for encoding in encode(batch.to_pylist(), add_special_tokens=False)], dtype)
            for batch in _iter_batches(texts)
        ]
        return concatenate_ragged(results)

    def encode_with_offsets(self, texts: pa.Array, dtype: DTypeLike) -> tuple[Ragged, Array]:
        """Return the ids of `texts`, and each token's start and end character offset, with shape (tokens, 2)."""
        ids, offsets = [], [np.zeros(0, np.int32)]
        for batch in _iter_batches(texts):
            encodings = self.backend.encode_batch(batch.to_pylist(), add_special_tokens=False)
            ids.append(Ragged.from_lists([encoding.ids for encoding in encodings], dtype))
            pairs = itertools.chain.from_iterable(encoding.offsets for encoding in encodings)
            offsets.append(np.fromiter(itertools.chain.from_iterable(pairs), np.int32))
        return concatenate_ragged(ids), np.concatenate(offsets).reshape(-1, 2)


class PlaceholderEngine(ReferenceEngine):
    """Encodes `format_placeholder(token_id)` as that special token, and a special token's own string as text."""

    def __init__(self, backend: str) -> None:
        from tokenizers import AddedToken

        super().__init__(backend, parse_special=False)
        special_tokens = [token for token in orjson.loads(backend)["added_tokens"] if token["special"]]
        self.backend.add_tokens(
            [
                AddedToken(
                    format_placeholder(token["id"]), lstrip=token["lstrip"], rstrip=token["rstrip"], normalized=False
                )
                for token in special_tokens
            ]
        )
        self._original_ids = np.arange(max(self.backend.get_vocab().values()) + 1)
        for token in special_tokens:
            self._original_ids[self.backend.token_to_id(format_placeholder(token["id"]))] = token["id"]

    def encode_with_offsets(self, texts: pa.Array, dtype: DTypeLike) -> tuple[Ragged, Array]:
        ids, offsets = super().encode_with_offsets(texts, np.uint32)
        return Ragged(self._original_ids[ids.values].astype(dtype), ids.offsets), offsets


class FastEngine:
    """Wraps tokenizers 1.0, for the texts on which it gives the same ids as `ReferenceEngine`.

    A call costs as much as encoding a short sentence, so texts are joined by the added token `_SEPARATOR`. A tokenizer
    splits at added tokens first, so joining does not change any text's ids.
    """

    def __init__(self, library: Any, components: dict[str, Any], *, parse_special: bool) -> None:
        library.set_max_threads(1)
        self._parse_special = parse_special
        tokenizer = library.Tokenizer.from_str(_to_json(components))
        tokenizer.add_tokens([library.AddedToken(_SEPARATOR, normalized=False)])
        self._compiled = tokenizer.compile()
        self._separator_id = self._compiled.token_to_id(_SEPARATOR)
        vocab = components["model"]["vocab"]
        used_ids = [
            *(vocab.values() if isinstance(vocab, dict) else []),
            *(token["id"] for token in components["added_tokens"]),
        ]
        # In a vocabulary with gaps, the separator's id may already be in use.
        self._can_join_texts = (
            not compatibility.prepends_to_first_word_only(components) and self._separator_id not in used_ids
        )
        self._is_unicode_independent = not compatibility.depends_on_unicode_version(components)

    @classmethod
    def create_if_supported(cls, components: dict[str, Any], *, parse_special: bool) -> "FastEngine | None":
        """Return an engine, or None if tokenizers 1.0 is absent or incompatible. It may modify `components`."""
        library = load_fast_library()
        if library is None or not compatibility.is_fast_engine_compatible(components):
            return None
        if any(_SEPARATOR[0] in token["content"] for token in components["added_tokens"]):
            return None
        components = components if parse_special else vocabulary.hide_special_tokens(components)
        if components["model"]["type"] == "Unigram" and not vocabulary.scale_scores(components["model"]):
            return None
        pre_tokenizer = components["pre_tokenizer"] or {}
        matchable_tokens = vocabulary.list_matchable_tokens(components, parse_special=parse_special)
        if pre_tokenizer.get("prepend_scheme") == "first" and not matchable_tokens:
            pre_tokenizer["prepend_scheme"] = "always"  # Only `_SEPARATOR` divides the text, so texts can be joined.
        try:
            return cls(library, components, parse_special=parse_special)
        except Exception:  # The library raises a bare Exception for an unsupported tokenizer.
            return None

    def find_unsupported_texts(self, texts: pa.Array) -> Array:
        """Return a mask of the `texts` that require `ReferenceEngine`."""
        data = Ragged.from_binary(texts)
        is_unsupported = data.any_per_row(data.values == ord(_SEPARATOR[0]))
        if not self._is_unicode_independent:
            non_ascii_rows = np.flatnonzero(~pc.string_is_ascii(texts).to_numpy(zero_copy_only=False))
            matches = pc.match_substring_regex(texts.take(non_ascii_rows), compatibility.CHANGED_CHARACTER_PATTERN)
            is_unsupported[non_ascii_rows] |= matches.to_numpy(zero_copy_only=False)
        return is_unsupported

    def encode(self, texts: pa.Array, dtype: DTypeLike) -> Ragged:
        def encode_text(text: str) -> Array:
            encoding = self._compiled.encode(
                text, add_special_tokens=False, encode_special_tokens=not self._parse_special
            )
            return np.from_dlpack(encoding.ids_dlpack) if text else np.zeros(0, np.int64)

        if not len(texts):
            return Ragged.from_lists([], dtype)
        if not self._can_join_texts:
            rows = [encode_text(text).astype(dtype) for text in texts.to_pylist()]
            return Ragged.from_lengths(np.concatenate(rows), np.array([*map(len, rows)]))
        joined = Ragged.from_binary(join_bytes([texts.view(pa.large_binary()), _SEPARATOR.encode()]))
        values, separator_indices, token_count = [], [], 0
        for batch_slice in _compute_batch_slices(joined):
            ids = encode_text(
                str(joined.values[joined.offsets[batch_slice.start] : joined.offsets[batch_slice.stop]].data, "utf-8")
            )
            values.append(ids.astype(dtype))
            separator_indices.append(token_count + np.flatnonzero(ids == self._separator_id))
            token_count += len(ids)
        return _split_at_separators(np.concatenate(values), np.concatenate(separator_indices))


def format_placeholder(token_id: int) -> str:
    """Return `token_id` between two noncharacters, which Unicode reserves for internal use."""
    return f"\ufdd1{token_id}\ufdd2"


def load_fast_library() -> Any:
    """Import the copy of tokenizers 1.0 that setup.py vendors, or return None if it is absent."""
    try:
        return importlib.import_module(f"{__package__}._engine.tokenizers")
    except ImportError:
        return None


def _split_at_separators(ids: Array, separators: Array) -> Ragged:
    """Split `ids` at the indices `separators`: [7, 8, S, S, 9, S] and [2, 3, 5] give [[7, 8], [], [9]]."""
    texts_and_separators = Ragged(ids, np.append(0, separators[:, None] + np.arange(2)))
    return texts_and_separators.take(np.arange(0, len(texts_and_separators), 2))


def _iter_batches(texts: pa.Array) -> Iterator[pa.Array]:
    return (texts[batch_slice] for batch_slice in _compute_batch_slices(Ragged.from_binary(texts)) or [slice(0)])


def _compute_batch_slices(texts: Ragged) -> list[slice]:
    return list(slice_by_size(texts.lengths + 16, _MAX_BYTES_PER_CALL))


def _to_json(components: dict[str, Any]) -> str:
    return orjson.dumps(components).decode()
