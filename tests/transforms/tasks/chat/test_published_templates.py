"""Generated conversations with every template that the trl distribution ships.

The oracles do not depend on tokenbeam: transformers' ids, a unique word in every text, transformers' generation prompt,
and the generation markers of the template or its _training twin. Run with -s to print the counts.
"""

import importlib.metadata
import itertools
import json
import random
import re
from collections import Counter, defaultdict

import numpy as np
import pytest
from support.chat import (
    decode_segments,
    encode_reference,
    generate_content,
    make_conversation,
    make_tokenizers,
    run_conversations,
    run_rows,
)

from tokenbeam.transforms.tasks.chat import encoding
from tokenbeam.transforms.tasks.chat.renderer import Renderer

pytestmark = pytest.mark.slow

CONVERSATIONS_PER_TEMPLATE = 20
# The first letter of a word names its source: only answers (A), reasoning (R) and call arguments (C) have loss.
WORD = re.compile(r"[ARCUSTZ]\d+w")
FORMATS = ["{}", "{}", " {}\n", 'é "{}" 😀', "{}\n\nAssistant: <b>x</b>", "<i>{} \\ {{0}}"]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "lookup",
            "description": "S0w",
            "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "Key."}}},
        },
    }
]


def read_templates():
    try:
        directory = importlib.metadata.distribution("trl").locate_file("trl/chat_templates")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("the trl distribution, which provides the templates, is not installed")
    return {
        path.stem: re.sub(r"strftime_now\(.*?\)", "'2025-01-01'", path.read_text(encoding="utf-8"))
        for path in sorted(directory.glob("*.jinja"))
    }


def generate_row(generator, *, is_text_only):
    """Return a row. A text-only row has three turns of user and assistant text, and nothing else."""
    counter = itertools.count(1)

    def make_text(source):
        return generator.choice(FORMATS).format(f"{source}{next(counter)}w")

    def is_chosen(probability):
        return not is_text_only and generator.random() < probability

    def make_assistant_message(*, has_content):
        has_loss = not is_chosen(0.15)
        message = {"role": "assistant", "content": make_text("A" if has_loss else "Z") if has_content else ""}
        if has_reasoning and is_chosen(0.7):
            text, key = make_text("R" if has_loss else "Z"), generator.choice(["reasoning_content", "thinking", None])
            message |= {key: text} if key else {"content": f"<think>\n{text}\n</think>\n\n{message['content']}"}
        return message if has_loss else message | {"weight": 0}

    has_tools, has_reasoning = is_chosen(0.5), is_chosen(0.4)
    messages = [{"role": "system", "content": make_text("S")}] if is_chosen(0.3) else []
    for _ in range(3 if is_text_only else generator.randint(1, 3)):
        messages.append({"role": "user", "content": make_text("U")})
        while has_tools and is_chosen(0.5):
            message = make_assistant_message(has_content=is_chosen(0.2))
            source = "Z" if "weight" in message else "C"
            calls = [
                {
                    "id": f"call{next(counter):05}",
                    "type": "function",
                    "function": {"name": "lookup", "arguments": {"key": f"{source}{next(counter)}w", "limit": 3}},
                }
                for _ in range(1 + is_chosen(0.2))
            ]
            messages.append(message | {"tool_calls": calls})
            for call in calls:
                messages.append(
                    {"role": "tool", "name": "lookup", "tool_call_id": call["id"], "content": make_text("T")}
                )
        messages.append(make_assistant_message(has_content=True))
    if is_chosen(0.3):
        last_index = generator.choice([i for i, message in enumerate(messages) if message["role"] == "assistant"])
        del messages[last_index + 1 :]
    return {"messages": messages, "tools": TOOLS if has_tools else None}


