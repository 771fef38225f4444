"""Detects a server's error response that was saved instead of a data file."""

import re
from http import HTTPStatus

from ...dataset.errors import format_value
from .base import InputFileError

_STATUS = "|".join(
    f"(?:{status.value}\\W+(?:error\\W+)?{re.escape(status.phrase)})" for status in HTTPStatus if status >= 400
)
_STATUS = f"(?:{_STATUS}|503 Service Temporarily Unavailable|504 Gateway Time-out)"
_STATUS_LINE = re.compile(f'"?(?:HTTP/[\\d.]+ |error:? )?{_STATUS}\\.?"?', re.IGNORECASE)
_ERROR_HEADING = re.compile(f"<(?:title|h1)[^>]*>\\s*((?:error )?{_STATUS})", re.IGNORECASE)
_HTML_START = re.compile(r"(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html)\b", re.IGNORECASE)
_HTML_END = re.compile(r"</html>(?:\s*<!--[^>]*-->)*\Z", re.IGNORECASE)
_BUCKET_ERROR = re.compile(r"(?:<\?xml[^>]*>\s*)?<Error>\s*<Code>(\w+)</Code>.*</Error>", re.DOTALL)
"""The response of S3, Cloud Storage and Azure Blob Storage."""
_MAX_STATUS_LINE_BYTES = 80


def reject_error_page(content: bytes, *, is_plain_text: bool) -> None:
    """Raise `InputFileError` if `content`, a whole file, is an error response.

    If `is_plain_text`, an HTML document may be data, so only one whose heading is an HTTP error status is refused.
    """
    if len(content) > _MAX_STATUS_LINE_BYTES and not re.match(rb"\s*<", content):
        return
    if description := _describe_error_page(content.decode(errors="replace").strip(), is_plain_text):
        override = " If it is data, set input.format: text." if is_plain_text else ""
        raise InputFileError(f"it is {description}, not data. Download it again, or remove it.{override}")


def _describe_error_page(text: str, is_plain_text: bool) -> str | None:
    if _STATUS_LINE.fullmatch(text):
        return f"an HTTP error response ({format_value(text)})"
    if match := _BUCKET_ERROR.fullmatch(text):
        return f"a storage service's error response ({match[1]})"
    # A data file with an HTML document in each row has several.
    if _HTML_START.match(text) and _HTML_END.search(text) and text.lower().count("<html") == 1:
        if match := _ERROR_HEADING.search(text):
            return f"an HTML error page ({format_value(match[1])})"
        return None if is_plain_text else "an HTML page"
    return None
