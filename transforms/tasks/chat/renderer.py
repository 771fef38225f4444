"""Rendering messages with a chat template, in the message format that the template reads."""

import functools
import json
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import jinja2

from .columnar import Column, ColumnSandbox, render_columns
from .messages import Message
from .sandbox import Sandbox
from .tracing import TemplateMismatchError, Trace, trace_messages

type Adapter = Callable[[list[Message]], list[Message]]

PROBE_USER: Message = {"role": "user", "content": "question"}
PROBE_ANSWER: Message = {"role": "assistant", "content": "answer"}
PROBE_SYSTEM: Message = {"role": "system", "content": "instructions"}


def make_probe_call(name: str, call_id: str | None) -> Message:
    """Return an assistant message that calls the function `name`."""
    call = {"type": "function", "function": {"name": name, "arguments": {"key": "value"}}}
    return {"role": "assistant", "content": "", "tool_calls": [call | {"id": call_id} if call_id else call]}


class Renderer:
    """A compiled template, with the conversions without which it cannot render a probe conversation."""

    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self._source = source
        self._template = Sandbox().compile_template(source)
        self._named_tokens = named_tokens
        self._adapters: list[Adapter] = []
        self._adopt_if_required(_wrap_content_in_parts, [PROBE_USER, PROBE_ANSWER])
        call = make_probe_call("probe", "probe0001")
        self._adopt_if_required(_serialize_arguments, [PROBE_USER, call])
        self._adopt_if_required(
            _add_empty_content, [PROBE_USER, {"role": "assistant", "tool_calls": call["tool_calls"]}]
        )
        result = {"role": "tool", "content": "result"}
        self._adopt_if_required(_link_tool_results, [PROBE_USER, make_probe_call("probe", None), result, PROBE_ANSWER])

    def render(self, messages: list[Message], tools: Any = None, *, add_generation_prompt: bool = False) -> str:
        """Return the template's output for `messages` and `tools`. Raises TemplateMismatchError."""
        try:
            return self._run_template(self._template, messages, tools, add_generation_prompt=add_generation_prompt)
        except Exception as error:  # A template can raise any Python exception.
            raise TemplateMismatchError(f"rejects the conversation ({error}).") from error

    def render_batch(self, messages: list[Message], rows: Sequence[Sequence[str]]) -> list[str | None]:
        """Return the output for `messages` with each of `rows` as their contents; None where `render` is required."""

        def render_messages(columns: list[Column]) -> Any:
            pairs = zip(messages, columns, strict=True)
            return self._run_template(self._column_template, [message | {"content": item} for message, item in pairs])

        return render_columns(render_messages, rows)

    def trace_probe(self, messages: list[Message], *, add_generation_prompt: bool = False) -> Trace | None:
        """Return the trace of `messages`, after a system message if the template requires one; None if it raises."""
        for prefix in ([], [PROBE_SYSTEM]):
            try:
                return trace_messages(
                    messages,
                    lambda marked: self.render(prefix + marked, add_generation_prompt=add_generation_prompt),  # noqa: B023
                )
            except TemplateMismatchError:
                continue
        return None

    @functools.cached_property
    def _column_template(self) -> jinja2.Template:
        return ColumnSandbox().compile_template(self._source)

    def _run_template(
        self,
        template: jinja2.Template,
        messages: list[Message],
        tools: Any = None,
        *,
        add_generation_prompt: bool = False,
    ) -> str:
        for adapter in self._adapters:
            messages = adapter(messages)
        return template.render(
            messages=messages,
            tools=tools,
            documents=None,
            add_generation_prompt=add_generation_prompt,
            **self._named_tokens,
        )

    def _adopt_if_required(self, adapter: Adapter, probe: list[Message]) -> None:
        """Keep `adapter` if fewer fields of `probe` are omitted with it than without."""
        if omitted_count := self._count_omitted_fields(probe):
            self._adapters.insert(0, adapter)
            if self._count_omitted_fields(probe) >= omitted_count:
                del self._adapters[0]

    def _count_omitted_fields(self, probe: list[Message]) -> float:
        trace = self.trace_probe(probe)
        return math.inf if trace is None else len(trace.omitted_fields)


def _wrap_content_in_parts(messages: list[Message]) -> list[Message]:
    return [message | {"content": [{"type": "text", "text": message.get("content", "")}]} for message in messages]


def _serialize_arguments(messages: list[Message]) -> list[Message]:
    def serialize_call(call: dict[str, Any]) -> dict[str, Any]:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    return [
        message | {"tool_calls": [*map(serialize_call, message["tool_calls"])]} if "tool_calls" in message else message
        for message in messages
    ]


def _add_empty_content(messages: list[Message]) -> list[Message]:
    return [message if "content" in message else message | {"content": ""} for message in messages]


def _link_tool_results(messages: list[Message]) -> list[Message]:
    """Give each call without an id a nine-character one, and each result the id and name of the next pending call."""
    linked = []
    pending: deque[dict[str, Any]] = deque()
    call_count = 0
    for message in messages:
        if "tool_calls" in message:
            calls = [{"id": f"{call_count + index:09}"} | call for index, call in enumerate(message["tool_calls"], 1)]
            call_count += len(calls)
            pending = deque(calls)
            linked.append(message | {"tool_calls": calls})
        elif message["role"] == "tool" and pending:
            call = pending.popleft()
            linked.append({"tool_call_id": call["id"], "name": call["function"]["name"]} | message)
        else:
            linked.append(message)
    return linked
