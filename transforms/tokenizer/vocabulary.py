"""Queries of a backend's JSON, and in-place changes that are applied before an engine loads it."""

from typing import Any

_HIDDEN_NAME_FORMAT = "special token {} \x00"
_SCALE = 2.0**56
_UNKNOWN_PENALTY = 10.0
"""Both engines score an unknown character this far below the minimum score in the vocabulary."""


def list_matchable_tokens(components: dict[str, Any], *, parse_special: bool) -> list[dict[str, Any]]:
    """Return the added tokens of `components` that a text can match."""
    return [token for token in components["added_tokens"] if parse_special or not token["special"]]


def hide_special_tokens(components: dict[str, Any]) -> dict[str, Any]:
    """Rename the special tokens in the model vocabulary of `components`, such as `</s>`, so that no text matches."""
    model, vocab = components["model"], components["model"]["vocab"]
    if model["type"] == "BPE":  # BPE tokens come from merges, and no merge produces a special token.
        return components
    for token in components["added_tokens"]:
        token_id, name, hidden_name = token["id"], token["content"], _HIDDEN_NAME_FORMAT.format(token["id"])
        if not token["special"] or name == model.get("unk_token"):
            continue
        if isinstance(vocab, dict) and name in vocab:
            vocab[hidden_name] = vocab.pop(name)
        elif isinstance(vocab, list) and token_id < len(vocab):
            vocab[token_id][0] = hidden_name
        else:
            continue
        token |= {"content": hidden_name, "normalized": False}
    return components


def scale_scores(unigram: dict[str, Any]) -> bool:
    """Scale the scores of `unigram` to integers, and return whether that was possible without rounding.

    The engines' JSON parser misreads the last bit of many floats, and that bit decides how `-------` is split. Integers
    are parsed exactly, and scaling by a power of two does not change how sums round. The unknown-character penalty is
    scaled by giving the hidden unknown token the minimum score.
    """
    vocab, unknown_id = unigram["vocab"], unigram["unk_id"]
    if unknown_id is None or vocab[unknown_id][0] != _HIDDEN_NAME_FORMAT.format(unknown_id):
        return False
    scores = [score * _SCALE for _, score in vocab]
    scores[unknown_id] = min(scores) - _UNKNOWN_PENALTY * _SCALE
    if not all(score.is_integer() and -(2.0**63) < score <= 0 for score in scores):
        return False
    unigram["vocab"] = [(piece, int(score)) for (piece, _), score in zip(vocab, scores, strict=True)]
    return True
