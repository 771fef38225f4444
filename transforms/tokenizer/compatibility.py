"""The conditions under which tokenizers 1.0 gives the same ids as 0.23, which transformers uses."""

import re
from collections.abc import Iterator
from typing import Any

_COMPATIBLE_TYPES = {
    *("BPE", "WordPiece", "WordLevel", "Unigram"),
    *("Sequence", "Precompiled", "Prepend", "Replace", "Strip", "StripAccents"),
    *("ByteLevel", "Metaspace", "Split", "Whitespace", "WhitespaceSplit"),
}
_UNICODE_DEPENDENT_TYPES = {"BertNormalizer", "BertPreTokenizer", "Digits", "Lowercase", "Punctuation"} | {
    *("NFC", "NFD", "NFKC", "NFKD")
}

# The engines have the tables of different Unicode versions. These characters were added or changed in between.
_CHANGED_CODE_POINTS = """
    61D 7FD 897-89F 8CA-8D3 9FD-9FE A76 C3C C77 C84 D3B-D3C EBA 166D 1715 1ABF-1AEB 1B4E-1B4F 1B7D-1B7F 1DF6-1DFA
    2E43-2E5D 32FF A7CB-A7F4 A82C AB69-AB6D 105C0-1CFFF 1DF00-1EFFF 1F16C 1FBF0-1FBF9
"""
CHANGED_CHARACTER_PATTERN = "[{}]".format(
    "".join("-".join(f"\\x{{{code}}}" for code in code_range.split("-")) for code_range in _CHANGED_CODE_POINTS.split())
)
"""An RE2 character class of `_CHANGED_CODE_POINTS`."""
_OUTSIDE_BYTE_ALPHABET = re.compile("[^!-~\xa1-\xac\xae-\u0143]")


def is_fast_engine_compatible(backend: dict[str, Any]) -> bool:
    """Return whether tokenizers 1.0 and 0.23 give the same ids for `backend`."""
    types, added_tokens = {component["type"] for component in _iter_components(backend)}, backend["added_tokens"]
    if "ByteLevel" in types and (backend["model"].get("byte_fallback") or _has_unmapped_tokens(backend)):
        return False  # They select different tokens for a byte.
    if prepends_to_first_word_only(backend) and backend["normalizer"]:
        return False  # If the normalizer deletes the first character, only 1.0 prepends.
    # Where two added tokens compete for the same characters, these options make the engines choose differently.
    if any(token["single_word"] for token in added_tokens):
        return False
    if any(token["rstrip"] for token in added_tokens) and any(token["content"][:1].isspace() for token in added_tokens):
        return False
    return types <= _COMPATIBLE_TYPES | _UNICODE_DEPENDENT_TYPES


def depends_on_unicode_version(backend: dict[str, Any]) -> bool:
    return any(component["type"] in _UNICODE_DEPENDENT_TYPES for component in _iter_components(backend))


def prepends_to_first_word_only(backend: dict[str, Any]) -> bool:
    """Return whether `backend` encodes a word differently at the start of a text and after an added token."""
    return any(component.get("prepend_scheme") == "first" for component in _iter_components(backend))


def _has_unmapped_tokens(backend: dict[str, Any]) -> bool:
    """Return whether a token of the byte-level vocabulary, other than an added one, has a character for no byte."""
    vocab = backend["model"]["vocab"]
    tokens = set(vocab if isinstance(vocab, dict) else (token for token, _ in vocab))
    tokens -= {token["content"] for token in backend["added_tokens"]}
    return _OUTSIDE_BYTE_ALPHABET.search("".join(tokens)) is not None


def _iter_components(backend: dict[str, Any]) -> Iterator[dict[str, Any]]:
    pending = [backend[key] for key in ("normalizer", "pre_tokenizer", "model") if backend[key]]
    while pending:
        yield (component := pending.pop())
        pending += component.get("normalizers", []) + component.get("pretokenizers", [])
