"""Encodes raw inputs with the task and the tokenizer of a published version, for `Dataset.encode`."""

from .input_encoder import load_input_encoder

__all__ = ["load_input_encoder"]
