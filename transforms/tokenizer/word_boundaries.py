"""Where a text can be cut into words, so that the words' ids, concatenated, are the ids of the text.

The answer is a table that is indexed by the classes of the characters before and after a cut. An ASCII character is its
own class. A cut between whitespace and a space also needs an ASCII letter after that space, which `split_words` checks.
A tokenizer gets a table only if each of its components is known to act on both sides independently.
"""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...dataset.ragged import Array
from .vocabulary import list_matchable_tokens

type Component = dict[str, Any]

# The classes of non-ASCII characters. A normalizer can delete a mark, and can turn an unsafe character into a space.
_GRAPHIC, _HAN, _HAN_PUNCTUATION, _MARK, _UNSAFE = range(128, 133)
_SPACE, _LINE_BREAKS_AND_TAB = [*b" "], [*b"\n\r\t"]
_LETTERS, _DIGITS = [*string.ascii_letters.encode(), _HAN], [*string.digits.encode()]
_ALPHANUMERIC = _LETTERS + _DIGITS
_PUNCTUATION = [*string.punctuation.replace("'", "").encode(), _HAN_PUNCTUATION]  # An apostrophe can join "it's".
_VISIBLE = [*range(33, 127), _GRAPHIC, _HAN, _HAN_PUNCTUATION]
_WHITESPACE = bytes([*range(9, 14), *_SPACE, _UNSAFE])
_NON_WHITESPACE = bytes([*range(9), *range(14, 32), *range(33, _UNSAFE + 1)])
_ANY = [*range(_UNSAFE + 1)]
_WORD_MARKER = "▁"
_SPACE_TO_MARKER = {"type": "Replace", "pattern": {"String": " "}, "content": _WORD_MARKER}

_WORD_LEVEL_BPE_OPTIONS = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
_MAPPING_NORMALIZERS = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase"}
_DELETING_NORMALIZERS = {"BertNormalizer", "Precompiled", "StripAccents"}
_CONTRACTIONS = re.compile(r"^('[a-z]+\|)+|^\(\?i:('[a-z]+\|?)+\)\||(?<=\][+*])\(\?i:('[a-z]+\|?)+\)\?")
_LETTER_PREFIX, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2_PATTERN = r" ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_KNOWN_PATTERNS = {
    "|".join(alternatives)
    for alternatives in itertools.product(
        [
            r" ?\p{L}+",
            _LETTER_PREFIX + r"\p{L}+",
            _LETTER_PREFIX + r"[\p{L}\p{M}]+",
            f"{_LETTER_PREFIX}{_UPPER}*{_LOWER}+|{_LETTER_PREFIX}{_UPPER}+{_LOWER}*",
        ],
        [r" ?\p{N}+", r"\p{N}", r"\p{N}{1,3}"],
        [rf" ?[^\s\p{{L}}{marks}\p{{N}}]+{end}" for marks in ("", r"\p{M}") for end in ("", r"[\r\n]*", r"[\r\n/]*")],
        [r"\s+(?!\S)|\s+", r"\s*[\r\n]+|\s+(?!\S)|\s+"],
    )
}
"""The split patterns of GPT-2, GPT-4, GPT-4o, Llama 3, Qwen and Mistral, without their `_CONTRACTIONS`."""


def compute_boundary_table(backend: Component, *, parse_special: bool) -> Array | None:
    """Return whether `backend` allows a cut between each pair of classes, or None if it allows none."""
    normalizers = list(_flatten(backend["normalizer"]))
    pre_tokenizers = list(_flatten(backend["pre_tokenizer"]))
    added_tokens = list_matchable_tokens(backend, parse_special=parse_special)
    if not all(map(_is_local_normalizer, normalizers)) or any(token["single_word"] for token in added_tokens):
        return None
    table = np.zeros((256, 256), bool, order="F")  # `split_words` needs this order, or else copies it.
    for before, after in _list_allowed_pairs(normalizers, pre_tokenizers):
        table[np.ix_(before, after)] = True
    if not table.any() and _can_cut_unsplit_text(normalizers, pre_tokenizers, backend["model"]):
        table[np.ix_(_list_word_ends(normalizers), _SPACE)] = True
        is_normalized = any(normalizer["type"] != "Replace" for normalizer in normalizers)
        for character in _find_characters_merged_with_marker(backend["model"]["vocab"]):
            table[_ANY if is_normalized or character is None else _get_class(character), :] = False
    pairs = (_list_pairs_in_token(token, has_normalizer=bool(normalizers)) for token in added_tokens)
    for before_classes, after_classes in set(itertools.chain.from_iterable(pairs)):
        table[np.ix_([*before_classes], [*after_classes])] = False
    return table if table.any() else None


