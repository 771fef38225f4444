"""Formats numbers and user-supplied text, for both the report and the terminal."""

import re

from ..features import Feature

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def escape_invisible_characters(text: str) -> str:
    """Return `text` on one line, with control characters and bidirectional marks escaped."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten_text(text: str, limit: int = 100) -> str:
    """Shorten `text` to `limit` characters by removing its middle, since paths and lists differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_percent(part: float, whole: float = 1) -> str:
    """Format `part / whole` as a percentage. Only an exact 0 or 1 is shown as 0% or 100%."""
    fraction = part / whole if whole else 0
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    return "<0.1%" if fraction < 0.001 else ">99.9%" if fraction > 0.999 else f"{fraction:.1%}"


def format_bytes(count: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.{int(count < 9.95 and unit != 'B')}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def format_feature_type(feature: Feature) -> str:
    return feature.dtype + (" [any length]" if feature.shape is None else f" {feature.shape}" if feature.shape else "")
