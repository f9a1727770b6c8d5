"""The chat layer on the templates that models are published with, as TRL ships them, beside transformers' rendering."""

import importlib.util
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

from ortgen.chat.template import ChatTemplate
from support.chat import CALLS, QUESTION, TOOLS, Chat, call_message, calls_of

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
# The vision models' templates read only content that is a list of parts.
NAMES = sorted(
    path.stem
    for path in FOLDER.glob("*.jinja")
    if not path.stem.endswith("_training") and not path.stem.startswith(("idefics", "llava", "smolvlm"))
)
FORMATS = {
    "qwen2_5": "Hermes",
    "qwen3": "Hermes",
    "qwen3_5_think": "Qwen XML",
    "qwen3_5_nothink": "Qwen XML",
    "qwen3_coder": "Qwen XML",
    "nemotron_3_nano": "Qwen XML",
    "llama3_1": "Llama 3",
    "llama3_2": "Llama 3",
    "mistral_medium_3_5": "Mistral",
    "gemma4": "Gemma 4",
    "gemma4_v10": "Gemma 4",
    "lfm2_v2": "LFM2",
    "lfm2_2_5_v4": "LFM2",
    "olmo3_instruct": "OLMo 3",
    "gptoss": "gpt-oss",
}
# Tokens of the real vocabularies, which the templates do not mention.
EXTRA_TAGS = {"lfm2": ["<|tool_call_start|>", "<|tool_call_end|>"], "phi4_mini": ["<|tool_call|>", "<|/tool_call|>"]}
REASONERS = ["qwen3", "qwen3_5_think", "nemotron_3_nano", "gptoss", "gemma4_v10", "mistral_large_4", "lfm2_2_5_v3"]
WRAPPED = [{"type": "function", "function": tool | {"parameters": tool.get("parameters", {})}} for tool in TOOLS]


def load(folder, name):
    chat = Chat(folder, (FOLDER / f"{name}.jinja").read_text(encoding="utf-8"), extra_tags=EXTRA_TAGS.get(name, ()))
    return chat, PreTrainedTokenizerFast.from_pretrained(folder)


def reply_text(chat, theirs, message, **options):
    """What a model that follows its template writes after the prompt, up to the token that ends its turn."""
    prompt = theirs.apply_chat_template(QUESTION, tokenize=False, add_generation_prompt=True, **options)
    whole = theirs.apply_chat_template([*QUESTION, message], tokenize=False, **options)
    question = QUESTION[0]["content"]
    prompt, whole = prompt.rpartition(question)[2], whole.rpartition(question)[2]
    assert whole.startswith(prompt)
    text = whole.removeprefix(prompt).rstrip()
    last = chat.backend.id_to_token(chat.backend.encode(text).ids[-1])
    return text.removesuffix(last).rstrip("\n")


@pytest.mark.parametrize("name", NAMES)
def test_ordinary_ids_are_transformers_and_no_conversation_loses_anything(tmp_path, name):
    chat, theirs = load(tmp_path, name)
    messages = [*QUESTION, {"role": "assistant", "content": "<b>Rain</b> [1]"}, {"role": "user", "content": "Why?"}]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert chat.prepare(messages).tokens == expected

    calls = call_message([("weather", {"city": "@3"}), ("weather", {"city": "@4"})], reasoning_content="Hm")
    said = [("system", "@0"), ("system", "@1"), ("user", "@2"), ("tool", "@5"), ("tool", "@6"), ("user", "@7")]
    messages = [{"role": role, "content": content} for role, content in [*said, ("system", "@8"), ("user", "@9")]]
    text = chat.render([*messages[:3], calls, *messages[3:]], tools=TOOLS)
    assert [mark for mark in range(10) if f"@{mark}" not in text] == []
    assert "Tells the weather." in text


@pytest.mark.parametrize("name", FORMATS)
def test_the_templates_own_calls_are_allowed_and_read_back(tmp_path, name):
    chat, theirs = load(tmp_path, name)
    template = ChatTemplate(chat.tokenizer, with_tools=True)
    assert template.tool_format.name == FORMATS[name]
    calls = CALLS if template.tool_format.separators else CALLS[:1]
    thought = "Hm" if name in REASONERS else ""
    message = call_message(calls, **dict.fromkeys(["reasoning_content", "thinking"] if thought else [], thought))
    switch = {"enable_thinking": bool(thought)}
    text = reply_text(chat, theirs, message, tools=WRAPPED, **switch)
    for choice in ("auto", "required"):
        completion, _ = chat.say(chat.prepare(tools=TOOLS, tool_choice=choice, template_arguments=switch), text)
        assert (completion.reasoning, completion.text, calls_of(completion)) == (thought, "", calls)

    history = [*QUESTION, message]
    history += [
        {"role": "tool", "content": "Rain", "tool_call_id": call["id"], "name": call["function"]["name"]}
        for call in message["tool_calls"]
    ]
    expected = theirs.apply_chat_template(history, tools=WRAPPED, tokenize=False, add_generation_prompt=True)
    assert chat.render(history, tools=TOOLS) == expected


@pytest.mark.parametrize(
    "name, expected", [("lfm2", "LFM2"), ("phi4_mini", "Phi-4"), ("smollm2", None), ("gemma3", None)]
)
def test_a_template_that_renders_no_calls(tmp_path, name, expected):
    chat, _ = load(tmp_path, name)
    found = ChatTemplate(chat.tokenizer, with_tools=True).tool_format
    assert (found and found.name) == expected


def test_a_template_that_keeps_only_the_last_thought_is_a_reasoners(tmp_path):
    chat, _ = load(tmp_path, "lfm2_v3")
    completion, _ = chat.say(chat.prepare(), "<think>Hm</think>Rain")
    assert (completion.reasoning, completion.text) == ("Hm", "Rain")


@pytest.mark.parametrize("name", REASONERS)
def test_the_templates_own_thought_is_read_back_before_a_schema(tmp_path, name):
    chat, theirs = load(tmp_path, name)
    message = {"role": "assistant", "content": "[1]", "reasoning_content": "Hm", "thinking": "Hm"}
    text = reply_text(chat, theirs, message, enable_thinking=True)
    for guidance in (None, ("json_schema", {"type": "array"})):
        completion, _ = chat.say(chat.prepare(guidance=guidance, reasoning_effort="high"), text)
        assert (completion.reasoning, completion.text) == ("Hm", "[1]")


@pytest.mark.parametrize(
    "name, effort, shown",
    [
        ("gptoss", "low", "Reasoning: low"),
        ("gptoss", "max", "Reasoning: high"),
        ("mistral_medium_3_5", "low", '"reasoning_effort": "high"'),
        ("mistral_medium_3_5", "none", '"reasoning_effort": "none"'),
        ("glm5_3", "max", "Reasoning Effort: Max"),
        ("qwen3", "none", "<think>\n\n</think>"),
        ("gemma4", "low", "<|think|>"),
    ],
)
def test_an_effort_reaches_the_template(tmp_path, name, effort, shown):
    assert shown in load(tmp_path, name)[0].render(reasoning_effort=effort)
