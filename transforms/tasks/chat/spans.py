"""Loss spans: each assistant message's region, extended over the template text that the model generates.

A span starts where the generation prompt ends, and ends with the stop token. Both delimiters are inferred from probe
conversations, once for each template, and are searched for only between regions, where no message can spell them.
"""

import functools
import itertools
import re
from typing import NamedTuple

from .messages import Conversation, Message
from .renderer import PROBE_ANSWER, PROBE_SYSTEM, PROBE_USER, Renderer, make_probe_call
from .tracing import TemplateMismatchError, Trace

_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_PROBE_NAME, _PROBE_ID = "probe_function", "probe0001"
_PROBE_CALL = make_probe_call(_PROBE_NAME, _PROBE_ID)
_PROBE_RESULT: Message = {"role": "tool", "name": _PROBE_NAME, "tool_call_id": _PROBE_ID, "content": "result"}
_PROBE_CONTINUATIONS: list[list[Message]] = [
    [PROBE_ANSWER],
    [PROBE_ANSWER, PROBE_USER, PROBE_ANSWER],
    [PROBE_ANSWER | {"reasoning_content": "thought", "thinking": "thought"}],
    [make_probe_call("other_function", "other0002")],
]


class Prompt(NamedTuple):
    """The template text between a message and the point at which the model starts to generate."""

    header: str
    """The part that precedes every assistant message."""
    prefill: list[str]
    """The lexemes that follow it at inference, such as <think>, which a completed turn may lack."""


class Stop(NamedTuple):
    """How a template ends one kind of assistant message."""

    tokens: frozenset[str] = frozenset()
    final_suffix: str = ""
    """The text to append to the last message, if the stop token is the next message's role token."""
    is_optional: bool = False
    """Whether the template ends some turns without a stop token."""


