"""The `masked_lm` task: BERT's pretraining data. A row is a document with one sentence per line."""

from typing import ClassVar, Literal, override

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from ...dataset.errors import ConfigError
from ...dataset.ragged import Array, Padded, Ragged, compute_local_indices, compute_offsets
from ..columns import Columns
from ..config.sections import ColumnName, ColumnNames, Fraction
from ..hashing import mix_keys, to_unit_interval
from ..readers.batch import Batch, flatten_column_names
from ..tokenizer.tokenizer import Tokenizer
from .base import PRETRAINING_RATIOS, Records, Task, padded_inputs, repeat_rows
from .encode import divide_token_budget
from .masking import apply_masking, choose_positions, draw_random_bits
from .packing import pack_greedily, split_lengths

_MAX_PAIRING_ROUNDS = 16


class MaskedLM(Task):
    text: ColumnNames = "text"
    """The document column: a name, a zero-based index, or a list of columns to join."""
    next_sentence: bool = True
    """Whether to write sentence pairs with next-sentence labels. False splits documents into full sequences."""
    mask_rate: Fraction = 0.15
    """The fraction of tokens to predict. 0 disables masking, for dynamic masking at training time."""
    max_predictions: int | None = Field(None, ge=1)
    """The maximum number of predictions in a record. Default: `mask_rate` times `max_length`, rounded up."""
    whole_word: bool = False
    """Whether to mask all tokens of a word together."""
    dupe_factor: int = Field(1, ge=1, le=100)
    """How many times each document is used, each time with different boundaries and masks."""
    short_sequence_rate: Fraction = 0.1
    """With `next_sentence`, the fraction of pairs that have a random, shorter target length."""

    default_ratios = PRETRAINING_RATIOS
    default_row: ClassVar[Literal["line", "paragraph"]] = "paragraph"
    folds_groups = False

    @override
    def columns(self) -> list[ColumnName]:
        return flatten_column_names(self.text)

    @override
    def tokenize(self, batch: Batch, tokenizer: Tokenizer) -> Columns:
        if self.mask_rate and tokenizer.spec.mask_id is None:
            raise ConfigError("tokenizer: it has no mask token. Use another tokenizer, or set task.mask_rate: 0.")
        text = batch.text(self.text)
        batch.leave_out_empty(text)
        lines = text
        if prefix := tokenizer.spec.word_prefix:  # Whitespace produces tokens, so replace a line break by a space.
            lines = pc.replace_substring_regex(pc.ascii_trim_whitespace(text), r"\s*\n\s*", "\n" + prefix)
        lines = pc.split_pattern(lines, "\n")
        sentences = tokenizer.encode(lines.flatten())
        offsets = lines.offsets.to_numpy().astype(np.int64)
        sentences = _strip_template_tokens(sentences, offsets, tokenizer)
        ids = Ragged(sentences.values, sentences.offsets[offsets])
        batch.drop_rows(ids.lengths == 0, "its text produces no tokens.", "empty")
        batch.drop_rows(
            (ids.lengths == 1) & self.next_sentence, "it has one token, and a sentence pair needs two.", "filtered"
        )
        is_nonempty = sentences.lengths > 0
        lengths = Ragged(sentences.lengths[is_nonempty].astype(np.int32), compute_offsets(is_nonempty)[offsets])
        return Columns(ids=ids, sentence_lengths=lengths, content=text)

    @override
    def weights(self, rows: Columns, tokenizer: Tokenizer) -> Array:
        record_counts = -(-rows["ids"].lengths // self._get_token_budget(tokenizer))
        weights: Array = record_counts * self.max_length * self.dupe_factor
        return weights

    @override
    def expand(self, rows: Columns, tokenizer: Tokenizer) -> Columns:
        copies = repeat_rows(rows, np.full(len(rows), self.dupe_factor))
        ids, token_budget = copies["ids"], self._get_token_budget(tokenizer)
        if self.next_sentence:
            counts, lengths, first_lengths = self._split_into_pairs(
                copies["sentence_lengths"], mix_keys(copies["key"], copies["part"]), token_budget
            )
        else:
            counts, first_lengths = split_lengths(ids.lengths, token_budget)
            lengths = first_lengths
        examples = repeat_rows(copies, counts, "ids", "sentence_lengths")
        parts = examples["part"] * self.dupe_factor + np.repeat(copies["part"], counts)
        # `seed` is a column of its own because `output.shuffle: false` overwrites `key`.
        examples = examples.add(part=parts, seed=mix_keys(examples["key"], parts))
        examples = examples.add(ids=Ragged.from_lengths(ids.values, lengths), first=first_lengths.astype(np.int32))
        return examples.where(lengths > 1) if self.next_sentence else examples  # A pair needs two tokens.

    @override
    def records(self, examples: Columns, tokenizer: Tokenizer) -> Records:
        generator = np.random.PCG64(int(examples["seed"][0]))
        if self.next_sentence:
            first, second, is_random = _swap_second_sequences(examples, self._get_token_budget(tokenizer), generator)
            ids = tokenizer.add_special_tokens(first, second)
            segments = tokenizer.compute_segment_ids(ids, first.lengths)
        else:
            ids = tokenizer.add_special_tokens(examples["ids"])
            segments = tokenizer.compute_segment_ids(ids)
        predictions: Records = {}
        if self.mask_rate:
            ids, predictions = self._mask_tokens(ids, tokenizer, generator)
        features = padded_inputs(ids, segments, self.max_length, tokenizer) | predictions
        return features | {"next_sentence_labels": is_random[:, None]} if self.next_sentence else features

    def _get_token_budget(self, tokenizer: Tokenizer) -> int:
        return tokenizer.get_token_budget(self.max_length, sequence_count=1 + self.next_sentence)

    def _split_into_pairs(self, sentences: Ragged, keys: Array, token_budget: int) -> tuple[Array, Array, Array]:
        """Split documents into pairs of at most `token_budget` tokens, at the boundaries of `sentences`.

        Return the pair count of each document, the length of each pair, and the length of its first sequence.
        """
        piece_counts, sizes = split_lengths(sentences.values, max(token_budget // 2, 1))
        # Only a sentence that exceeds the budget is split.
        is_whole = np.repeat(sentences.values <= token_budget, piece_counts)
        is_start = ~is_whole | (compute_local_indices(piece_counts) == 0)
        sizes = np.add.reduceat(sizes, np.flatnonzero(is_start))
        document_offsets = compute_offsets(is_start)[compute_offsets(piece_counts)[sentences.offsets]]

        random_keys = mix_keys(
            np.repeat(keys, np.diff(document_offsets)), compute_local_indices(np.diff(document_offsets))
        )
        short_limits = 2 + (to_unit_interval(mix_keys(random_keys, 1)) * (token_budget - 1)).astype(np.int64)
        run_starts = pack_greedily(
            sizes,
            document_offsets,
            np.where(to_unit_interval(random_keys) < self.short_sequence_rate, short_limits, token_budget),
        )
        offsets, counts = compute_offsets(sizes), np.diff(run_starts, append=len(sizes))
        lengths, split_fractions = (
            offsets[run_starts + counts] - offsets[run_starts],
            to_unit_interval(mix_keys(random_keys[run_starts], 2)),
        )
        between_sentences = (
            offsets[run_starts + 1 + (split_fractions * (counts - 1)).astype(np.int64)] - offsets[run_starts]
        )
        within_sentence = 1 + (split_fractions * (lengths - 1)).astype(np.int64)
        first_lengths = np.where(counts > 1, between_sentences, within_sentence)
        return np.diff(np.searchsorted(run_starts, document_offsets)), lengths, first_lengths

    def _mask_tokens(self, ids: Ragged, tokenizer: Tokenizer, generator: np.random.PCG64) -> tuple[Ragged, Records]:
        max_predictions = self.max_predictions or int(np.ceil(round(self.max_length * self.mask_rate, 6)))
        target_counts = np.clip(np.round(ids.lengths * self.mask_rate), 1, max_predictions).astype(np.int64)
        continues_word = tokenizer.continues_word[ids.values] if self.whole_word else None
        positions = choose_positions(
            Ragged(~tokenizer.is_special_token[ids.values], ids.offsets), continues_word, target_counts, generator
        )
        offsets = np.searchsorted(positions, ids.offsets)
        counts = np.diff(offsets)
        return Ragged(apply_masking(ids.values, positions, tokenizer, generator), ids.offsets), {
            "masked_lm_positions": Padded(
                Ragged(positions - np.repeat(ids.offsets[:-1], counts), offsets), max_predictions
            ),
            "masked_lm_ids": Padded(Ragged(ids.values[positions], offsets), max_predictions),
            "masked_lm_weights": (np.arange(max_predictions) < counts[:, None]).astype(np.float32),
        }


def _strip_template_tokens(sentences: Ragged, document_offsets: Array, tokenizer: Tokenizer) -> Ragged:
    """Return `sentences` without the special tokens at the start and end of each document, which records add."""
    documents = Ragged(sentences.values, sentences.offsets[document_offsets])
    leading, trailing = tokenizer.count_template_tokens(documents)
    if not (leading.any() or trailing.any()):
        return sentences
    run_lengths = np.stack([leading, documents.lengths - leading - trailing, trailing], axis=1)
    return sentences.filter(np.repeat(np.tile([False, True, False], len(documents)), run_lengths.ravel()))


def _pair_across_documents(candidates: Array, document_ids: Array) -> Array:
    """Return each example's partner index: a nearby entry of `candidates` from another document, or its own."""
    partners = np.arange(len(document_ids))
    for round_index in range(_MAX_PAIRING_ROUNDS):
        pending = candidates[round_index % 2 :]  # Alternate the alignment, so that a failed pair is not retried.
        left, right = pending[: len(pending) // 2 * 2].reshape(-1, 2).T
        is_valid = document_ids[left] != document_ids[right]
        partners[left[is_valid]], partners[right[is_valid]] = right[is_valid], left[is_valid]
        candidates = candidates[partners[candidates] == candidates]
        if len(candidates) < 2:
            break
    return partners


def _swap_second_sequences(
    examples: Columns, token_budget: int, generator: np.random.PCG64
) -> tuple[Ragged, Ragged, Array]:
    """Swap the second sequences of half of `examples`. Return both sequences and a mask of the swapped rows.

    A shuffled batch is a random sample of the corpus, so the corpus need not be in memory. Sequences of similar length
    are swapped, so that few tokens are truncated and the length does not reveal the label.
    """
    ids, first_lengths = examples["ids"], examples["first"]
    second_lengths = ids.lengths - first_lengths
    random_bits = draw_random_bits(generator, len(ids))
    candidates = np.flatnonzero(random_bits < 1 << 31)
    candidates = candidates[np.lexsort([random_bits[candidates], second_lengths[candidates]])]
    partners = _pair_across_documents(candidates, examples["example_id"])
    first_limits = divide_token_budget(first_lengths, second_lengths[partners], token_budget, prefer_first=True)
    second = ids.gather_spans(
        (ids.offsets[:-1] + first_lengths)[partners], np.minimum(second_lengths[partners], token_budget - first_limits)
    )
    return ids.cut_to(first_limits), second, (partners != np.arange(len(ids))).view(np.uint8)
