"""Encodes rendered conversations as ids and loss masks. A special token inside a message is encoded as text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....dataset.ragged import Array, Ragged, compute_local_indices, compute_offsets
from ...columns import concatenate_ragged
from ...tokenizer.engines import format_placeholder
from ...tokenizer.tokenizer import Tokenizer
from .anchors import compare_rows, compute_anchored_masks
from .layout import Layout
from .messages import INLINE_REASONING, Conversation, Message

# Unicode reserves the noncharacters for internal use. The other two delimit a special token's placeholder.
_ESCAPE, _PLACEHOLDER_START, _PLACEHOLDER_END = "\ufdd0", "\ufdd1", "\ufdd2"
_ESCAPE_IN_ASCII = r"\ufdd0"


class RenderedConversation(NamedTuple):
    text: str
    parts: Sequence[str]
    """The contents that fill `layout`, or without one the segments of `text`."""
    layout: Layout | None = None
    has_escapes: bool = False
    """Whether a message contains a special token, which `SpecialTokenEscaper` has escaped."""

    def split_text(self) -> Sequence[str]:
        """Return `text` in consecutive segments. Those at odd indices have loss."""
        return self.parts if self.layout is None else self.layout.format_segments(self.parts)


class SpecialTokenEscaper:
    """Distinguishes special tokens in messages from the template's, by inserting a noncharacter into them."""

    def __init__(self, special_tokens: Iterable[str], *, is_enabled: bool) -> None:
        longest_first = sorted(special_tokens, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or r"[^\s\S]")
        self._first_characters = {token[:1] for token in longest_first}
        self._is_enabled = is_enabled

    def requires_escaping(self, text: str) -> bool:
        """Return whether `text` holds a special token or a reserved noncharacter."""
        for character in self._first_characters:  # `in` uses memchr, which is much faster than the regex.
            if character in text:
                return _contains_noncharacter(text) or self.pattern.search(text) is not None
        return _contains_noncharacter(text)

    def escape_conversation(self, conversation: Conversation) -> Conversation:
        """Return `conversation` with its special tokens escaped. Raises ValueError for a reserved noncharacter."""
        return conversation._replace(
            messages=[*map(self._escape_message, conversation.messages)], tools=self._escape_value(conversation.tools)
        )

    def restore_escapes(self, segments: list[str], conversation: Conversation) -> list[str]:
        """Undo the ASCII escaping that a template's JSON or repr output applied to the noncharacter in `segments`."""
        if not any(_ESCAPE_IN_ASCII in segment for segment in segments):
            return segments
        if _ESCAPE_IN_ASCII in repr(conversation):
            raise ValueError(f"it holds both a special token and the text {_ESCAPE_IN_ASCII}. Remove one of them.")
        return [segment.replace(_ESCAPE_IN_ASCII, _ESCAPE) for segment in segments]

    def _escape_message(self, message: Message) -> Message:
        """Escape `message`, except for the tags of inline reasoning, which the model must generate as tokens."""
        escaped: Message = self._escape_value(message)
        if message["role"] == "assistant" and (match := INLINE_REASONING.match(message.get("content", ""))):
            answer = message["content"][match.end() :]
            escaped["content"] = match[1] + self._escape_value(match[2]) + match[3] + self._escape_value(answer)
        return escaped

    def _escape_value(self, value: Any) -> Any:
        if isinstance(value, str):
            if _contains_noncharacter(value):
                raise ValueError("it holds one of the noncharacters U+FDD0 to U+FDD2. Remove it.")
            return self.pattern.sub(_escape_token, value) if self._is_enabled else value
        if isinstance(value, dict):
            return {self._escape_value(key): self._escape_value(item) for key, item in value.items()}
        return [self._escape_value(item) for item in value] if isinstance(value, list) else value


