"""The `filters` key of a config: the quality filters that rows must pass, and their thresholds."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, TypedDict

from pydantic import Field, PlainSerializer, PlainValidator, ValidationError, field_validator, with_config

from ...dataset.errors import format_suggestion, format_value
from .sections import Fraction, Section

Count = Annotated[int, Field(ge=0)]
NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_RULE_PREFIXES = ("min_", "max_")


class Filter(Section):
    """The thresholds of one filter. Each `min_` or `max_` key is a rule, and the rules apply in field order."""

    name: ClassVar[str]

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: object) -> object:
        if isinstance(value, bool):  # Pydantic would read `false` as a threshold of 0, which most rows exceed.
            raise ValueError("a threshold is a number")
        return value

    def list_thresholds(self) -> list[tuple[str, float]]:
        """Return the key and the value of each rule that is enabled."""
        return [(key, value) for key, value in self if key.startswith(_RULE_PREFIXES) and value is not None]


class GopherQuality(Filter):
    """Gopher's rules against text that is not English prose. null disables a rule."""

    name = "gopher_quality"

    min_words: Count | None = 50
    """The minimum number of words, excluding punctuation."""
    max_words: Count | None = 100_000
    """The maximum number of words, excluding punctuation."""
    min_mean_word_length: NonNegativeNumber | None = 3.0
    """The minimum mean length of a word in characters, excluding punctuation."""
    max_mean_word_length: NonNegativeNumber | None = 10.0
    """The maximum mean length of a word in characters, excluding punctuation."""
    max_hashes_per_word: NonNegativeNumber | None = 0.1
    """The maximum number of `#` characters per word."""
    max_ellipses_per_word: NonNegativeNumber | None = 0.1
    """The maximum number of ellipses (`...` or `…`) per word."""
    max_bullet_lines: Fraction | None = 0.9
    """The maximum fraction of lines that start with `•` or `-`."""
    max_ellipsis_lines: Fraction | None = 0.3
    """The maximum fraction of lines that end with an ellipsis."""
    min_alphabetic_words: Fraction | None = 0.8
    """The minimum fraction of words that contain a letter. A punctuation mark counts as a word."""
    min_stop_words: Annotated[int, Field(ge=0, le=8)] | None = 2
    """The minimum number of distinct stop words, out of the, be, to, of, and, that, have and with."""


class GopherRepetition(Filter):
    """Gopher's rules against text that repeats itself. null disables a rule."""

    name = "gopher_repetition"

    max_duplicate_paragraphs: Fraction | None = 0.3
    """The maximum fraction of paragraphs that equal an earlier one."""
    max_duplicate_paragraph_characters: Fraction | None = 0.2
    """The maximum fraction of characters in paragraphs that equal an earlier one."""
    max_duplicate_lines: Fraction | None = 0.3
    """The maximum fraction of lines that equal an earlier one."""
    max_duplicate_line_characters: Fraction | None = 0.2
    """The maximum fraction of characters in lines that equal an earlier one."""
    max_top_2gram_characters: Fraction | None = 0.2
    """The maximum fraction of characters in the most frequent sequence of 2 words."""
    max_top_3gram_characters: Fraction | None = 0.18
    """The maximum fraction of characters in the most frequent sequence of 3 words."""
    max_top_4gram_characters: Fraction | None = 0.16
    """The maximum fraction of characters in the most frequent sequence of 4 words."""
    max_duplicate_5gram_characters: Fraction | None = 0.15
    """The maximum fraction of characters in sequences of 5 words that equal an earlier one."""
    max_duplicate_6gram_characters: Fraction | None = 0.14
    """The maximum fraction of characters in sequences of 6 words that equal an earlier one."""
    max_duplicate_7gram_characters: Fraction | None = 0.13
    """The maximum fraction of characters in sequences of 7 words that equal an earlier one."""
    max_duplicate_8gram_characters: Fraction | None = 0.12
    """The maximum fraction of characters in sequences of 8 words that equal an earlier one."""
    max_duplicate_9gram_characters: Fraction | None = 0.11
    """The maximum fraction of characters in sequences of 9 words that equal an earlier one."""
    max_duplicate_10gram_characters: Fraction | None = 0.1
    """The maximum fraction of characters in sequences of 10 words that equal an earlier one."""