def has_local_offsets(backend: Component) -> bool:
    """Return whether a word's token offsets are the same at the start of a text as within it."""
    return not any(
        processor.get("trim_offsets") and processor.get("add_prefix_space")
        for processor in _flatten(backend["post_processor"])
    )


def remove_prefix_normalizer(backend: Component, *, parse_special: bool) -> Component | None:
    """Return `backend` without a normalizer that would prefix every word, if a space before each text replaces it."""
    prefix = {"type": "Prepend", "prepend": _WORD_MARKER}
    if list(_flatten(backend["normalizer"])) != [prefix, _SPACE_TO_MARKER]:
        return None
    if list_matchable_tokens(backend, parse_special=parse_special):  # The text after each one is prefixed too.
        return None
    return backend | {"normalizer": _SPACE_TO_MARKER}


@functools.cache
def compute_character_classes() -> Array:
    """Return the class of each code point below U+10000, and then the class of all others."""
    classes = np.full((1 << 16) + 1, _UNSAFE, np.uint8)
    for code in itertools.chain(range(0x4E00), range(0x9FA6, 0xAC00), range(0xD7A4, 0xD800), range(0xF900, 0xFFFD)):
        classes[code] = _get_class(chr(code))
    classes[0x4E00:0x9FA6], classes[0xAC00:0xD7A4] = _HAN, _GRAPHIC
    return classes


def _get_class(character: str) -> int:
    if character.isascii():
        return ord(character)
    if "\u4e00" <= character <= "\u9fa5":
        return _HAN
    if character in "，。、；：！？":
        return _HAN_PUNCTUATION
    category = unicodedata.category(character)[0]
    # U+0D4E forms a grapheme with the next character, even with a space.
    is_special_case = character in f"{_WORD_MARKER}\u0d4e" or character >= "\ufffd"
    if category in "CZ" or is_special_case or not unicodedata.is_normalized("NFKC", character):
        return _UNSAFE
    return _MARK if category == "M" else _GRAPHIC


def _flatten(component: Component | None) -> Iterator[Component]:
    if component and component["type"] == "Sequence":
        for child in component.get("normalizers") or component.get("pretokenizers") or component.get("processors", []):
            yield from _flatten(child)
    elif component:
        yield component


def _is_local_normalizer(normalizer: Component) -> bool:
    """Return whether `normalizer` acts alike on a whole text and on its parts before and from a space."""
    if normalizer["type"] == "Replace":
        return normalizer["pattern"] in ({"String": " "}, {"Regex": " {2,}"}) and normalizer["content"] in (" ", "▁")
    if normalizer["type"] == "Strip":
        return not normalizer["strip_left"]
    return normalizer["type"] in _MAPPING_NORMALIZERS | _DELETING_NORMALIZERS


def _list_word_ends(normalizers: list[Component]) -> list[int]:
    """Return the classes that `normalizers` neither delete nor turn into whitespace."""
    if all(normalizer["type"] not in _DELETING_NORMALIZERS for normalizer in normalizers):
        return [*_VISIBLE, _MARK]
    return [character_class for character_class in _VISIBLE if character_class != _HAN]  # BERT adds spaces to Han.


