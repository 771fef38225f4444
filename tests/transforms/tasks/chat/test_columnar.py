"""Rendering a batch of conversations in one run gives the same texts as rendering each of them."""

import random

import pytest
from support.chat import CHATML, generate_content, make_conversation, make_tokenizers, run_conversations

from tokenbeam.transforms.tasks.chat.columnar import MIN_ROW_COUNT
from tokenbeam.transforms.tasks.chat.renderer import Renderer
from tokenbeam.transforms.tasks.chat.tracing import TemplateMismatchError

# In each template, `a` and `b` are the contents of two messages.
SUPPORTED_TEMPLATES = [
    "{{ '<' + a + '>' ~ b ~ 1 }}",
    "{{ a | trim }}{{ b.lstrip('\n').upper() }}{{ a | replace('<think>', b) }}{{ b | tojson(ensure_ascii=true) }}",
    "{{ 'x' if a }}{{ b or 'empty' }}{{ not a }}{{ a | default('none', true) }}",
    "{{ a is string }}{{ a is mapping }}{{ a is iterable }}{{ a is none }}{{ a.text is defined }}{{ a['text'] }}",
    "{{ b.split('</think>')[-1] if '</think>' in b else b }}",
    "{{ a.startswith('<') }}{{ a.endswith(('>', '\n')) }}{{ a == '' }}{{ '' != b }}{{ a in b }}{{ a in ['', ' '] }}",
    "{{ a | length }}{{ b | length > 3 }}{{ a | length - 1 }}{{ a[0] }}{{ b[-3:] }}{{ b[(b | length) // 2] }}",
    "{% macro wrap(text) %}[{{ text }}]{% endmacro %}{{ wrap(a) | length }}{{ wrap(b)[1:] | trim }}",
    "{% set text %} {{ a }} {% endset %}{{ text | trim }}{% filter upper %}{{ b }}{% endfilter %}",
    "{% set state = namespace(text='') %}{% for m in messages %}{% set state.text = state.text + m.content %}"
    "{% endfor %}{{ state.text }}{{ messages | selectattr('content') | list | length }}",
    "{{ [a, 'x', b] | join(',') }}{{ [a | length, b] | join }}{{ [a, b] | join(attribute=0) }}{{ [1, 2] | join }}",
    "{{ raise_exception('empty') if not a }}{{ b }}",
]
UNSUPPORTED_TEMPLATES = [
    "{{ messages }}",
    "{{ messages | tojson }}",
    "{{ [a, 'x'] | join(b) }}",
    "{{ messages | map(attribute='content') | join }}",
    "{{ [a, b] | max }}",
    "{{ [a, b] | unique | list | length }}",
    "{{ '%s' % (a,) }}{{ '{}'.format(b) }}",
    "{{ 'text' % a }}",
    "{{ {'': 'empty'}[a] }}",
    "{{ a in 'a text' }}",
    "{{ range(3) | map('string') | join(a) }}",
    "{{ a.strip == a.strip }}",
    "{{ a.values }}{{ a | attr('values') }}{{ a.__class__ }}{{ '{0.values}'.format(a) }}",
    "{{ (a | safe) + b }}",
    "{{ b.index('<') }}",
    "{% for character in a %}{{ loop.index }}{% endfor %}",
    "{% autoescape true %}{{ a ~ b }}{% endautoescape %}",
    "{% filter length %}{{ a }}{% endfilter %}",
]


@pytest.mark.parametrize("template", SUPPORTED_TEMPLATES + UNSUPPORTED_TEMPLATES)
def test_batch_equals_separate_renderings(template):
    renderer = Renderer("{% set a, b = messages[0].content, messages[1].content %}" + template, {})
    renderer._adapters.clear()  # These templates omit messages, so the probes would select arbitrary adapters.
    generator = random.Random(template)
    rows = [(generate_content(generator), generate_content(generator)) for _ in range(300)]
    texts = renderer.render_batch(make_conversation("", ""), rows)
    for contents, text in zip(rows, texts, strict=True):
        try:
            assert text in (renderer.render(make_conversation(*contents)), None)
        except TemplateMismatchError:
            assert text is None
    if template in SUPPORTED_TEMPLATES:
        assert texts.count(None) < len(rows) / 4


def test_template_is_not_run_for_each_conversation(monkeypatch):
    tokenizer = make_tokenizers(CHATML)[1]
    conversations = [make_conversation(f"a{index}", f"b{index}") for index in range(MIN_ROW_COUNT)]
    expected = [run_conversations(tokenizer, messages).records[0] for messages in conversations]
    monkeypatch.delattr(Renderer, "render")
    assert run_conversations(tokenizer, *conversations).records == expected


def test_conversations_with_different_key_order_are_rendered_separately():
    template = CHATML.replace("m.role +", "('' if m | first == 'role' else '!') + m.role +")
    reference, tokenizer = make_tokenizers(template)
    question, answer = make_conversation("a", "b")
    conversations = [[question, answer], [dict(reversed(question.items())), answer]] * MIN_ROW_COUNT
    texts = [reference.decode(record["input_ids"]) for record in run_conversations(tokenizer, *conversations).records]
    assert texts == [reference.apply_chat_template(messages, tokenize=False) for messages in conversations]
    assert texts[0] != texts[1]
