"""Finds the rows that contain an n-gram of a benchmark.

An n-gram is `ngram` consecutive words of one text of an item, or the whole text if that is shorter. It matches wherever
consecutive whole words of a row have the same characters, so `Janet's` equals `Janets`, and `1,000` equals `1000`.
"""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import orjson
import pyarrow.compute as pc
import xxhash

from ...dataset.curation_summary import BenchmarkSummary
from ...dataset.errors import ConfigError, format_value
from ...dataset.ragged import Array, Ragged, compute_offsets
from ..columns import Columns, deserialize_batch, serialize_batch, view_bytes
from ..config.decontamination import DecontaminationOptions
from ..hashing import compute_digest
from .benchmark_items import ItemBlock, add_benchmark_context, read_items
from .phrase_set import NOT_FOUND, PhraseSet, pack_phrases
from .words import IDEOGRAPHS, KANA, SOUTHEAST_ASIAN_LETTERS, Words, split_words

MAX_BENCHMARK_BYTES = 100_000_000
"""The limit on the text of all benchmarks. Each worker process holds an index of three to six times that size."""

_WORD_WEIGHT = 12
_CHARACTERS_PER_WORD = {IDEOGRAPHS: 2, KANA: 3, SOUTHEAST_ASIAN_LETTERS: 4}
"""How many characters of a script without spaces count as one of the `ngram` words. Each divides `_WORD_WEIGHT`."""


class Match(NamedTuple):
    """The item that a row quotes."""

    benchmark: str
    file: str
    """The file's path below the root of the benchmark's paths."""
    position: int
    """The item's line number, or its row number in a format without lines."""


