"""Converts column values of any type to text."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...dataset.ragged import Ragged
from .lines import NOT_UTF8


def convert_to_text(values: pa.Array | list[Any]) -> tuple[pa.LargeStringArray, dict[int, str]]:
    """Return `values` as text, and the problem with each value that cannot be converted, by index.

    Such a value, null and NaN become empty strings.
    """
    try:
        return _cast_to_text(values), {}
    except (pa.ArrowException, UnicodeError):
        if not isinstance(values, list) and values.type in (pa.string(), pa.large_string()):
            values = values.cast(pa.large_binary())
    texts, problems = [], {}
    for index, value in enumerate(values if isinstance(values, list) else values.to_pylist()):
        try:
            texts.append(_convert_value(value))
        except ValueError as error:
            problems[index] = str(error)
            texts.append("")
    return pa.array(texts, pa.large_string()), problems


def _cast_to_text(values: pa.Array | list[Any]) -> pa.LargeStringArray:
    """Convert all of `values` in one Arrow call, which raises if any value is invalid or the types are mixed."""
    if isinstance(values, list):
        return _fill_nulls(pa.array(values, pa.large_string()))
    if pa.types.is_floating(values.type):
        return _format_floats(values)
    texts = _fill_nulls(values.cast(pa.large_string()))
    # Arrow's Parquet reader does not validate UTF-8. Doing so is slow for short values, and needless for ASCII.
    texts.view(pa.large_binary()).validate(full=True)
    if len(texts) and Ragged.from_binary(texts).values.max(initial=0) > 127:
        texts.validate(full=True)
    return texts


def _fill_nulls(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    return texts.fill_null("") if texts.null_count else texts


def _format_floats(values: pa.Array) -> pa.Array:
    """Format `values` as text. An integral float has all its digits, so that it equals the same id as an integer."""
    numbers = values.to_numpy(zero_copy_only=False)
    with np.errstate(invalid="ignore"):
        is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers))
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
    texts = pc.if_else(is_whole, integers, values.cast(pa.large_string()))
    return pc.if_else(np.isnan(numbers), "", texts)  # NaN is how pandas marks a missing value.


def _convert_value(value: Any) -> str:
    if isinstance(value, str):
        if surrogate := re.search("[\ud800-\udfff]", value):
            raise ValueError(f"holds half of a surrogate pair ({surrogate[0]!a}), which is not text. Remove it.")
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError(NOT_UTF8.removeprefix("it ")) from None
    if isinstance(value, list | dict):
        type_description = "a list" if isinstance(value, list) else "an object"
        raise ValueError(f"is {type_description}, not text. Name a field in it, as in a.b or a.0.")
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < 2.0**63
        return str(int(value)) if is_whole else "" if value != value else str(pa.scalar(value).cast(pa.string()))
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)
