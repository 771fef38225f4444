"""The `names` option: the key that each feature has in a batch."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from ..errors import ConfigError, format_suggestion, format_value, format_values
from ..features import Role
from . import huggingface
from .layout import Batch, BatchLayout
from .targets import ArrayOps

type Names = Literal["huggingface", "model_garden"] | Mapping[str, str] | None

_NAMES_BY_CONVENTION = {
    "model_garden": {
        Role.TOKENS: "input_word_ids",
        Role.CAUSAL_TOKENS: "input_word_ids",
        Role.TOKEN_TYPES: "input_type_ids",
    },
    "huggingface": huggingface.ARGUMENT_NAMES,
}


def check_names(names: Names, layout: BatchLayout) -> None:
    """Raises ConfigError if `names` is invalid, or would give two features of `layout` the same key."""
    if isinstance(names, str) and names not in _NAMES_BY_CONVENTION:
        hint = format_suggestion(names, _NAMES_BY_CONVENTION)
        raise ConfigError(
            f"names={format_value(names)} is not a dict or one of {format_values(_NAMES_BY_CONVENTION)}.{hint}"
        )
    if isinstance(names, Mapping):
        check_features_exist("names", list(names), layout.feature_names)
    new_names = _get_new_names(names, layout)
    keys = [new_names.get(name, name) for name in layout.feature_names]
    if names == "huggingface":
        keys += huggingface.get_added_keys(layout)
    for key, count in Counter(keys).items():
        if count > 1:
            fix = "Rename the carried column with input.map" if isinstance(names, str) else "Change one of them"
            raise ConfigError(
                f"names gives two features the same name, {format_value(key)}. {fix}. "
                f"The features are {format_values(layout.feature_names)}."
            )


def check_features_exist(option: str, names: list[str], feature_names: list[str]) -> None:
    for name in names:
        if name not in feature_names:
            hint = format_suggestion(name, feature_names)
            raise ConfigError(
                f"{option} has {format_value(name)}, which is not among {format_values(feature_names)}.{hint}"
            )


def convert_batch(batch: Batch, names: Names, layout: BatchLayout, ops: ArrayOps) -> Batch:
    """Returns `batch` with the keys that `names` selects, and for Hugging Face models also their labels."""
    if names == "huggingface":
        batch = huggingface.convert_batch(batch, layout, ops)
    return rename_features(batch, names, layout)


def rename_features(batch: Batch, names: Names, layout: BatchLayout) -> Batch:
    new_names = _get_new_names(names, layout)
    return {new_names.get(name, name): values for name, values in batch.items()}


def _get_new_names(names: Names, layout: BatchLayout) -> Mapping[str, str]:
    if not isinstance(names, str):
        return names or {}
    if names == "model_garden" and Role.DECODER_TARGETS in layout.names:
        return {}  # Model Garden's names are those of its BERT encoder.
    return {layout.names[role]: name for role, name in _NAMES_BY_CONVENTION[names].items() if role in layout.names}