class FineWebQuality(Filter):
    """FineWeb's rules against lists and boilerplate. null disables a rule."""

    name = "fineweb_quality"

    min_punctuated_lines: Fraction | None = 0.12
    """The minimum fraction of non-blank lines whose last character ends a sentence, such as `.`, `?` or `!`."""
    max_short_lines: Fraction | None = 0.67
    """The maximum fraction of non-blank lines that are short."""
    short_line_length: Annotated[int, Field(ge=0, le=1_000_000)] = 30
    """The maximum length of a short line in characters."""
    max_duplicate_line_characters: Fraction | None = 0.01
    """The maximum fraction of characters, excluding line breaks, in non-blank lines that equal an earlier one."""
    max_line_breaks_per_word: NonNegativeNumber | None = 0.3
    """The maximum number of line breaks per word."""


FILTER_CLASSES: dict[str, type[Filter]] = {cls.name: cls for cls in (GopherQuality, GopherRepetition, FineWebQuality)}


@with_config(extra="forbid")
class FilterThresholds(TypedDict, total=False):
    """Filters by name, each with the thresholds that differ from its defaults."""

    gopher_quality: GopherQuality | None
    gopher_repetition: GopherRepetition | None
    fineweb_quality: FineWebQuality | None


def parse_filters(value: object) -> tuple[Filter, ...]:
    """Return the filters in `value`: a name, a mapping from names to thresholds, a list of those, or None."""
    items = [] if value is None else value if isinstance(value, list | tuple) else [value]
    filters = tuple(parsed for item in items for parsed in _parse_item(item))
    names = [parsed.name for parsed in filters]
    if duplicate_names := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{duplicate_names[0]} is listed twice. List it once, with all of its thresholds")
    return filters


def _parse_item(item: object) -> Iterator[Filter]:
    if isinstance(item, Filter):
        yield item
    elif isinstance(item, dict):
        yield from (_parse_filter(name, thresholds) for name, thresholds in item.items())
    else:
        yield _parse_filter(item, None)


def _parse_filter(name: object, thresholds: object) -> Filter:
    if not isinstance(name, str) or name not in FILTER_CLASSES:
        raise ValueError(_describe_unknown_filter(name))
    cls = FILTER_CLASSES[name]
    try:
        parsed = cls.model_validate({} if thresholds is None else thresholds)
    except ValidationError as error:  # Its locations would not match the keys of a config that lists its filters.
        raise ValueError(_describe_invalid_thresholds(cls, error)) from None
    values = dict(parsed.list_thresholds())
    for key, minimum in values.items():
        if minimum > values.get(maximum_key := key.replace("min_", "max_", 1), minimum):
            raise ValueError(
                f"{name}.{key} is {minimum}, above {maximum_key} ({values[maximum_key]}), so no row passes"
            )
    return parsed


def _describe_unknown_filter(name: object) -> str:
    if owner_names := [other for other, cls in FILTER_CLASSES.items() if str(name) in cls.model_fields]:
        return (
            f"{format_value(name)} is a threshold. Put it under its filter, as in {{{owner_names[0]}: {{{name}: …}}}}"
        )
    suggestion = format_suggestion(name, FILTER_CLASSES)
    return f"{format_value(name)} is not a filter.{suggestion} The filters are {', '.join(FILTER_CLASSES)}"


def _describe_invalid_thresholds(cls: type[Filter], error: ValidationError) -> str:
    detail = error.errors()[0]
    value = format_value(detail["input"])
    if not detail["loc"]:
        return f"{cls.name} is {value}, but should be a mapping of thresholds, or {{}} for the defaults"
    key = detail["loc"][0]
    if key in cls.model_fields:
        expected = "should be a number" if detail["type"] == "value_error" else detail["msg"].removeprefix("Input ")
        hint = ". null disables the rule" if str(key).startswith(_RULE_PREFIXES) else ""
        return f"{cls.name}.{key} is {value}, but {expected}{hint}"
    prefix = f"{format_value(key)} is not a threshold of {cls.name}."
    if owner_names := [name for name, other in FILTER_CLASSES.items() if key in other.model_fields]:
        return f"{prefix} It belongs to {' and '.join(owner_names)}"
    return f"{prefix}{format_suggestion(key, cls.model_fields)} Its thresholds are {', '.join(cls.model_fields)}"


def _serialize_filters(filters: tuple[Filter, ...]) -> list[dict[str, Any]]:
    """Return a list, because a mapping would lose its order in JSON with sorted keys."""
    return [{parsed.name: parsed.model_dump()} for parsed in filters]


_Item = Literal["gopher_quality", "gopher_repetition", "fineweb_quality"] | FilterThresholds

Filters = Annotated[
    tuple[Filter, ...],
    PlainValidator(parse_filters, json_schema_input_type=_Item | list[_Item] | None),
    PlainSerializer(_serialize_filters),
]
"""The filters in the order in which they apply. Declare a field as `filters: Filters = ()`."""
