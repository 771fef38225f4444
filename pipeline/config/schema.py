"""Generates the JSON Schema of a config file, for editors.

Pydantic's schema describes a config after its variables, shorthands and preset are expanded, and omits the constraints
that validator functions enforce. This module corrects both.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from ...transforms.readers.formats import FORMATS
from ...transforms.runtime.config import Config
from ...transforms.tasks import TASKS
from .presets import load_presets

type Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_CODE_REFERENCE = {"type": "string", "pattern": r"^[\w.]+:\w+$"}
_PERCENT = {"type": "string", "pattern": r"^(100(\.0*)?|\d{0,2}(\.\d+)?)%$"}
_TOKEN_COUNT = {"type": "string", "pattern": r"^\d+(\.\d+)? ?[KMBTkmbt]$"}
_SPLIT_NAME = {"pattern": r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$"}
_TFDS_PARAMETER_STRING = {"type": "string", "pattern": "="}
"""Model Garden's string for `input.tfds`, which also gives the task's type."""
_NULL = {"type": "null"}
_TEXT = {"type": ["string", "number", "boolean"]}
"""Under some keys, `007` and `true` are read as text."""


def generate_json_schema() -> Schema:
    sections: list[type[BaseModel]] = [Config, *TASKS.values()]
    definitions = models_json_schema([(section, "validation") for section in sections])[1]["$defs"]
    del definitions["Task"]
    models = {name: model for name, model in definitions.items() if "properties" in model}
    _add_validator_constraints(models)
    for name, task in TASKS.items():
        models[task.__name__]["properties"]["type"] = {"const": name}
        del models[task.__name__]["required"]  # A preset may set them.
    for model in models.values():
        model["properties"] = {key: _allow_variable(field) for key, field in model["properties"].items()}
    config = definitions.pop("Config")
    config["properties"]["task"] = _generate_task_schema()
    has_tfds_string = {"properties": {"input": {"required": ["tfds"], "properties": {"tfds": _TFDS_PARAMETER_STRING}}}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **config,
        "title": "tokenbeam config",
        "required": ["input", "tokenizer", "output"],
        "if": _require_non_null("preset"),
        "else": {
            "required": ["task"],
            "properties": {"task": {"required": ["max_length"]}},
            "if": has_tfds_string,
            "else": {"properties": {"task": {"required": ["type"]}}},
        },
        "$defs": definitions,
    }


def _add_validator_constraints(models: dict[str, Schema]) -> None:
    def set_choices(model: str, key: str, *choices: Schema) -> None:
        fields = models[model]["properties"]
        fields[key] = {"anyOf": list(choices), **_get_annotations(fields[key])}

    set_choices("Config", "preset", {"enum": list(load_presets())}, _NULL)
    for model in "InputSection", "SourceOptions":
        set_choices(model, "format", {"enum": list(FORMATS)}, _CODE_REFERENCE, _NULL)
        set_choices(model, "tfds", {"$ref": "#/$defs/TfdsOptions"}, {"type": "string"}, _NULL)
        set_choices(model, "max_bad_rows", {"type": "integer", "minimum": 0}, _PERCENT)
        set_choices(model, "column_names", {"type": "array", "items": _TEXT}, _NULL)
        location_keys = [key for key in ("files", "tfds", "sources") if key in models[model]["properties"]]
        models[model]["oneOf"] = [*map(_require_non_null, location_keys)]
    set_choices("MixtureOptions", "tokens", {"type": "integer", "minimum": 1}, _TOKEN_COUNT, _NULL)
    set_choices("TokenizerOptions", "revision", _TEXT, _NULL)
    for model, key in (
        ("InputSection", "files"),
        ("SourceOptions", "files"),
        ("SplitOptions", "ratios"),
        ("TfdsOptions", "splits"),
    ):
        for choice in models[model]["properties"][key]["anyOf"]:
            if choice.get("type") == "object":
                choice["propertyNames"] = _SPLIT_NAME
                choice["additionalProperties"] = _allow_variable(choice["additionalProperties"])
    for name in models:
        for key, field in models[name]["properties"].items():
            choices = field.get("anyOf", [])
            if {"number", "string"} <= {str(choice.get("type")) for choice in choices}:  # A fraction.
                set_choices(
                    name, key, {"type": "number", "minimum": 0, "maximum": 1}, _PERCENT, *[_NULL] * (_NULL in choices)
                )


def _generate_task_schema() -> Schema:
    """Return the schema of `task`. With `if` on its type, an editor flags the invalid key instead of the whole task."""
    task_references = {name: {"$ref": f"#/$defs/{task.__name__}"} for name, task in TASKS.items()}
    annotations = {"description": TASKS["encode"].model_fields["type"].description}
    conditions = [
        {"if": {"required": ["type"], "properties": {"type": {"const": name}}}, "then": keys}
        for name, keys in task_references.items()
    ]
    return {
        "type": "object",
        "properties": {"type": {"anyOf": [{"enum": list(TASKS)}, _CODE_REFERENCE, _VARIABLE], **annotations}},
        "allOf": [*conditions, {"if": {"required": ["type"]}, "else": {"anyOf": list(task_references.values())}}],
    }


def _allow_variable(field: Schema) -> Schema:
    """Return the schema `field`, extended to accept `${NAME}` if it describes a scalar."""
    rule = {key: value for key, value in field.items() if key not in ("title", "description", "default")}
    choices = rule["anyOf"] if set(rule) == {"anyOf"} else [rule]
    is_scalar = any(
        choice.get("type") not in (None, "object", "array", "null") or "enum" in choice for choice in choices
    )
    if is_scalar and {"type": "string"} not in choices:
        rule = {"anyOf": [*choices, _VARIABLE]}
    return rule | _get_annotations(field)


def _get_annotations(field: Schema) -> Schema:
    return {key: field[key] for key in ("description", "default") if key in field}


def _require_non_null(key: str) -> Schema:
    return {"required": [key], "properties": {key: {"not": _NULL}}}
