"""The `dedup` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from .sections import Section

type DedupType = Literal["none", "exact", "near"]
_DEFAULT_THRESHOLD = 0.8


class DedupOptions(Section):
    type: DedupType = "none"
    """`exact` drops a row whose text and label equal an earlier row's. `near` also drops one with a similar text."""
    threshold: float = Field(default=_DEFAULT_THRESHOLD, ge=0.5, le=1)
    """For `near`: the minimum Jaccard similarity of two texts' sets of word 5-grams, from 0.5 to 1."""

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if "threshold" in self.model_fields_set and self.type != "near":
            raise ValueError("threshold applies only to type: near; add that, or remove threshold")
        return self


def _expand_shorthand(value: object) -> object:
    return value if isinstance(value, dict | DedupOptions) else {"type": value}


def _serialize(options: DedupOptions) -> Any:
    return dict(options) if options.type == "near" else options.type


Dedup = Annotated[
    DedupOptions,
    BeforeValidator(_expand_shorthand, json_schema_input_type=DedupOptions | Literal["none", "exact", "near"]),
    PlainSerializer(_serialize),
]