class SpanFinder:
    """The delimiters of one template's assistant turns."""

    def __init__(self, renderer: Renderer, special_token_pattern: re.Pattern[str], eos_token: str | None) -> None:
        self._renderer = renderer
        self._eos_token = eos_token
        self._tag_pattern = re.compile(f"{special_token_pattern.pattern}|{_TAG}")
        self._lexeme_pattern = re.compile(rf"{self._tag_pattern.pattern}|\w+|.", re.DOTALL)
        user_prompt = self._infer_prompt("user")
        self._prompts: dict[str | None, Prompt | None] = {"user": user_prompt}
        self.prefill_tag = "".join(self._cut_after_first_tag(user_prompt.prefill)).strip() if user_prompt else ""
        """The tag, such as <think>, that the generation prompt supplies and an answer may therefore start with."""
        self._get_system_prefill = functools.lru_cache(16)(self._infer_system_prefill)
        self._answer_stop = self._infer_stop(PROBE_ANSWER, PROBE_USER, is_open_ended=False)
        is_open_ended = bool(self._answer_stop.final_suffix)
        self._call_stop = self._infer_stop(_PROBE_CALL, _PROBE_RESULT, is_open_ended=is_open_ended)
        tokens = sorted(self._answer_stop.tokens | self._call_stop.tokens, key=len, reverse=True)
        self._stop_pattern = re.compile("|".join(map(re.escape, tokens)) or "(?!)")

    def get_final_suffix(self, conversation: Conversation) -> str:
        """Return the stop token that the template leaves out after the last message of `conversation`, if any."""
        if not conversation.has_loss[-1]:
            return ""
        return (self._call_stop if "tool_calls" in conversation.messages[-1] else self._answer_stop).final_suffix

    def split_text(self, conversation: Conversation, trace: Trace) -> list[str]:
        """Return the traced text and its final suffix in segments; those at odd indices have loss."""
        messages, regions = conversation.messages, trace.regions
        text = trace.text + self.get_final_suffix(conversation)
        roles = [None, *(messages[region.message_index]["role"] for region in regions), None]
        system_text = messages[0].get("content", "") if messages[0]["role"] == "system" else ""
        boundaries = [0]
        for index, region in enumerate(regions):
            if not conversation.has_loss[region.message_index]:
                continue
            previous_role, next_role = roles[index], roles[index + 2]
            previous_end = regions[index - 1].end if index else 0
            next_start = regions[index + 1].start if next_role else len(text)
            start = self._find_start(text, previous_end, region.start, previous_role, system_text)
            if start is None:
                raise TemplateMismatchError(
                    f"has no recognizable generation prompt before message {region.message_index + 1}, "
                    "so the loss mask cannot be established."
                )
            is_call = "tool_calls" in messages[region.message_index]
            if match := self._stop_pattern.search(text, region.end, next_start):
                end = match.end()
            elif next_role == "assistant" or (self._answer_stop.is_optional and not is_call):
                end = region.end  # The template merges consecutive assistant messages, or has no stop token.
            else:
                raise TemplateMismatchError(
                    f"has no recognizable stop token after message {region.message_index + 1}, "
                    "so the loss mask cannot be established."
                )
            boundaries += [max(start, boundaries[-1]), end]
        if conversation.has_loss[-1] and text[boundaries[-1] :].strip() == self._eos_token:
            boundaries[-1] = len(text.rstrip())  # Phi ends the conversation with EOS, after the turn's stop token.
        return [text[start:end] for start, end in itertools.pairwise([*boundaries, len(text)])]

    def _find_start(
        self, text: str, gap_start: int, gap_end: int, previous_role: str | None, system_text: str
    ) -> int | None:
        """Return the end of the generation prompt in `text[gap_start:gap_end]`, or None if it is not there."""
        if previous_role not in self._prompts:
            self._prompts[previous_role] = self._infer_prompt(previous_role)
        if (prompt := self._prompts[previous_role]) is not None:
            # The previous message's own trailing whitespace can equal a header that is only whitespace.
            find = text.rfind if prompt.header.isspace() else text.find
            if (position := find(prompt.header, gap_start, gap_end)) >= 0:
                position += len(prompt.header)
                lexemes = self._lexeme_pattern.findall(text, position, gap_end)
                prefill = _find_common_prefix(prompt.prefill, lexemes)
                if system_text and len(prefill) < len(lexemes):
                    prefill = max(prefill, _find_common_prefix(self._get_system_prefill(system_text), lexemes), key=len)
                return position + sum(map(len, prefill))
        return gap_end if previous_role == "assistant" and not text[gap_start:gap_end].strip() else None

    def _infer_prompt(self, previous_role: str | None) -> Prompt | None:
        """Return the prompt that follows a message of `previous_role`, which is None at the start of the text."""
        match previous_role:
            case None:
                context = []
            case "user":
                context = [PROBE_USER]
            case "tool":
                context = [PROBE_USER, _PROBE_CALL, _PROBE_RESULT]
            case "system" | "developer":
                context = [PROBE_SYSTEM | {"role": previous_role}]
            case _:
                context = [PROBE_USER, {"role": previous_role, "content": "text"}]
        gaps = [self._render_gap(context, continuation) for continuation in _PROBE_CONTINUATIONS]
        answer_gap = gaps[1] if gaps[0] is None else gaps[0]  # Some templates require a user message.
        if answer_gap is None:
            return None
        prompt = self._render_gap(context, [], add_generation_prompt=True)
        if prompt is None or prompt == self._render_gap(context, []):
            prompt = answer_gap.rstrip(" ")  # The template has no generation prompt.
        # The text after a tool result may hold the call's id or name, which differ in a real conversation.
        texts = [re.split(f"{_PROBE_NAME}|{_PROBE_ID}", text)[-1] for text in (prompt, *gaps) if text is not None]
        lexemes = [self._lexeme_pattern.findall(text) for text in texts]
        header = _find_common_prefix(*lexemes)
        if not header and answer_gap.strip() and previous_role != "assistant":
            return None
        return Prompt("".join(header), lexemes[0][len(header) :])

    def _infer_system_prefill(self, system_text: str) -> list[str]:
        """Return the `Prompt.prefill` that a switch in `system_text`, such as /no_think, selects, or else nothing."""
        gap = self._render_gap([PROBE_SYSTEM | {"content": system_text}, PROBE_USER], [], add_generation_prompt=True)
        if gap is None or (prompt := self._prompts["user"]) is None or not gap.startswith(prompt.header):
            return []
        prefill = self._lexeme_pattern.findall(gap, len(prompt.header))
        return [] if prefill == prompt.prefill else prefill

    def _infer_stop(self, message: Message, next_message: Message, *, is_open_ended: bool) -> Stop:
        """Infer the stop tokens of `message` from what follows it as the last message and before `next_message`.

        `is_open_ended` says that the template is known to write no stop token after the last message.
        """
        final_text = self._render_gap([PROBE_USER, message], [])
        inner_text = self._render_gap([PROBE_USER, message], [next_message, PROBE_ANSWER])
        if final_text is None:
            return Stop()
        final = self._lexeme_pattern.findall(final_text.rstrip())
        if prompt := self._find_unconditional_prompt(final_text):
            final = self._lexeme_pattern.findall(final_text.rstrip().removesuffix(prompt))
            final += self._cut_after_first_tag(self._lexeme_pattern.findall(prompt))
        inner = final if inner_text is None else self._lexeme_pattern.findall(inner_text)
        common = _find_common_prefix(final, inner)
        final_rest, inner_rest = (self._cut_after_first_tag(lexemes[len(common) :]) for lexemes in (final, inner))
        if inner_rest and (is_open_ended or not final):  # GLM: the next message's role token stops the model.
            return Stop(frozenset(inner_rest[-1:]), "".join(inner_rest))
        tags = [lexeme for lexeme in common if self._tag_pattern.fullmatch(lexeme)]
        if final_rest and inner_rest and not (tags and self._follows_user_message(tags[-1])):
            return Stop(frozenset((final_rest[-1], inner_rest[-1])))  # gpt-oss: the last turn has its own stop token.
        if tags:
            return Stop(frozenset(tags[-1:]))
        if "tool_calls" in message:
            return Stop()
        if text_stop := "".join(common).strip():
            return Stop(frozenset([text_stop]))
        return Stop(frozenset(final_rest[-1:]), is_optional=True)

    def _find_unconditional_prompt(self, final_text: str) -> str:
        """Return the generation prompt if `final_text` ends with it although `add_generation_prompt` is false."""
        prompt = (self._render_gap([PROBE_USER], []) or "").rstrip()
        answer_gap = self._render_gap([PROBE_USER], [PROBE_ANSWER]) or ""
        return prompt if final_text.rstrip().endswith(prompt) and prompt == answer_gap.rstrip() else ""

    def _follows_user_message(self, tag: str) -> bool:
        return tag in (self._render_gap([PROBE_USER], []) or "")

    def _cut_after_first_tag(self, lexemes: list[str]) -> list[str]:
        """Return `lexemes` up to and including the first tag, or an empty list if there is no tag."""
        for index, lexeme in enumerate(lexemes):
            if self._tag_pattern.fullmatch(lexeme):
                return lexemes[: index + 1]
        return []

    def _render_gap(
        self, context: list[Message], continuation: list[Message], *, add_generation_prompt: bool = False
    ) -> str | None:
        """Return the template text between `context` and `continuation`; None if an adjacent message is missing."""
        trace = self._renderer.trace_probe(context + continuation, add_generation_prompt=add_generation_prompt)
        if trace is None:
            return None
        ends = {-1: 0} | {region.message_index: region.end for region in trace.regions}
        starts = {region.message_index: region.start for region in reversed(trace.regions)}
        start, end = ends.get(len(context) - 1), starts.get(len(context)) if continuation else len(trace.text)
        return None if start is None or end is None else trace.text[start:end]


def _find_common_prefix(*sequences: list[str]) -> list[str]:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    return [column[0] for column in columns]
