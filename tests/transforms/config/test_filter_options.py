import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, ValidationError

from tokenbeam.transforms.config.filters import FILTER_CLASSES, Filters, FineWebQuality, GopherQuality


class Options(BaseModel):
    filters: Filters = ()


VALID_FORMS = [
    (None, ()),
    ([], ()),
    ("gopher_quality", (GopherQuality(),)),
    (["gopher_quality", "fineweb_quality"], (GopherQuality(), FineWebQuality())),
    ({"gopher_quality": {"min_words": 20}, "fineweb_quality": None}, (GopherQuality(min_words=20), FineWebQuality())),
    (
        [{"fineweb_quality": {"max_short_lines": "50%", "min_punctuated_lines": None}}, "gopher_quality"],
        (FineWebQuality(max_short_lines=0.5, min_punctuated_lines=None), GopherQuality()),
    ),
]
INVALID_FORMS = [
    ("gopher_qualty", "'gopher_qualty' is not a filter. Did you mean 'gopher_quality'?"),
    ([["gopher_quality"]], "is not a filter."),
    ([{"gopher_quality": None, "min_words": 20}], "'min_words' is a threshold. Put it under its filter"),
    ({"gopher_quality": {"min_word": 1}}, "'min_word' is not a threshold of gopher_quality. Did you mean 'min_words'?"),
    ([{"gopher_quality": {"max_short_lines": 1}}], "It belongs to fineweb_quality"),
    ({"gopher_quality": True}, "but should be a mapping of thresholds"),
    ([{"gopher_quality": {"min_words": "many"}}], "gopher_quality.min_words is 'many', but should be a valid integer"),
    ({"gopher_quality": {"max_bullet_lines": False}}, "but should be a number. null disables the rule"),
    ({"fineweb_quality": {"short_line_length": None}}, "but should be a valid integer"),
]


@pytest.mark.parametrize(("value", "expected"), VALID_FORMS)
def test_each_form_survives_serialization(value, expected):
    options = Options(filters=value)
    assert options.filters == expected
    assert Options.model_validate_json(json.dumps(options.model_dump(mode="json"), sort_keys=True)) == options
    assert Options(filters=options.filters) == options


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *INVALID_FORMS,
        ({"gopher_quality": {"max_bullet_lines": 90}}, "but should be less than or equal to 1"),
        (["gopher_quality", {"gopher_quality": {}}], "gopher_quality is listed twice"),
        ({"gopher_quality": {"max_words": 10}}, "gopher_quality.min_words is 50, above max_words (10)"),
    ],
)
def test_invalid_filters_are_explained(value, message):
    with pytest.raises(ValidationError) as error:
        Options(filters=value)
    [detail] = error.value.errors()
    assert message in detail["msg"]


def test_schema_accepts_only_the_valid_forms():
    validator = Draft202012Validator(Options.model_json_schema())
    assert all(validator.is_valid({"filters": value}) for value in FILTER_CLASSES)
    assert all(validator.is_valid({"filters": value}) for value, _ in VALID_FORMS)
    assert [value for value, _ in INVALID_FORMS if validator.is_valid({"filters": value})] == []


def test_every_threshold_is_documented():
    assert all(field.description for cls in FILTER_CLASSES.values() for field in cls.model_fields.values())
