"""Metadata from a tokenizer's source: the hub commit, and the config of the model that it belongs to."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MODEL_CONFIG_FILES = ("config.json", "generation_config.json")
DECODER_START_KEY = "decoder_start_token_id"

# These models have no fixed start token: their `shift_tokens_right` rotates the target's last token to the front.
_ROTATING_MODEL_TYPES = {"mbart", "plbart"}
_ROTATING_TOKENIZER_CLASSES = {"MBartTokenizer", "MBart50Tokenizer"}
_START_ATTRIBUTE_BY_TOKENIZER_CLASS = {
    "T5Tokenizer": "pad_token_id",
    "PegasusTokenizer": "pad_token_id",
    "NllbTokenizer": "eos_token_id",
}


@dataclass(frozen=True)
class Origin:
    commit: str | None = None
    model_config: dict[str, Any] = field(default_factory=dict)
    """The model's `config.json` with its class's defaults. Empty if the tokenizer is stored without a model."""


def read_origin(name: str, revision: str | None = None, **hub_options: Any) -> Origin:
    """Read the metadata of `name`, which is a local directory or a hub repository at `revision`."""
    from transformers import CONFIG_MAPPING
    from transformers.utils.hub import cached_file, extract_commit_hash

    def find_file(filename: str) -> str | None:
        try:
            path: str | None = cached_file(name, filename, revision=revision, **hub_options)
        except OSError:  # A missing file or an unreachable hub. A task that needs the value raises its own error.
            return None
        return path

    config_path = find_file("config.json")
    commit = None
    if not Path(name).is_dir():
        commit = extract_commit_hash(config_path or find_file("tokenizer_config.json"), None)
    config = _read_json(config_path)
    if not isinstance(model_type := config.get("model_type"), str):
        return Origin(commit)
    if model_type in CONFIG_MAPPING:
        config_class = CONFIG_MAPPING[model_type]
        config = {key: getattr(config_class, key, None) for key in ("is_encoder_decoder", DECODER_START_KEY)} | config
    if config.get("is_encoder_decoder") and config.get(DECODER_START_KEY) is None:
        config[DECODER_START_KEY] = _read_json(find_file("generation_config.json")).get(DECODER_START_KEY)
    return Origin(commit, config)


def find_origin(tokenizer: Any) -> Origin:
    """Return the metadata of a tokenizer object, from the directory or repository that it was loaded from."""
    from transformers.utils.hub import extract_commit_hash

    name = tokenizer.name_or_path
    if name and Path(name).is_dir():
        return read_origin(name)
    if not name or tokenizer.init_kwargs.get("is_local", True):
        return Origin()
    # The object does not record its revision, but the paths of its cached files contain the commit.
    paths = [value for key, value in tokenizer.init_kwargs.items() if key.endswith("_file") and isinstance(value, str)]
    commit = next(filter(None, (extract_commit_hash(path, None) for path in paths)), None)
    return Origin(commit, read_origin(name, commit).model_config)


def rotates_target(tokenizer: Any, origin: Origin) -> bool:
    """Return whether the decoder's input starts with the target's last token, as mBART's does."""
    if origin.model_config.get("is_encoder_decoder"):
        return origin.model_config["model_type"] in _ROTATING_MODEL_TYPES
    return type(tokenizer).__name__ in _ROTATING_TOKENIZER_CLASSES


def find_decoder_start_id(tokenizer: Any, origin: Origin, pad_id: int) -> int | None:
    """Return the fixed id that starts the decoder's input, or None if it cannot be determined."""
    config = origin.model_config
    if config.get("is_encoder_decoder"):
        decoder_config = config.get("decoder") or {}
        candidates = [config.get(DECODER_START_KEY), decoder_config.get("bos_token_id"), config.get("bos_token_id")]
        return next((token_id for token_id in candidates if isinstance(token_id, int)), None)
    if isinstance(saved_id := tokenizer.init_kwargs.get(DECODER_START_KEY), int):
        return saved_id
    if attribute := _START_ATTRIBUTE_BY_TOKENIZER_CLASS.get(type(tokenizer).__name__):
        family_id: int | None = getattr(tokenizer, attribute)
        return family_id
    # T5X's convention applies if the model has no pretrained decoder, or if there is no other start token.
    # Otherwise the tokenizer is ambiguous: BART's and RoBERTa's are identical.
    has_start_token = tokenizer.bos_token is not None or tokenizer.cls_token is not None
    return pad_id if config or not has_start_token else None


def _read_json(path: str | None) -> dict[str, Any]:
    try:
        content = json.loads(Path(path).read_bytes()) if path else {}
    except ValueError:  # An unrelated config.json can share a directory with a bare vocabulary.
        return {}
    return content if isinstance(content, dict) else {}