def _list_allowed_pairs(
    normalizers: list[Component], pre_tokenizers: list[Component]
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the classes between which the first of `pre_tokenizers` always splits. The others see only its results."""
    first, *others = [*itertools.dropwhile(lambda component: component["type"] == "Digits", pre_tokenizers)] or [{}]
    kind, normalizer_types = first.get("type"), {normalizer["type"] for normalizer in normalizers}
    if any(component.get("prepend_scheme") == "first" for component in others):
        return
    if kind == "Metaspace" and first["split"] and first["replacement"] == _WORD_MARKER:
        yield _list_word_ends(normalizers), _SPACE
    elif normalizer_types & {"Replace", "Strip"}:
        return
    elif kind in ("BertPreTokenizer", "Whitespace", "WhitespaceSplit"):
        yield [*_VISIBLE, _MARK], _SPACE + _LINE_BREAKS_AND_TAB
        yield _SPACE + _LINE_BREAKS_AND_TAB, _SPACE
        if kind == "BertPreTokenizer" and normalizer_types <= {"BertNormalizer"}:
            yield _ALPHANUMERIC, _PUNCTUATION
            yield _PUNCTUATION, _ALPHANUMERIC
            if any(normalizer["handle_chinese_chars"] for normalizer in normalizers):
                yield _ANY, [_HAN]
    elif normalizer_types <= _MAPPING_NORMALIZERS and (pattern := _get_known_pattern(first)):
        yield _list_word_ends(normalizers) + _SPACE + _LINE_BREAKS_AND_TAB, _SPACE
        if first.get("add_prefix_space"):
            return
        yield _ALPHANUMERIC, _PUNCTUATION + _LINE_BREAKS_AND_TAB
        yield from [(_LETTERS + _PUNCTUATION, _DIGITS), (_DIGITS, _LETTERS)]
        if pattern == _GPT2_PATTERN:  # The later patterns join punctuation to the letters or line breaks after it.
            yield _PUNCTUATION, _LETTERS + _LINE_BREAKS_AND_TAB
        elif r"\s*[\r\n]+" in pattern:
            yield [*b"\n"], _LETTERS


def _get_known_pattern(pre_tokenizer: Component) -> str | None:
    if pre_tokenizer.get("type") == "ByteLevel":
        return _GPT2_PATTERN if pre_tokenizer["use_regex"] else None
    if pre_tokenizer.get("type") != "Split" or pre_tokenizer["behavior"] != "Isolated":
        return None
    pattern = _CONTRACTIONS.sub("", pre_tokenizer["pattern"].get("Regex", ""))
    return pattern if pattern in _KNOWN_PATTERNS else None


def _can_cut_unsplit_text(normalizers: list[Component], pre_tokenizers: list[Component], model: Component) -> bool:
    """Return whether this is a BPE in the style of SentencePiece, which merges within the whole text."""
    match pre_tokenizers:
        case [{"type": "Metaspace", "replacement": "▁"}]:
            pass
        case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}]:  # No space is left to split at.
            if normalizers[-1:] != [_SPACE_TO_MARKER]:
                return False
        case _:
            return False
    if model["type"] != "BPE" or any(model[key] for key in _WORD_LEVEL_BPE_OPTIONS):
        return False
    vocabulary = model["vocab"]
    has_all_bytes = model["byte_fallback"] and all(
        f"<0x{byte:02X}>" in vocabulary or (byte < 128 and chr(byte) in vocabulary) for byte in range(256)
    )
    # Without a token for every character, BPE skips some, and merges their neighbors.
    return _WORD_MARKER in vocabulary and (has_all_bytes or model["unk_token"] in vocabulary)


def _find_characters_merged_with_marker(vocabulary: Iterable[str]) -> set[str | None]:
    """Return the characters that precede a word marker within a token. None stands for a byte or an unknown token."""
    return {
        None if re.search("<(0x..|unk)>", token) else character
        for token in vocabulary
        if _WORD_MARKER in token[1:]
        for character in re.findall(f"([^{_WORD_MARKER}]){_WORD_MARKER}", token)
    }


def _list_pairs_in_token(token: Component, *, has_normalizer: bool) -> Iterator[tuple[bytes, bytes]]:
    """Yield the classes of the adjacent characters in any text that the added `token` matches."""
    is_normalized = has_normalizer and token["normalized"]

    def list_classes(character: str) -> bytes:
        if not is_normalized:
            return bytes([_get_class(character)])
        return _WHITESPACE if character.isspace() or character == _WORD_MARKER else _NON_WHITESPACE

    classes = [*map(list_classes, token["content"])]
    yield from itertools.pairwise([_WHITESPACE] * token["lstrip"] + classes + [_WHITESPACE] * token["rstrip"])
    if is_normalized or token["lstrip"] or token["rstrip"] or token["content"][:1].isalpha():
        yield _WHITESPACE, b" "  # The token consumes such spaces, or separates the last one from its letter.
