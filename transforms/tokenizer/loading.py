"""Loads a tokenizer once, at launch, with transformers, whose ids are the reference."""

import copy
import itertools
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from ...dataset import storage
from ...dataset.errors import ConfigError
from ..config.sections import TokenizerOptions
from .export import export_tokenizer, reject_credentials
from .origin import MODEL_CONFIG_FILES, Origin, find_decoder_start_id, find_origin, read_origin, rotates_target
from .spec import TemplateSlot, TokenizerSpec

_TOKENIZER_FILES = (".json", ".txt", ".model", ".jinja", ".py", ".bpe", ".tiktoken")
_CHAT_TEMPLATE_DIRECTORY = "additional_chat_templates"
_HUB_OPTIONS = ("subfolder", "cache_dir", "local_files_only")
_ORIGIN_ATTRIBUTE = "_tokenbeam_origin"
"""Set by `load_tokenizer`, since the files downloaded from a bucket are deleted before `save_tokenizer` runs."""
_CONVENTIONAL_TOKEN_NAMES = {
    "bos_token": ["<s>", "<bos>", "<|begin_of_text|>"],
    "eos_token": ["</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>"],
    "sep_token": ["[SEP]"],
    "pad_token": ["[PAD]", "<pad>"],
    "unk_token": ["[UNK]", "<unk>"],
    "mask_token": ["[MASK]", "<mask>"],
}


def load_tokenizer(options: TokenizerOptions) -> Any:
    """Return the transformers tokenizer that `options` names."""
    try:
        if storage.is_local(options.name):
            return _load_with_origin(options.name, options)
        with tempfile.TemporaryDirectory() as directory:
            return _load_with_origin(_download_tokenizer(options.name, directory), options)
    except ConfigError:
        raise
    except Exception as error:  # transformers and the hub's client raise many exception types.
        raise ConfigError(
            f"tokenizer: {options.name} cannot be loaded. {_explain_load_error(error, options)}"
        ) from error


def save_tokenizer(
    tokenizer: Any, options: TokenizerOptions, directory: Path, *, is_chat: bool | None = None
) -> TokenizerSpec:
    """Save a copy for `AutoTokenizer.from_pretrained`, and describe the tokenizer for the workers.

    `is_chat` is whether the records are rendered conversations. If it is None, they are assumed to be
    if the tokenizer has a chat template. `tokenizer` is not modified.
    """
    import tokenizers
    import transformers

    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ConfigError(
            f"tokenizer: {options.name} ({type(tokenizer).__name__}) has no `tokenizers` backend. Use a fast tokenizer."
        )
    reject_credentials(tokenizer)
    components = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    if components["model"].get("dropout"):
        components["model"]["dropout"] = None
    backend_json = json.dumps(components, ensure_ascii=False, separators=(",", ":"))
    backend = tokenizers.Tokenizer.from_str(backend_json)  # Only for probes: loading rounds a Unigram model's scores.
    eos_id = _get_first_id(tokenizer.eos_token_id, tokenizer.sep_token_id)
    pad_id = _get_first_id(tokenizer.pad_token_id, eos_id) or 0
    single, pair, target = _probe_templates(tokenizer, backend)
    origin = getattr(tokenizer, _ORIGIN_ATTRIBUTE, None) or find_origin(tokenizer)
    if is_rotated := rotates_target(tokenizer, origin):
        decoder_start_id = target[-1].token_id if target and target[-1].sequence_index is None else eos_id
    else:
        decoder_start_id = find_decoder_start_id(tokenizer, origin, pad_id)
    templates = tokenizer.chat_template or {}
    spec = TokenizerSpec(
        backend=backend_json,
        single_template=single,
        pair_template=pair,
        target_template=target,
        split_special_tokens=options.split_special_tokens,
        truncates_left=tokenizer.truncation_side == "left",
        vocab_size=max(backend.get_vocab().values()) + 1,
        pad_id=pad_id,
        eos_id=eos_id,
        decoder_start_id=decoder_start_id,
        unknown_id=tokenizer.unk_token_id if tokenizer.unk_token_id != eos_id else None,
        mask_id=tokenizer.mask_token_id,
        special_tokens={token["content"]: token["id"] for token in components["added_tokens"] if token["special"]},
        word_prefix=""
        if _encode_text(backend, "a b") == _encode_text(backend, "a") + _encode_text(backend, "b")
        else " ",
        chat_templates=templates if isinstance(templates, dict) else {"default": templates},
        named_tokens={name: text for name, text in tokenizer.special_tokens_map.items() if isinstance(text, str)},
        libraries={"transformers": transformers.__version__, "tokenizers": tokenizers.__version__},
        name=options.name,
        commit=origin.commit,
    )
    export_tokenizer(tokenizer, spec, directory, is_chat=is_chat is not False, has_fixed_start=not is_rotated)
    return spec


