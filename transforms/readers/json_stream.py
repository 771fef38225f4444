"""Decodes a JSON document of any size incrementally, one value at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from .base import MAX_ROW_BYTES, InputFileError, make_row_too_long_error
from .json_keys import describe_duplicate_key
from .jsonl import TOO_DEEP
from .lines import NOT_UTF8, TextStream

_WHITESPACE = re.compile(r"[ \t\r\n]*")
_COMMA_BEFORE_OBJECT = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)")


class JsonStream:
    """Python's JSON decoder, over a window that slides through the file."""

    def __init__(self, text: TextStream, used_keys: list[str]) -> None:
        self._used_keys = used_keys
        self._chunks = codecs.iterdecode(text.iter_chunks(), "utf-8")
        self._window, self._position, self._lines_before = "", 0, 0
        self._decode = json.JSONDecoder().raw_decode

    def iter_array(self) -> Iterator[tuple[Any, int]]:
        """Iterate over the array at the current position. Yield each item and its length in characters."""
        for _ in self._iter_members("]"):
            yield self.read_row()
            while comma := _COMMA_BEFORE_OBJECT.match(self._window, self._position):  # The usual case, in one call.
                self._position = comma.end()
                yield self.read_row()

    def read_row(self) -> tuple[Any, int]:
        """Return the result of `read_value`, with a `ValueError` replacing an object that has a used key twice."""
        value, size = self.read_value()
        start = self._position - size
        if isinstance(value, dict):
            for key in self._used_keys:
                if key in value and self._window.count(f'"{key}"', start, self._position) > 1:
                    problem = describe_duplicate_key(self._window[start : self._position], self._used_keys)
                    return ValueError(problem) if problem else value, size
        return value, size

    def iter_keys(self) -> Iterator[str]:
        """Yield the keys of the object at the current position. The caller must read each key's value."""
        for _ in self._iter_members("}"):
            if self.peek() != '"':
                raise self._make_syntax_error("Expecting a name in double quotes", self._position)
            key = self.read_value()[0]
            if self.peek() != ":":
                raise self._make_syntax_error("Expecting ':'", self._position)
            self._position += 1
            self.peek()
            yield key

    def _iter_members(self, closing_bracket: str) -> Iterator[None]:
        self._position += 1
        while self.peek() != closing_bracket:
            yield
            if (next_character := self.peek()) == ",":
                self._position += 1
            elif next_character != closing_bracket:
                raise self._make_syntax_error(f"Expecting ',' or '{closing_bracket}'", self._position)
        self._position += 1

    def peek(self) -> str:
        """Skip whitespace and return the next character, or an empty string at the end of the file."""
        while True:
            self._position = _WHITESPACE.match(self._window, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._window) or not self._read_more():
                return self._window[self._position : self._position + 1]

    def read_value(self) -> tuple[Any, int]:
        """Decode the value at the current position. Return it and its length in characters."""
        while True:
            try:
                value, end = self._decode(self._window, self._position)
            except RecursionError:
                raise InputFileError(f"line {self._get_line_number(self._position)}: {TOO_DEEP}") from None
            except json.JSONDecodeError as error:
                is_truncated = error.pos > len(self._window) - 16 or error.msg.startswith("Unterminated string")
                if is_truncated and len(self._window) - self._position > MAX_ROW_BYTES:
                    raise InputFileError(
                        f"line {self._get_line_number(self._position)}: {make_row_too_long_error(0)}"
                    ) from None
                if not (is_truncated and self._read_more()):
                    raise self._make_syntax_error(error.msg, error.pos) from None
            except ValueError as error:  # A number of thousands of digits.
                raise self._make_syntax_error(str(error).partition(":")[0], self._position) from None
            else:
                if end + 2 < len(self._window) or not self._read_more():  # A number may continue in the next chunk.
                    size, self._position = end - self._position, end
                    return value, size

    def _read_more(self) -> bool:
        """Extend the window, and return False at the end of the file.

        The unread part doubles, so that the attempts to decode a long value take linear time in total.
        """
        unread_size = len(self._window) - self._position
        missing_size = max(min(unread_size, MAX_ROW_BYTES - unread_size), 1)
        chunks: list[str] = []
        try:
            while missing_size > 0 and (chunk := next(self._chunks, "")):
                chunks.append(chunk)
                missing_size -= len(chunk)
        except UnicodeDecodeError as error:
            line = self._get_line_number(len(self._window)) + sum(chunk.count("\n") for chunk in chunks)
            raise InputFileError(f"line {line + error.object.count(b'\n', 0, error.start)}: {NOT_UTF8}") from None
        if chunks:
            self._lines_before = self._get_line_number(self._position) - 1
            self._window, self._position = "".join([self._window[self._position :], *chunks]), 0
        return bool(chunks)

    def _get_line_number(self, position: int) -> int:
        return self._lines_before + self._window.count("\n", 0, position) + 1

    def _make_syntax_error(self, problem: str, position: int) -> InputFileError:
        return InputFileError(
            f"line {self._get_line_number(position)}: it is not valid JSON ({problem}). Fix it, or fetch it again."
        )
