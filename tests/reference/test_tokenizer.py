"""The tokenizer and chat templates against transformers, on SmolLM2's vocabulary."""

import json

import pytest
import transformers
from huggingface_hub import snapshot_download

import ortgen as og

TEXTS = ["Why is the sky blue?", "  two\n\n\tspaces ", "naïve 日本語 👩‍👩‍👧 1234.5", "<|im_start|>user\nhi<|im_end|>"]
CONVERSATION = [
    {"role": "user", "content": "Weather in Zürich & <Bern>?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "weather", "arguments": {"in": "Zürich"}}}],
    },
    {"role": "tool", "content": " 3 °C "},
]
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "It's <°C>", "parameters": {"z": 1, "a": 2}}}
]
# One of everything that published templates lean on.
TEMPLATE = """{{- bos_token }}
{%- set state = namespace(calls=0) %}
{% for tool in tools or [] %}
    {{ tool | tojson(indent=2) }}
{% endfor %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% generation %}{{ message['content'].strip() | upper }}{% endgeneration %}
    {% for call in message.tool_calls %}
        {%- set state.calls = state.calls + 1 %}{{ call.function.arguments | tojson }}
    {% endfor %}
{% endfor %}
{{ state.calls }} {{ documents is none }} {{ strftime_now('%Y') | length }} {{ add_generation_prompt }}{{ eos_token }}
"""


@pytest.fixture(scope="module")
def tokenizers():
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["tokenizer*", "special_tokens*"])
    return og.Tokenizer(folder), transformers.PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.mark.parametrize("text", TEXTS)
def test_ids_and_text(tokenizers, text):
    ours, theirs = tokenizers
    tokens = ours.encode(text)
    assert tokens.tolist() == theirs.encode(text, add_special_tokens=False)
    stream = ours.create_stream()
    assert "".join(map(stream.decode, tokens)) == ours.decode(tokens) == theirs.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize("template", [None, TEMPLATE])
@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize("add_generation_prompt", [False, True])
def test_chat_templates(tokenizers, template, tools, add_generation_prompt):
    ours, theirs = tokenizers
    options = {"tools": tools, "add_generation_prompt": add_generation_prompt}
    expected = theirs.apply_chat_template(CONVERSATION, chat_template=template, tokenize=False, **options)
    assert ours.apply_chat_template(json.dumps(CONVERSATION), template_str=template, **options) == expected


@pytest.mark.parametrize(
    ("template", "last", "field"),
    [
        (None, {"content": "It is "}, True),
        (None, {"content": ""}, True),
        ("{% for m in messages %}[{{ m.content | trim }}] {% endfor %}", {"content": "Weather "}, True),
        ("{% for p in messages[-1].content %}({{ p.text }}){% endfor %}", {"content": [{"text": "a"}] * 2}, True),
        ("{{ messages[-1].plan }}|{{ messages[-1].content }}", {"content": "", "plan": "First,"}, "plan"),
        ("{{ messages[-1].reasoning_content }}|", {"content": "", "reasoning": "First,"}, "reasoning"),
    ],
)
def test_the_last_message_can_stay_open(tokenizers, template, last, field):
    ours, theirs = tokenizers
    messages = [CONVERSATION[0], {"role": "assistant", **json.loads(json.dumps(last))}]
    options = {"chat_template": template, "continue_final_message": field, "tokenize": False}
    assert ours.apply_chat_template(messages, **options) == theirs.apply_chat_template(messages, **options)


def test_documents_reach_the_template(tokenizers):
    ours, theirs = tokenizers
    options = {"chat_template": "{{ documents[0].title }}", "documents": [{"title": "Sky"}], "tokenize": False}
    assert ours.apply_chat_template(CONVERSATION, **options) == theirs.apply_chat_template(CONVERSATION, **options)
