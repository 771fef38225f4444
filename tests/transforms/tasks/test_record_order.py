"""Every contiguous range of shuffled records is an unbiased sample, and unshuffled records keep the input order."""

import numpy as np
import pytest
from support.tokenization import load_small_tokenizer

from tokenbeam.dataset.ragged import Ragged, compute_offsets
from tokenbeam.transforms.columns import Columns
from tokenbeam.transforms.hashing import mix_keys
from tokenbeam.transforms.tasks import parse_task

SHORT_TOKEN, LONG_TOKEN = 10, 11


def write_records(lengths, token_ids, *, shuffle=True, **task_options):
    """Return each feature as a matrix. Document `i` repeats `token_ids[i]` `lengths[i]` times."""
    task, example_ids = parse_task(task_options), np.arange(len(lengths))
    ids = Ragged.from_lengths(np.repeat(token_ids, lengths).astype(np.uint16), lengths)
    rows = Columns(ids=ids, example_id=example_ids, key=mix_keys(0, example_ids))
    if task.type == "masked_lm":
        rows = rows.add(sentence_lengths=Ragged(np.full(lengths.sum() // 4, 4), compute_offsets(lengths // 4)))
    examples = task.expand(rows, load_small_tokenizer())
    examples = examples.add(key=mix_keys(examples["key"], examples.get("part", 0)))
    order = np.argsort(examples["key"]) if shuffle else np.arange(len(examples))
    batches = [task.records(batch, load_small_tokenizer()) for batch in task.arrange(examples, order)]
    features = {"input_ids": np.concatenate([batch["input_ids"].rows.to_dense(task.max_length) for batch in batches])}
    if "next_sentence_labels" in batches[0]:
        features["next_sentence_labels"] = np.concatenate([batch["next_sentence_labels"] for batch in batches])
    return features


def assert_uniform_over_deciles(values):
    """Assert that each decile's mean is within 4 standard errors of the mean, as for an independent sample."""
    decile_means = np.array([decile.mean() for decile in np.array_split(values, 10)])
    standard_error = values.std() / np.sqrt(len(values) / 10)
    assert np.abs(decile_means - values.mean()).max() < 4 * standard_error, decile_means


def make_documents(long_length, long_count):
    random = np.random.default_rng(0)
    is_long = random.permutation(40_000) < long_count
    lengths = np.where(is_long, long_length, 8) + 4 * random.integers(0, 6, len(is_long))
    return lengths, np.where(is_long, LONG_TOKEN, SHORT_TOKEN)


@pytest.mark.parametrize("packing", ["best_fit", "concat", "none"])
@pytest.mark.parametrize(("long_length", "long_count"), [(200, 3000), (40_000, 15)])
def test_long_documents_are_uniformly_distributed(packing, long_length, long_count):
    features = write_records(
        *make_documents(long_length, long_count), type="causal_lm", max_length=256, packing=packing
    )
    assert_uniform_over_deciles((features["input_ids"] == LONG_TOKEN).mean(axis=1))


def test_masked_lm_documents_and_labels_are_uniformly_distributed():
    features = write_records(*make_documents(40_000, 15), type="masked_lm", max_length=64, mask_rate=0, dupe_factor=2)
    assert_uniform_over_deciles((features["input_ids"] == LONG_TOKEN).mean(axis=1))
    assert_uniform_over_deciles(features["next_sentence_labels"][:, 0])


def test_unshuffled_best_fit_orders_records_by_first_document():
    lengths, token_ids = np.array([1, 4, 2, 3, 2]), np.arange(1, 6)
    features = write_records(lengths, token_ids, shuffle=False, type="causal_lm", max_length=4)
    assert features["input_ids"].tolist() == [[1, 4, 4, 4], [2, 2, 2, 2], [3, 3, 5, 5]]


@pytest.mark.parametrize("packing", ["best_fit", "concat"])
def test_shuffling_preserves_every_token(packing):
    lengths, token_ids = np.random.default_rng(0).integers(1, 40, 300), np.arange(1, 301)
    input_ids = write_records(lengths, token_ids, type="causal_lm", max_length=16, packing=packing)["input_ids"]
    assert np.bincount(input_ids.ravel())[1:].tolist() == lengths.tolist()
