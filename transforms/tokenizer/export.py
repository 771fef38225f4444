"""Writing a version's `tokenizer/` directory, which must encode text exactly as the records were encoded."""

import inspect
import json
import re
from pathlib import Path
from typing import Any

from ...dataset.errors import ConfigError
from .origin import DECODER_START_KEY
from .spec import TokenizerSpec, select_encoding_components

SPEC_FILE = "tokenbeam.json"
"""The `TokenizerSpec` without its backend, which is `tokenizer.json`. `Dataset.encode` then needs no transformers."""
_CONFIG_FILE = "tokenizer_config.json"
_STRUCTURAL_KEYS = {"tokenizer_class", "processor_class", "auto_map", "model_specific_special_tokens"}
_CREDENTIAL_NAME = re.compile(r"(^|_)(hf|hub|huggingface|auth|access|api|bearer|secret)_token$", re.IGNORECASE)
_HUB_CREDENTIAL = re.compile(r"hf_[A-Za-z0-9]{30,}")


def reject_credentials(tokenizer: Any) -> None:
    """Raise ConfigError for a credential in the vocabulary, where transformers puts any `*_token` argument."""
    for name, value in tokenizer.special_tokens_map.items():
        if _CREDENTIAL_NAME.search(name) or _HUB_CREDENTIAL.fullmatch(str(value)):
            raise ConfigError(
                f"tokenizer: transformers added the value of {name} to the vocabulary, which is published with the "
                f"dataset. Load the tokenizer without {name}, and set the environment variable HF_TOKEN instead."
            )


def export_tokenizer(
    tokenizer: Any, spec: TokenizerSpec, directory: Path, *, is_chat: bool, has_fixed_start: bool
) -> None:
    """Save `tokenizer` in `directory` with the settings of `spec`, without modifying the object."""
    tokenizer.save_pretrained(directory)
    (directory / "tokenizer.json").write_text(spec.backend, encoding="utf-8")
    (directory / SPEC_FILE).write_text(spec.model_dump_json(exclude={"backend", "name", "commit"}), encoding="utf-8")
    config = _drop_unknown_arguments(_read_config(directory), tokenizer)
    config |= {
        "split_special_tokens": spec.split_special_tokens,
        "padding_side": "right",
        "truncation_side": tokenizer.truncation_side,
    }
    if is_chat and spec.chat_templates:
        # `apply_chat_template` encodes the whole rendered text, so splitting would break the template's own special
        # tokens. Sanitizing splits only those inside messages; the empty list excludes non-special added tokens.
        config |= {
            "split_special_tokens": False,
            "sanitize_control_tokens": spec.split_special_tokens,
            "chat_control_tokens": [],
        }
    if tokenizer.pad_token is None and spec.eos_id is not None:
        config["pad_token"] = tokenizer.convert_ids_to_tokens(spec.pad_id)
    if has_fixed_start and spec.decoder_start_id not in (None, spec.pad_id):
        config[DECODER_START_KEY] = spec.decoder_start_id  # The directory has no model config to read it from.
    _write_config(directory, config)


def preserve_modified_backend(spec: TokenizerSpec, directory: Path) -> None:
    """Switch `directory` to the generic tokenizer class if its own class would not restore `spec.backend`.

    A model's tokenizer class rebuilds its normalizer and pre-tokenizer when it is loaded, which discards
    any change that a caller made to a tokenizer object's backend.
    """
    from transformers import AutoTokenizer

    config = _read_config(directory)
    if "auto_map" in config:  # Loading it would run custom code.
        return
    reloaded = AutoTokenizer.from_pretrained(directory)
    if select_encoding_components(reloaded.backend_tokenizer.to_str()) != select_encoding_components(spec.backend):
        input_names = {"model_input_names": reloaded.model_input_names}  # Otherwise a default of the original class.
        _write_config(directory, config | input_names | {"tokenizer_class": "PreTrainedTokenizerFast"})


def _drop_unknown_arguments(config: dict[str, Any], tokenizer: Any) -> dict[str, Any]:
    """Return `config` without the strings that `tokenizer` ignores. transformers saves any argument, even a secret."""
    constructors = [vars(base)["__init__"] for base in type(tokenizer).__mro__ if "__init__" in vars(base)]
    parameters = {name for constructor in constructors for name in inspect.signature(constructor).parameters}
    return {
        key: value
        for key, value in config.items()
        if not isinstance(value, str | list | dict) or key in parameters | _STRUCTURAL_KEYS or hasattr(tokenizer, key)
    }


def _read_config(directory: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads((directory / _CONFIG_FILE).read_bytes())
    return config


def _write_config(directory: Path, config: dict[str, Any]) -> None:
    text = json.dumps(config, indent=2, sort_keys=True, ensure_ascii=False)
    (directory / _CONFIG_FILE).write_text(text + "\n", encoding="utf-8")
