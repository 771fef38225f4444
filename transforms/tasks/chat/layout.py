"""Layouts: a template's segments for one sequence of roles, with a placeholder for each message's content."""

import re
from collections.abc import Sequence

_PLACEHOLDER = re.compile(r"0qz8(\d+)8zq")


def format_content_placeholder(message_index: int) -> str:
    return f"0qz8{message_index}8zq"


class Layout:
    """`segments` contain content placeholders. Those at odd indices have loss."""

    def __init__(self, segments: list[str]) -> None:
        self.literals = [_PLACEHOLDER.split(segment)[::2] for segment in segments]
        """For each segment, the template's text before, between and after the placeholders."""
        self._segment_formats = [
            _PLACEHOLDER.sub(r"{\1}", segment.replace("{", "{{").replace("}", "}}")) for segment in segments
        ]
        self.format_text = "".join(self._segment_formats).format
        """Takes each message's content as an argument, and returns the joined segments."""

    def format_segments(self, contents: Sequence[str]) -> list[str]:
        return [segment_format.format(*contents) for segment_format in self._segment_formats]
