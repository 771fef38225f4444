"""Locating each text of a conversation in a template's output, by rendering the texts between sentinels."""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .messages import REASONING_KEYS, Message

type FieldKind = Literal["content", "reasoning", "function_name", "argument"]

# ASCII letters and digits pass unchanged through `tojson` and through Python's repr of a dict.
_SENTINEL = re.compile(r"0zq9(\d+)([se])9qz")
# Templates test and remove whitespace, tags and switches such as /no_think at the ends of a message's content, so the
# sentinels go inside them. The second pattern is the first one reversed.
_LEADING_MARKUP = re.compile(r"(?:\s+|<[^<>\s]{1,40}>|/\w+)*+")
_TRAILING_MARKUP = re.compile(r"(?:\s+|>[^<>\s]{1,40}<|\w+/)*+")
_END_OF_REASONING = "</think>"
_SYSTEM_SWITCHES = ("", "/think", "/no_think")
"""The system texts that a template may consume entirely."""


class TemplateMismatchError(ValueError):
    """A template cannot represent a conversation. The message is a predicate whose subject is the template."""


class Field(NamedTuple):
    """One text of a message."""

    message_index: int
    kind: FieldKind


class Region(NamedTuple):
    """The output from the first to the last of a message's consecutive fields."""

    message_index: int
    start: int
    end: int


class Trace(NamedTuple):
    text: str
    """The template's output, without the sentinels."""
    regions: list[Region]
    """In output order. A message has several if the template puts another message between its fields."""
    omitted_fields: list[Field]


def trace_messages(messages: list[Message], render: Callable[[list[Message]], str]) -> Trace:
    """Call `render` once on `messages` with sentinels, and return where their fields are in the output.

    Sentinels can change a template's control flow, so the caller compares the text with the unmodified rendering.
    """
    inserter = _SentinelInserter()
    output = render([inserter.mark_message(message, index) for index, message in enumerate(messages)])
    parts = _SENTINEL.split(output)  # Text, field index, edge, text, …
    text = "".join(parts[::3])
    regions: list[Region] = []
    rendered_indices: set[int] = set()
    position, start, open_index = 0, 0, None
    for preceding_text, digits, edge in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        position += len(preceding_text)
        field_index = int(digits)
        if field_index >= len(inserter.fields):
            raise TemplateMismatchError("writes text that cannot be attributed to a message.")
        field = inserter.fields[field_index]
        if edge == "s" and open_index is None:
            start, open_index = position, field_index
            continue
        if edge == "s" or open_index != field_index:
            raise TemplateMismatchError(f"omits part of the text of message {field.message_index + 1}.")
        open_index = None
        if field.kind == "function_name" and field_index in rendered_indices:
            continue  # Some templates repeat the name in the header of the tool result.
        rendered_indices.add(field_index)
        suffix = inserter.suffixes[field_index]
        end = position + len(suffix) if text.startswith(suffix, position) else position
        if regions and regions[-1].message_index == field.message_index:
            start = regions.pop().start
        regions.append(Region(field.message_index, start, end))
    omitted_fields = [field for index, field in enumerate(inserter.fields) if index not in rendered_indices]
    return Trace(text, regions, omitted_fields)


class _SentinelInserter:
    """Copies messages with sentinels around each field. A sentinel holds an index into `fields` and `suffixes`."""

    def __init__(self) -> None:
        self.fields: list[Field] = []
        self.suffixes: list[str] = []
        """The markup that follows each field's end sentinel."""

    def mark_message(self, message: Message, index: int) -> Message:
        marked = dict(message)
        role, content = message["role"], message.get("content", "")
        reasoning = ""
        if role == "assistant":
            self._mark_reasoning(marked, index)
            reasoning, separator, content = content.rpartition(_END_OF_REASONING)
            reasoning += separator
            if reasoning.replace("<think>", "").replace(_END_OF_REASONING, "").strip():
                reasoning = self._mark_text(reasoning, Field(index, "reasoning"), skip_markup=True)
        if "tool_calls" in message:
            marked["tool_calls"] = [self._mark_tool_call(call, index) for call in message["tool_calls"]]
        # An empty message needs sentinels to be located, but they make a test such as `if content` true.
        is_system = role in ("system", "developer")
        is_empty = content.strip() in (_SYSTEM_SWITCHES if is_system else ("",))
        if not (is_empty and (is_system or "tool_calls" in message)):
            content = self._mark_text(content, Field(index, "content"), skip_markup=role != "tool")
        if "content" in message:
            marked["content"] = reasoning + content
        return marked

    def _mark_reasoning(self, message: Message, index: int) -> None:
        keys = [key for key in REASONING_KEYS if message.get(key, "").strip()]
        if keys:  # The aliases are one field, since a template reads only one of them.
            reasoning = message[keys[0]]
            marked = self._mark_text(reasoning, Field(index, "reasoning"), skip_markup=True)
            message |= {key: marked for key in keys if message[key] == reasoning}

    def _mark_tool_call(self, call: dict[str, Any], index: int) -> dict[str, Any]:
        name = self._mark_text(call["function"]["name"], Field(index, "function_name"))
        arguments = self._mark_arguments(call["function"]["arguments"], Field(index, "argument"))
        return call | {"function": call["function"] | {"name": name, "arguments": arguments}}

    def _mark_arguments(self, value: Any, field: Field) -> Any:
        if isinstance(value, dict):
            return {key: self._mark_arguments(item, field) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mark_arguments(item, field) for item in value]
        return self._mark_text(value, field) if isinstance(value, str) and value.strip() else value

    def _mark_text(self, text: str, field: Field, *, skip_markup: bool = False) -> str:
        end = len(text.rstrip())
        start = min(len(text) - len(text.lstrip()), end)
        if skip_markup:
            inner_start = _measure_match(_LEADING_MARKUP, text)
            inner_end = len(text) - _measure_match(_TRAILING_MARKUP, text[::-1])
            if inner_start < inner_end:
                start, end = inner_start, inner_end
        index = len(self.fields)
        self.fields.append(field)
        self.suffixes.append(text[end:].rstrip())
        return f"{text[:start]}0zq9{index}s9qz{text[start:end]}0zq9{index}e9qz{text[end:]}"


def _measure_match(pattern: re.Pattern[str], text: str) -> int:
    return match.end() if (match := pattern.match(text)) else 0
