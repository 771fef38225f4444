"""A chat template applied to a conversation: the text, divided into segments with and without loss."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator

import jinja2

from ....dataset.errors import ConfigError, format_value
from .encoding import RenderedConversation, SpecialTokenEscaper
from .layout import Layout, format_content_placeholder
from .messages import STANDARD_ROLES, Conversation, Message
from .renderer import Renderer
from .spans import SpanFinder
from .tracing import Field, TemplateMismatchError, trace_messages

_MAX_CACHED_LAYOUTS = 256
_get_role, _get_content = operator.itemgetter("role"), operator.itemgetter("content")


class ChatTemplate:
    """The template `source`. Errors name it by `description`."""

    def __init__(
        self, source: str, description: str, named_tokens: dict[str, str], escaper: SpecialTokenEscaper
    ) -> None:
        try:
            self._renderer = Renderer(source, named_tokens)
        except jinja2.TemplateSyntaxError as error:
            raise ConfigError(f"tokenizer: {description} is not valid, at line {error.lineno}: {error}") from None
        self._source = source
        self._description = description
        self._escaper = escaper
        self._span_finder = SpanFinder(self._renderer, escaper.pattern, named_tokens.get("eos_token"))
        self._get_layout = functools.lru_cache(_MAX_CACHED_LAYOUTS)(self._compute_layout)

    def render(self, conversations: dict[int, Conversation]) -> Iterator[tuple[int, RenderedConversation | Exception]]:
        """Yield each key of `conversations`, in any order, with its rendering or the error that makes it a bad row."""
        groups = defaultdict(list)
        for row, (messages, has_loss, tools) in conversations.items():
            keys = (*itertools.chain.from_iterable(messages),)  # A template can observe their order.
            groups[not tools, keys, (*map(_get_role, messages),), has_loss].append(row)
        for rows in groups.values():
            first = conversations[rows[0]]
            results = (
                self._render_by_layout(first, [(*map(_get_content, conversations[row].messages),) for row in rows])
                if _is_text_only(first)
                else itertools.repeat(None)
            )
            for row, result in zip(rows, results, strict=False):
                yield row, result or self._render_by_tracing(conversations[row])

    def _render_by_layout(
        self, conversation: Conversation, rows: list[tuple[str, ...]]
    ) -> Iterator[RenderedConversation | None]:
        """Yield the rendering of `conversation` with each of `rows` as its contents; None if the layout differs."""
        messages, suffix = conversation.messages, self._span_finder.get_final_suffix(conversation)
        layout = self._get_layout((*map(_get_role, messages),), conversation.has_loss)
        if layout is None:
            yield from [None] * len(rows)
            return
        is_literal = [*map(self._is_literal_text, map("".join, rows))]
        texts = iter(self._renderer.render_batch(messages, [*itertools.compress(rows, is_literal)]))
        for contents, is_eligible in zip(rows, is_literal, strict=True):
            text = (next(texts) or self._render_contents(messages, contents)) if is_eligible else None
            if text is None:
                yield None
                continue
            text += suffix
            if layout.format_text(*contents) == text:
                yield RenderedConversation(text, contents, layout)
            elif layout.format_text(*(stripped := (*map(str.strip, contents),))) == text:
                yield RenderedConversation(text, stripped, layout)
            else:
                yield None

    def _render_contents(self, messages: list[Message], contents: tuple[str, ...]) -> str | None:
        """Return the output for `messages` with `contents`, or None if the template rejects them."""
        try:
            return self._renderer.render([m | {"content": text} for m, text in zip(messages, contents, strict=True)])
        except TemplateMismatchError:
            return None

    def _render_by_tracing(self, conversation: Conversation) -> RenderedConversation | Exception:
        """Return the rendering of `conversation`, or the error if the template cannot represent it."""
        try:
            conversation = conversation._replace(messages=[*map(self._resolve_role, conversation.messages)])
            escaped = self._escaper.escape_conversation(conversation)
            segments = self._split_by_tracing(escaped)
            if has_escapes := escaped != conversation:
                segments = self._escaper.restore_escapes(segments, conversation)
        except TemplateMismatchError as error:
            return ValueError(f"{self._description} {error}")
        except (ValueError, RecursionError) as error:
            return error
        return RenderedConversation("".join(segments), segments, has_escapes=has_escapes)

    def _is_literal_text(self, text: str) -> bool:
        """Return whether the mask is independent of `text`, so that a cached layout can give it."""
        prefill_tag = self._span_finder.prefill_tag
        return not (self._escaper.requires_escaping(text) or (prefill_tag and prefill_tag in text))

    def _resolve_role(self, message: Message) -> Message:
        """Accept a non-standard role only if the template names it, since it could be a name for the assistant."""
        role = message["role"]
        if role in STANDARD_ROLES or f"'{role}'" in self._source or f'"{role}"' in self._source:
            return message
        if role == "developer":
            return message | {"role": "system"}
        raise TemplateMismatchError(
            f"does not define the role {format_value(role)}. Rename it to system, user, assistant or tool "
            "with input.map."
        )

    def _compute_layout(self, roles: tuple[str, ...], has_loss: tuple[bool, ...]) -> Layout | None:
        """Return the layout of text-only messages with `roles`, or None if the template cannot represent them."""
        messages = [{"role": role, "content": format_content_placeholder(index)} for index, role in enumerate(roles)]
        try:
            return Layout(self._split_by_tracing(Conversation(messages, has_loss)))
        except TemplateMismatchError:
            return None

    def _split_by_tracing(self, conversation: Conversation) -> list[str]:
        """Return the rendering of `conversation` in segments. Those at odd indices have loss."""
        text = self._renderer.render(conversation.messages, conversation.tools)
        trace = trace_messages(conversation.messages, lambda marked: self._renderer.render(marked, conversation.tools))
        _check_omitted_fields(conversation, trace.omitted_fields)
        if trace.text != text:
            raise TemplateMismatchError(
                "transforms a message in a way that cannot be traced, so the loss mask cannot be established."
            )
        return self._span_finder.split_text(conversation, trace)


def _is_text_only(conversation: Conversation) -> bool:
    """Return whether `conversation` has no tools, and each message has only a standard role and a content."""
    return not conversation.tools and all(
        len(message) == 2 and "content" in message and message["role"] in STANDARD_ROLES
        for message in conversation.messages
    )


def _check_omitted_fields(conversation: Conversation, omitted_fields: list[Field]) -> None:
    """Raise TemplateMismatchError unless `omitted_fields` are earlier turns' reasoning or answers without loss."""
    messages, has_loss = conversation.messages, conversation.has_loss
    last_trained_index = max((index for index, value in enumerate(has_loss) if value), default=None)
    for index, kind in omitted_fields:
        role = messages[index]["role"]
        remedy = "Use a tokenizer whose template renders it, or set tokenizer.options.chat_template."
        if kind in ("function_name", "argument"):
            subject = "a tool call"
        elif kind == "reasoning":
            if index != last_trained_index:
                continue
            subject, remedy = "the reasoning", f"{remedy} To train without reasoning, set task.drop_reasoning: true."
        elif role == "assistant":
            if not has_loss[index]:
                continue
            subject = "the answer"
        else:
            subject = "the tool result" if role == "tool" else f"the {role} text"
        raise TemplateMismatchError(f"omits {subject} in message {index + 1}. {remedy}")