def _load_with_origin(name: str, options: TokenizerOptions) -> Any:
    from transformers.utils.hub import resolve_revision

    hub_options: dict[str, Any] = {key: options.options[key] for key in _HUB_OPTIONS if key in options.options}
    revision = options.revision
    if not os.path.isabs(name):  # Resolve a branch once, so that all files come from the recorded commit.
        cache_options = {key: value for key, value in hub_options.items() if key != "subfolder"}
        revision = resolve_revision(name, revision, **cache_options)
    tokenizer = _load_from_source(name, revision, options)
    origin = read_origin(str(Path(name).parent) if os.path.isfile(name) else name, revision, **hub_options)
    if os.path.exists(name) and not origin.model_config and _is_bert_vocabulary(_find_tokenizer_path(name)):
        origin = Origin(model_config={"model_type": "bert"})
    setattr(tokenizer, _ORIGIN_ATTRIBUTE, origin)
    return tokenizer


def _find_tokenizer_path(name: str) -> Path:
    """Return the file or directory to load for `name`: a directory only if it has a config file."""
    path = Path(name)
    if path.is_dir() and not any(path.glob("*config.json")):
        path = next((file for file in (path / "tokenizer.json", path / "vocab.txt") if file.exists()), path)
    if path.is_file() and path.name == "tokenizer.json" and path.with_name("tokenizer_config.json").exists():
        path = path.parent
    return path


def _is_bert_vocabulary(path: Path) -> bool:
    return path.is_file() and path.suffix != ".json"


def _load_from_source(name: str, revision: str | None, options: TokenizerOptions) -> Any:
    from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerFast

    path = _find_tokenizer_path(name)
    if path.is_file() and path.suffix == ".json":
        return PreTrainedTokenizerFast(tokenizer_file=str(path), **_infer_special_tokens(path) | options.options)
    if _is_bert_vocabulary(path):
        words = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        if {"[UNK]", "[CLS]", "[SEP]"} - set(words) and "unk_token" not in options.options:
            raise ConfigError(f"tokenizer: {name} is not a BERT vocabulary: it lacks [UNK], [CLS] or [SEP].")
        is_cased = any(word.isascii() and word.isalpha() and not word.islower() for word in words)
        vocab = {word: index for index, word in enumerate(words)}
        return BertTokenizer(vocab=vocab, **{"do_lower_case": not is_cased, **options.options})
    if os.path.isabs(name) and not path.is_dir():
        raise ConfigError(f"tokenizer: {name} does not exist. Paths in a config are relative to the config.")
    tokenizer = AutoTokenizer.from_pretrained(
        str(path), revision=revision, trust_remote_code=options.trust_remote_code, **options.options
    )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # The directory has only a model config.
        raise ConfigError(f"tokenizer: {name} has no vocabulary. Save the tokenizer there with save_pretrained.")
    return tokenizer


def _infer_special_tokens(path: Path) -> dict[str, Any]:
    """Return `pad_token`, `eos_token` and so on for the bare tokenizer.json at `path`, by their conventional names."""
    from tokenizers import Tokenizer

    tokens = Tokenizer.from_file(str(path)).get_added_tokens_decoder().values()
    special_tokens = {token.content: token for token in tokens if token.special}
    return {
        role: special_tokens[name]
        for role, names in _CONVENTIONAL_TOKEN_NAMES.items()
        for name in reversed(names)
        if name in special_tokens
    }


