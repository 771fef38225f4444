"""Trains a tokenizer with the structure of Llama 2's, so that the benchmarks require no gated model."""

import json
from pathlib import Path
from random import Random

from benchmarks.corpus import create_if_missing, load_sentences

VOCABULARY_SIZE = 32_000
_SENTENCE_COUNT = 100_000
_MAX_SPACE_RUN_LENGTH = 16


def ensure_sentencepiece_tokenizer(corpus_directory: Path) -> Path:
    """Returns the directory of a `LlamaTokenizer`: BPE with byte fallback, and no split before the merges."""

    def train_tokenizer(directory: Path) -> None:
        from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers
        from transformers import LlamaTokenizer

        reserved_tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        # As in Llama 2, runs of spaces have tokens, digits do not merge, and letters merge only with letters.
        space_merges = [("▁" * length, "▁") for length in range(1, _MAX_SPACE_RUN_LENGTH)]
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Metaspace(), pre_tokenizers.Split(Regex(r"\d|▁?\p{L}+"), "isolated")]
        )
        trained_size = VOCABULARY_SIZE - len(reserved_tokens) - len(space_merges)
        tokenizer.train_from_iterator(
            Random(0).sample(load_sentences(corpus_directory, "english"), _SENTENCE_COUNT),
            trainers.BpeTrainer(vocab_size=trained_size, show_progress=False),
        )
        model = json.loads(tokenizer.to_str())["model"]
        tokens = [*reserved_tokens, *map("".join, space_merges), *sorted(model["vocab"], key=model["vocab"].get)]
        vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
        merges = [*map(tuple, model["merges"]), *space_merges]
        LlamaTokenizer(vocab=vocabulary, merges=merges, add_bos_token=True).save_pretrained(directory)

    return create_if_missing(corpus_directory / "sentencepiece-bpe", train_tokenizer)