@dataclass(frozen=True, eq=False)
class BenchmarkIndex:
    digest: str
    """Identifies the results of `find_matches`. The files' directory and their unused columns have no effect."""
    summaries: dict[str, BenchmarkSummary]
    ngrams: PhraseSet
    files: list[tuple[str, str]]
    """The benchmark and the name of each file that has an n-gram."""
    texts: Columns
    """For each text that has an n-gram: its `start` in `ngrams.characters`, `file_index` and `position`."""

    def find_matches(self, words: Words) -> dict[int, Match]:
        """Return, by index, the texts of `words` that contain an n-gram.

        The match is the text's first n-gram, and the first item that has it, in the order of benchmark names and paths.
        """
        starts = self.ngrams.find_first(words)
        rows = np.flatnonzero(starts != NOT_FOUND)
        texts = self.texts.take(np.searchsorted(self.texts["start"], starts[rows], "right") - 1)
        files = map(self.files.__getitem__, texts["file_index"].tolist())
        matches = zip(rows.tolist(), files, texts["position"].tolist(), strict=True)
        return {row: Match(benchmark, file_name, position) for row, (benchmark, file_name), position in matches}

    def to_bytes(self) -> bytes:
        summaries = {name: summary.model_dump() for name, summary in self.summaries.items()}
        arrays = {
            "header": np.frombuffer(orjson.dumps([self.digest, summaries, self.files]), np.uint8),
            "characters": self.ngrams.characters,
            "filters": self.ngrams.filters.values,
            "filter_offsets": self.ngrams.filters.offsets,
            "tables": self.ngrams.tables.values,
            "table_offsets": self.ngrams.tables.offsets,
            **self.texts.columns,
        }
        single_row = Columns(**{name: Ragged.from_matrix(array[None]) for name, array in arrays.items()})
        return bytes(serialize_batch(single_row.to_arrow()))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the index that `to_bytes` serialized. Its arrays are views of `data`."""
        arrays = {name: column.values for name, column in Columns.from_arrow([deserialize_batch(data)]).columns.items()}
        digest, summaries, files = orjson.loads(arrays.pop("header").tobytes())
        ngrams = PhraseSet(
            arrays.pop("characters"),
            Ragged(arrays.pop("filters"), arrays.pop("filter_offsets")),
            Ragged(arrays.pop("tables"), arrays.pop("table_offsets")),
        )
        summaries = {name: BenchmarkSummary(**summary) for name, summary in summaries.items()}
        return cls(digest, summaries, ngrams, [(name, file_name) for name, file_name in files], Columns(**arrays))


def read_benchmarks(options: DecontaminationOptions, output_directories: list[str]) -> BenchmarkIndex:
    """Read and index the benchmarks of `options`. No file in `output_directories` is read."""
    builder = _IndexBuilder(options)
    for name, benchmark in sorted(options.files.items()):
        with add_benchmark_context(name):
            builder.add_benchmark(name, read_items(benchmark, options.text, output_directories))
    return builder.build()


class _IndexBuilder:
    def __init__(self, options: DecontaminationOptions) -> None:
        self._options = options
        self._summaries: dict[str, BenchmarkSummary] = {}
        self._file_indices: dict[tuple[str, str], int] = {}
        self._texts: list[Columns] = []
        self._characters = bytearray()
        self._ngrams = bytearray()
        self._input_bytes = 0

    def add_benchmark(self, name: str, blocks: Iterator[ItemBlock]) -> None:
        summary = self._summaries[name] = BenchmarkSummary(items=0, short_items=0, ignored_items=0)
        for block in blocks:
            self._input_bytes += len(view_bytes(block.texts).values)
            if self._input_bytes > MAX_BENCHMARK_BYTES:
                raise ConfigError(
                    f"at {format_value(block.file_name)}, the benchmarks exceed the limit of "
                    f"{MAX_BENCHMARK_BYTES // 10**6} MB of text. Name only their test files, and fewer columns."
                )
            item_word_counts = self._add_block(name, block)
            summary.items += len(item_word_counts)
            is_ignored = item_word_counts < self._options.min_words
            summary.ignored_items += int(is_ignored.sum())
            summary.short_items += int((~is_ignored & (item_word_counts < self._options.ngram)).sum())
        if not summary.items:
            raise ConfigError("its files have no rows. Check its paths, or remove it.")
        if summary.ignored_items == summary.items:
            raise ConfigError(
                f"none of its {summary.items:,} items has {self._options.min_words} words, so nothing can match. "
                "Check that decontaminate.text names the column of its questions, or lower decontaminate.ngram."
            )

    def _add_block(self, name: str, block: ItemBlock) -> Array:
        """Add the n-grams of `block`, and return the word count of each item's longest text."""
        words = split_words(block.texts)
        weights = Ragged(_compute_word_weights(words), words.hashes.offsets)
        word_counts = weights.sum_per_row() // _WORD_WEIGHT
        item_word_counts = np.zeros(len(block.positions), np.int64)
        np.maximum.at(item_word_counts, block.item_indices, word_counts)
        if (is_used := word_counts >= self._options.min_words).any():
            words, weights = split_words(block.texts.filter(is_used)), weights.take(is_used)
            boundaries = len(self._characters) + words.boundaries
            starts, ends = boundaries[np.stack(_list_ngrams(weights, self._options.ngram * _WORD_WEIGHT))]
            self._ngrams += pack_phrases(starts, ends - starts).data
            self._characters += words.characters[: words.boundaries[-1]].data
            file_index = self._file_indices.setdefault((name, block.file_name), len(self._file_indices))
            self._texts.append(
                Columns(
                    start=boundaries[weights.offsets[:-1]],
                    file_index=np.full(len(words), file_index),
                    position=block.positions[block.item_indices[is_used]].astype(np.int64),
                )
            )
        return item_word_counts

    def build(self) -> BenchmarkIndex:
        files, texts = list(self._file_indices), Columns.concatenate(self._texts)
        buffers = [self._characters, self._ngrams, *texts.columns.values()]
        # The version of Unicode determines the words of the rows.
        digest = compute_digest(unicodedata.unidata_version, files, *map(xxhash.xxh3_128_hexdigest, buffers))
        ngrams = PhraseSet.build(np.frombuffer(self._characters, np.uint8), np.frombuffer(self._ngrams, np.int64))
        return BenchmarkIndex(digest, self._summaries, ngrams, files, texts)


def _compute_word_weights(words: Words) -> Array:
    """Return `_WORD_WEIGHT` for each of `words`, or a fraction of it for a character of a script without spaces."""
    weights = np.full(len(words.hashes.values), _WORD_WEIGHT)
    candidates = np.flatnonzero(words.characters[words.boundaries[:-1]] >= 0xE0)  # From U+0800 on.
    candidate_words = words.to_arrow().take(candidates)
    for script, character_count in _CHARACTERS_PER_WORD.items():
        is_in_script = pc.match_substring_regex(candidate_words, f"^[{script}]").to_numpy(zero_copy_only=False)
        weights[candidates[is_in_script]] = _WORD_WEIGHT // character_count
    return weights


def _list_ngrams(weights: Ragged, ngram_weight: int) -> tuple[Array, Array]:
    """Return the start and end word index of each n-gram of the texts whose words have `weights`.

    An n-gram is the shortest run from a word that reaches `ngram_weight`, or a whole text that does not reach it.
    """
    cumulative_weights = compute_offsets(weights.values)
    ends = np.searchsorted(cumulative_weights, cumulative_weights[:-1] + ngram_weight)
    text_ends = np.repeat(weights.offsets[1:], weights.lengths)
    is_start = ends <= text_ends
    is_start[weights.offsets[:-1]] = True
    return np.flatnonzero(is_start), np.minimum(ends, text_ends)[is_start]