def _download_tokenizer(uri: str, directory: str) -> str:
    """Download the tokenizer files at `uri`, without model weights, to `directory`. Return the path to load."""
    if storage.stat(uri):
        parent, _, name = uri.rpartition("/")
        if not storage.stat(f"{parent}/tokenizer_config.json") or name != "tokenizer.json":
            Path(directory, name).write_bytes(storage.read(uri))
            for config_name in MODEL_CONFIG_FILES:
                if storage.stat(f"{parent}/{config_name}"):
                    Path(directory, config_name).write_bytes(storage.read(f"{parent}/{config_name}"))
            return f"{directory}/{name}"
        uri = parent
    uri = uri.rstrip("/")
    for entry in storage.walk(uri):
        subdirectory, _, name = entry.path[len(uri) + 1 :].rpartition("/")
        if name.endswith(_TOKENIZER_FILES) and subdirectory in ("", _CHAT_TEMPLATE_DIRECTORY):
            Path(directory, subdirectory).mkdir(exist_ok=True)
            Path(directory, subdirectory, name).write_bytes(storage.read(entry.path))
    if not os.listdir(directory):
        raise ConfigError(f"tokenizer: there is no tokenizer at {uri}.")
    return directory


def _explain_load_error(error: Exception, options: TokenizerOptions) -> str:
    if "trust_remote_code" in str(error):
        return "It requires custom code. If you trust that code, set tokenizer.trust_remote_code: true."
    cause = str(error).strip().partition("\n")[0]
    if storage.is_local(options.name) and not os.path.isabs(options.name):
        return f"Check the name and revision on the Hugging Face hub; a private one needs HF_TOKEN. ({cause})"
    return f"Use a directory written by save_pretrained, a tokenizer.json or a vocab.txt. ({cause})"


def _probe_templates(
    tokenizer: Any, backend: Any
) -> tuple[list[TemplateSlot], list[TemplateSlot], list[TemplateSlot] | None]:
    """Return the templates of a text, a pair and a target. Modifies `backend`, a copy of the tokenizer's own."""
    if not hasattr(tokenizer, "_switch_to_target_mode"):
        single = _probe_template(backend, 1)
        return single, _probe_template(backend, 2), single
    probe = copy.copy(tokenizer)  # Switching modes sets attributes and replaces the backend's post-processor.
    probe._tokenizer = backend
    for key in ("src_lang", "tgt_lang"):
        code = getattr(tokenizer, key, None)
        if code is not None and backend.token_to_id(code) is None:
            raise ConfigError(
                f"tokenizer.options.{key}: {code!r} is not a language code of this tokenizer. Use one from its "
                "model card, such as de_DE for mBART or deu_Latn for NLLB."
            )
    probe._switch_to_input_mode()
    single, pair = _probe_template(backend, 1), _probe_template(backend, 2)
    if getattr(tokenizer, "tgt_lang", "") is None:  # transformers would substitute the source language.
        return single, pair, None
    probe._switch_to_target_mode()
    return single, pair, _probe_template(backend, 1)


def _probe_template(backend: Any, sequence_count: int) -> list[TemplateSlot]:
    """Return the template of `backend` for `sequence_count` texts, by encoding a probe."""
    encoding = backend.encode(*["a b"] * sequence_count)
    slots = [
        TemplateSlot(sequence_index, token_id if sequence_index is None else 0, segment_id)
        for sequence_index, token_id, segment_id in zip(
            encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True
        )
    ]
    runs = itertools.groupby(slots)
    template = [element for slot, run in runs for element in (run if slot.sequence_index is None else [slot])]
    if [slot.sequence_index for slot in template if slot.sequence_index is not None] != list(range(sequence_count)):
        raise ConfigError("tokenizer: its template reorders or repeats the input texts. Use another tokenizer.")
    return template


def _encode_text(backend: Any, text: str) -> list[int]:
    ids: list[int] = backend.encode(text, add_special_tokens=False).ids
    return ids


def _get_first_id(*ids: int | None) -> int | None:
    return next((token_id for token_id in ids if token_id is not None), None)
