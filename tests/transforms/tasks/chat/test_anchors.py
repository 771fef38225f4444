"""Masks from the positions of special tokens equal those from separately encoded segments or from offsets."""

import copy
import random

import numpy as np
import pytest
from support.builds import load_reference_tokenizer
from support.chat import CHATML, generate_content, make_conversation, run_conversations
from support.tokenization import BERT, ROBERTA, SMOLLM2, T5, convert_tokenizer

from tokenbeam.transforms.tasks.chat import encoding


@pytest.mark.parametrize("header_end", ["\n", ":", ": ", ":中"])
@pytest.mark.parametrize(
    ("name", "start_token", "stop_token"),
    [
        (SMOLLM2, "<|im_start|>", "<|im_end|>"),
        (ROBERTA, "<s>", "<mask>"),  # It trims offsets, and <mask> strips the spaces before it.
        (T5, "<pad>", "</s>"),  # It prefixes each text with a space, and merges unknown characters.
        (BERT, "[CLS]", "[SEP]"),
    ],
)
def test_anchored_masks_equal_masks_without_anchors(monkeypatch, name, start_token, stop_token, header_end):
    reference = copy.copy(load_reference_tokenizer(name))
    template = CHATML.replace("<|im_start|>", start_token).replace("<|im_end|>", stop_token)
    reference.chat_template = template.replace("'\n'", f"'{header_end}'").replace(
        "assistant\n", f"assistant{header_end}"
    )
    tokenizer, generator = convert_tokenizer(reference), random.Random(name)
    conversations = [
        make_conversation(*(generate_content(generator) for _ in range(generator.randint(2, 5)))) for _ in range(200)
    ]
    compute_masks, valid_counts = encoding.compute_anchored_masks, []

    def invalidate_masks(*arguments):
        masks, is_valid = compute_masks(*arguments)
        valid_counts.append(is_valid.sum())
        return masks, np.zeros_like(is_valid)

    actual = run_conversations(tokenizer, *conversations)
    monkeypatch.setattr(encoding, "compute_anchored_masks", invalidate_masks)
    assert actual == run_conversations(tokenizer, *conversations)
    assert len(actual.records) > 100
    assert valid_counts[0] > 100 or header_end != "\n"
