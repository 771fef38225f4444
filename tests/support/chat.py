"""Conversations and tokenizers for the tests of the chat task."""

import functools
import itertools
import re

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.tokenization import convert_tokenizer, run_task

END = "<|im_end|>"
GENERATION_PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TURNS = "{% for m in messages %}<|im_start|>{{ m.role + '\n' + m.content }}<|im_end|>\n{% endfor %}"
CHATML = TURNS + GENERATION_PROMPT
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson(indent=1) }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>\n{% endfor %}"
) + GENERATION_PROMPT

_SPECIAL_TOKEN = re.compile(r"<[|｜][^\s<>]+>|<\w+\|>|\[/?INST\]")
_CONTENT_FRAGMENTS = [
    *["", " ", "\n", "\n\n", "\u3000", ":", "'s", "é", "中", "😀", "{0}", "\\", '"', "<", ">", "/think", "/no_think"],
    *["<think>", "</think>", "<think>\nR\n</think>\n\n", "<tool_response>", "</tool_response>", "<|im_end|>", "</s>"],
]


def generate_content(generator, fragments=()):
    """Return a word, sometimes with or replaced by `fragments` or other text on which templates branch."""
    parts = [generator.choice(["Yes", "no", "deed", "42"])]
    for _ in range(generator.choice([0, 0, 0, 1, 1, 2])):
        index = generator.randint(0, len(parts))
        pool = fragments if fragments and generator.random() < 0.5 else _CONTENT_FRAGMENTS
        parts[index : index + generator.randint(0, 1)] = [generator.choice(pool)]
    return "".join(parts)


def make_conversation(*texts, system=None):
    """Return messages that alternate between the user and the assistant."""
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def make_tool_call(name, arguments, **fields):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call], **fields}


@functools.lru_cache(maxsize=32)
def make_tokenizers(template, *extra_special_tokens, **options):
    """Return transformers' and tokenbeam's tokenizer with `template`. Each byte is a token, so masks are exact."""
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(sorted({"<s>", "</s>", *_SPECIAL_TOKEN.findall(template), *extra_special_tokens}))
    reference = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    return reference, convert_tokenizer(reference, **options)


def run_rows(tokenizer, rows, **task):
    return run_task(tokenizer, rows, **{"type": "chat", "max_length": 1 << 16, "packing": "none", "pad": False, **task})


def run_conversations(tokenizer, *conversations, tools=None, **task):
    return run_rows(tokenizer, [{"messages": messages, "tools": tools} for messages in conversations], **task)


def encode_reference(reference, messages, **options):
    text = reference.apply_chat_template(messages, tokenize=False, **options)
    return reference(text, add_special_tokens=False, split_special_tokens=False)["input_ids"]


def decode_segments(ids, mask, reference):
    """Return (has_loss, text) for each run of tokens with the same mask value."""
    runs = itertools.groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    decode = functools.partial(reference.backend_tokenizer.decode, skip_special_tokens=False)
    return [(bool(has_loss), decode([token_id for token_id, _ in pairs])) for has_loss, pairs in runs]


def decode_loss_spans(record, reference):
    return [text for has_loss, text in decode_segments(record["input_ids"], record["loss_mask"], reference) if has_loss]