def convert_for_reference(reference, row, text):
    """Return the row's messages in the first format for which transformers renders a prefix of `text`."""
    in_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in row["messages"]]
    with_json_text = json.loads(json.dumps(row["messages"]))
    for call in (call for message in with_json_text for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    for messages in (row["messages"], in_parts, with_json_text):
        rendering = render_reference(reference, messages, row["tools"])
        if rendering and text.startswith(rendering):
            return messages
    raise AssertionError(f"transformers does not render {text!r}")


def render_reference(reference, messages, tools, **options):
    try:
        return reference.apply_chat_template(messages, tools=tools, tokenize=False, **options)
    except Exception:  # A template can raise any exception.
        return None


def find_spans(segments):
    ends = itertools.accumulate(len(text) for _, text in segments)
    return [(end - len(text), end) for (has_loss, text), end in zip(segments, ends, strict=True) if has_loss]


def check_words(row, segments):
    """Assert that each word has the loss of its source, and that only reasoning and untrained text are missing."""
    rendered_words = set()
    for has_loss, text in segments:
        for word in WORD.findall(text):
            assert has_loss == (word[0] in "ARC"), f"{word} in {segments}"
            rendered_words.add(word)
    words = WORD.findall(json.dumps(row["messages"]))
    assert {word for word in words if word[0] in "ACUST"} <= rendered_words, segments


def check_generation_prompts(reference, messages, tools, text, spans):
    """Assert that loss starts where the generation prompt ends, wherever that is a prefix of `text`."""
    checked_count = 0
    for index, message in enumerate(messages):
        if message["role"] != "assistant" or "weight" in message:
            continue
        prompt = render_reference(reference, messages[:index], tools, add_generation_prompt=True)
        if prompt and text.startswith(prompt) and prompt != render_reference(reference, messages[:index], tools):
            assert len(prompt) in [start for start, _ in spans], f"{prompt!r} in {text!r}: {spans}"
            checked_count += 1
    return checked_count


def compare_with_markers(reference, marked_template, messages, tools, text, spans):
    """Assert that `spans` end where the generation markers do. Return the markers' error if the words refute them."""
    marked = reference.apply_chat_template(
        messages, tools=tools, chat_template=marked_template, return_assistant_tokens_mask=True
    )
    segments = decode_segments(marked["input_ids"], marked["assistant_masks"], reference)
    for has_loss, segment in segments:
        for word in WORD.findall(segment):
            if has_loss != (word[0] in "ARC"):
                return "markers put loss on other text" if has_loss else "markers miss assistant text"
    reference_text = "".join(segment for _, segment in segments)
    assert find_span_ends(reference_text, spans) == find_span_ends(reference_text, find_spans(segments)), text
    return "equal"


def find_span_ends(text, spans):
    """Return the ends of `spans` without trailing whitespace, except where only whitespace precedes the next span."""
    next_starts = [start for start, _ in spans[1:]]
    return [
        len(text[:end].rstrip())
        for (_, end), next_start in itertools.zip_longest(spans, next_starts)
        if next_start is None or text[end:next_start].strip()
    ]


def test_masks_agree_with_independent_oracles():
    counts, marker_results = Counter(), defaultdict(Counter)
    templates = read_templates()
    for name, template in templates.items():
        reference, tokenizer = make_tokenizers(template)
        marked_template = templates.get(f"{name}_training", template)
        generator = random.Random(name)
        rows = [generate_row(generator, is_text_only=index == 0) for index in range(CONVERSATIONS_PER_TEMPLATE)]
        result = run_rows(tokenizer, rows)
        counts["templates that build a text-only conversation"] += 0 not in result.dropped_rows
        for outcome, reason in result.dropped_rows.values():
            counts[re.search(r"omits (a|the) \w+|rejects|cannot be established|no assistant", reason)[0]] += 1
            assert outcome == "empty" or reason.startswith("the chat template 'default' of given")
        kept_rows = [row for index, row in enumerate(rows) if index not in result.dropped_rows]
        for row, record in zip(kept_rows, result.records, strict=True):
            segments = decode_segments(record["input_ids"], record["loss_mask"], reference)
            text, spans, tools = "".join(text for _, text in segments), find_spans(segments), row["tools"]
            messages = convert_for_reference(reference, row, text)
            expected_ids = encode_reference(reference, messages, tools=tools)
            assert record["input_ids"][: len(expected_ids)] == expected_ids, name
            appended_text = reference.decode(record["input_ids"][len(expected_ids) :])
            assert appended_text in (("", "<|user|>", "<|observation|>") if name.startswith("glm") else ("",)), name
            check_words(row, segments)
            counts["conversations built"] += 1
            counts["generation prompts checked"] += check_generation_prompts(reference, messages, tools, text, spans)
            if (
                "endgeneration" in marked_template
                and not any("weight" in message for message in messages)
                and render_reference(reference, messages, tools, chat_template=marked_template)
                == render_reference(reference, messages, tools)
            ):
                comparison = compare_with_markers(reference, marked_template, messages, tools, text, spans)
                marker_results[comparison][name] += 1

    print(f"\n{len(templates)} templates: {dict(counts)}")
    for comparison, names in marker_results.items():
        print(comparison, names.total(), len(names), *([] if comparison == "equal" else names))
    assert counts["templates that build a text-only conversation"] >= 0.9 * len(templates) > 0


def generate_branching_conversations(template, generator):
    """Return conversations whose contents include the string literals that `template` searches for."""
    searches = re.finditer(r"""(?:with|split|replace|strip)\((['"])(.+?)\1|(['"])([^'"]+)\3 (?:not )?in """, template)
    literals = sorted({(match[2] or match[4]).replace("\\n", "\n") for match in searches})
    conversations = []
    for message_count, has_system in [(2, False), (4, True)]:
        # Repeated texts make the subsets of rows that take a branch large enough to be rendered as a batch.
        for _ in range(6):
            texts = [generate_content(generator, literals) for _ in range(message_count + 1)]
            for _ in range(12):
                texts[generator.randrange(len(texts))] += generator.choice(["", "", "", "", "w"])
                variant = texts.copy()
                variant[generator.randrange(len(texts))] = generate_content(generator, literals)
                conversations.append(make_conversation(*variant[1:], system=has_system and variant[0]))
    return conversations


def test_batch_rendering_and_anchors_equal_separate_rendering(monkeypatch):
    render_batch, compute_masks = Renderer.render_batch, encoding.compute_anchored_masks
    batched_counts, anchored_counts = Counter(), Counter()

    def check_batch(self, messages, rows):
        texts = render_batch(self, messages, rows)
        for contents, text in zip(rows, texts, strict=True):
            if text is not None:
                assert text == self.render([m | {"content": c} for m, c in zip(messages, contents, strict=True)]), name
                batched_counts[name] += 1
        return texts

    def invalidate_masks(*arguments):
        masks, is_valid = compute_masks(*arguments)
        anchored_counts[name] += int(is_valid.sum())
        return masks, np.zeros_like(is_valid)

    templates = read_templates()
    for name, template in templates.items():
        tokenizer = make_tokenizers(template)[1]
        conversations = generate_branching_conversations(template, random.Random(name))
        with monkeypatch.context() as patch:
            patch.setattr(Renderer, "render_batch", check_batch)
            actual = run_conversations(tokenizer, *conversations)
        with monkeypatch.context() as patch:
            patch.setattr(Renderer, "render_batch", lambda self, messages, rows: [None] * len(rows))
            patch.setattr(encoding, "compute_anchored_masks", invalidate_masks)
            assert actual == run_conversations(tokenizer, *conversations), name

    for label, counts in [("rendered in a batch", +batched_counts), ("anchored", +anchored_counts)]:
        print(
            f"\n{counts.total()} conversations {label}, with all templates except", *sorted(templates - counts.keys())
        )
        assert len(counts) >= 0.8 * len(templates)