def encode_conversations(
    conversations: list[RenderedConversation], texts: pa.Array, tokenizer: Tokenizer, token_pattern: re.Pattern[str]
) -> tuple[Ragged, Ragged]:
    """Return the ids and loss masks of `conversations`. `texts` holds their texts, in Arrow.

    Each row's mask comes from the cheapest method that is exact for it: anchors, separately encoded segments, or
    offsets. `token_pattern` matches the special tokens.
    """
    ids = tokenizer.encode(texts, parse_special=True)
    layouts = [conversation.layout for conversation in conversations]
    masks, is_valid = compute_anchored_masks(ids, layouts, tokenizer, token_pattern)
    if not len(rows := np.flatnonzero(~is_valid)):
        return ids, masks
    pending, pending_ids = [conversations[row] for row in rows], ids.take(rows)
    segment_masks, is_valid = _compute_segment_masks(pending_ids, pending, tokenizer)
    if tokenizer.spec.split_special_tokens:  # A normalizer can turn other text into a special token.
        literal_counts = pc.count_substring_regex(texts.take(rows), token_pattern.pattern).to_numpy()
        is_valid &= pending_ids.filter(tokenizer.is_special_token.take(pending_ids.values)).lengths <= literal_counts
    masks = _replace_rows(masks, rows, segment_masks)
    if not len(rows := rows[~is_valid]):
        return ids, masks
    offset_ids, offset_masks = _encode_with_offsets([conversations[row] for row in rows], tokenizer, token_pattern)
    return _replace_rows(ids, rows, offset_ids), _replace_rows(masks, rows, offset_masks)


def _compute_segment_masks(
    ids: Ragged, conversations: list[RenderedConversation], tokenizer: Tokenizer
) -> tuple[Ragged, Array]:
    """Return masks from the token counts of separately encoded segments, and whether those give each row of `ids`."""
    rows = [conversation.split_text() for conversation in conversations]
    segment_counts = np.array([*map(len, rows)], np.int64)
    segments = pa.array([segment for row in rows for segment in row], pa.large_string())
    segment_ids = tokenizer.encode(segments, parse_special=True)
    joined_ids = Ragged(segment_ids.values, segment_ids.offsets[compute_offsets(segment_counts)])
    segment_has_loss = (compute_local_indices(segment_counts) % 2).astype(np.uint8)
    has_escapes = np.array([conversation.has_escapes for conversation in conversations], bool)
    masks = Ragged(np.repeat(segment_has_loss, segment_ids.lengths), joined_ids.offsets)
    return masks, compare_rows(joined_ids, ids) & ~has_escapes


def _replace_rows(original: Ragged, rows: Array, replacements: Ragged) -> Ragged:
    """Return `original` with `replacements` at the ascending indices `rows`."""
    if len(rows) == len(original):
        return replacements
    source_rows = np.arange(len(original))
    source_rows[rows] = len(original) + np.arange(len(rows))
    return concatenate_ragged([original, replacements]).take(source_rows)


def _encode_with_offsets(
    conversations: list[RenderedConversation], tokenizer: Tokenizer, token_pattern: re.Pattern[str]
) -> tuple[Ragged, Ragged]:
    """Return ids and masks. A token has loss if its first or last character is in a segment with loss."""

    def replace_with_placeholder(token: re.Match[str]) -> str:
        is_escaped = token.string.startswith(_ESCAPE, token.end())  # A one-character token matches although escaped.
        return token[0] if is_escaped else format_placeholder(tokenizer.spec.special_tokens[token[0]])

    rows = [
        [
            token_pattern.sub(replace_with_placeholder, segment).replace(_ESCAPE, "")
            for segment in conversation.split_text()
        ]
        for conversation in conversations
    ]
    ids, offsets = tokenizer.encode_with_offsets(pa.array(["".join(row) for row in rows]), use_placeholders=True)
    # A special token's offsets may include the spaces after it, which can belong to the next segment.
    offsets[:, 1] = np.where(tokenizer.is_special_token[ids.values], 0, offsets[:, 1])
    masks = []
    for segments, row_offsets in zip(rows, np.split(offsets, ids.offsets[1:-1]), strict=True):
        segment_ends = np.cumsum([len(segment) for segment in segments])
        first_segments = np.searchsorted(segment_ends, row_offsets[:, 0], "right")
        last_segments = np.searchsorted(segment_ends, np.maximum(row_offsets[:, 1] - 1, row_offsets[:, 0]), "right")
        masks.append((first_segments | last_segments) & 1)
    return ids, Ragged(np.concatenate(masks).astype(np.uint8), ids.offsets)


def _escape_token(token: re.Match[str]) -> str:
    return _ESCAPE.join(token[0]) + _ESCAPE


def _contains_noncharacter(text: str) -> bool:
    return _ESCAPE in text or _PLACEHOLDER_START in text or _PLACEHOLDER_END in text
