"""Thinking comes apart from the answer, and constraints begin where it ends."""

import pytest

from ortgen.chat.events import Reasoning, Text
from ortgen.chat.request import ChatError
from support.chat import QUESTION, TEMPLATES, TOOLS, Chat, Refused, calls_of

TURNS = (
    "{% for m in messages %}<|{{ m.role }}|>{% if m.reasoning_content %}START{{ m.reasoning_content }}END{% endif %}"
    "{{ m.content }}<|stop|>{% endfor %}{% if add_generation_prompt %}<|assistant|>OPENING{% endif %}"
)
SWITCH = "{{ '<think></think>' if enable_thinking is false else '<think>\\n' }}"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
# What the model writes before a thought, after it, and before an answer.
STYLES = {
    "chosen": ("<think>\n", "\n</think>\n\n", ""),
    "prompted": ("", "\n</think>\n\n", ""),
    "brackets": ("[THINK]", "[/THINK]", ""),
    "channel": ("<|channel>thought\n", "\n<channel|>", ""),
    "harmony": (ANALYSIS, "<|end|><|start|>assistant", FINAL),
}
THOUGHT = 'Hm, </thin {"a"\n\nor <b>?'


def make_chat(folder, style, tags="special", prefix=""):
    start, end, answer = STYLES[style]
    template = TURNS.replace("START", start or "<think>").replace("END", end + answer)
    chat = Chat(folder, prefix + template.replace("OPENING", "" if start else SWITCH), tags)
    chat.thought, chat.answer_start, chat.style = start + THOUGHT + end, answer, style
    return chat


@pytest.fixture(
    scope="module", params=[(style, tags) for style in STYLES for tags in ("special", "added", "plain")], ids=str
)
def chat(request, tmp_path_factory):
    return make_chat(tmp_path_factory.mktemp("chat"), *request.param)


def test_the_thought_is_streamed_apart_from_the_answer(chat):
    completion, events = chat.say(chat.prepare(), f"{chat.thought}{chat.answer_start}Rain. Hm, yes", stop=["Hm"])
    assert (completion.reasoning, completion.text) == (THOUGHT, "Rain. ")
    kinds = [type(event) for event in events]
    assert kinds == sorted(kinds, key=[Reasoning, Text].index) and kinds.count(Reasoning) > 5
    assert (
        len(chat.backend.encode(THOUGHT).ids)
        < completion.tokens_reasoning
        <= len(chat.backend.encode(chat.thought).ids)
    )


def test_a_thought_that_is_cut_short_is_no_answer(chat):
    completion, _ = chat.say(chat.prepare(), STYLES[chat.style][0] + "Hm", ends=False)
    assert (completion.reasoning, completion.text, completion.finish_reason) == ("Hm", "", "length")


@pytest.mark.parametrize(
    "guidance", [("json_schema", {"const": [1]}), ("regex", r"\[\d/?\]"), ("lark_grammar", 'start: "[" N "]"\nN: /1+/')]
)
def test_a_constraint_begins_after_the_thought(chat, guidance):
    prompt = chat.prepare(guidance=guidance)
    completion, _ = chat.say(prompt, f"{chat.thought}{chat.answer_start}[1]")
    assert (completion.reasoning, completion.text) == (THOUGHT, "[1]")
    with pytest.raises(Refused):
        chat.say(prompt, f"{chat.thought}{chat.answer_start}Rain")
    if chat.style != "prompted":
        assert chat.say(prompt, f"{chat.answer_start}[1]")[0].text == "[1]"


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_comes_after_the_thought(chat, choice):
    call = '<tool_call>\n{"name": "weather.all", "arguments": {}}\n</tool_call>'
    start = chat.answer_start if choice == "auto" else ""
    completion, _ = chat.say(chat.prepare(tools=TOOLS, tool_choice=choice), chat.thought + start + call)
    assert (completion.reasoning, completion.text, calls_of(completion)) == (THOUGHT, "", [("weather.all", {})])


@pytest.mark.parametrize("budget", [1, 7])
def test_a_budget_ends_the_thought(chat, budget):
    prompt, letter = chat.prepare(reasoning_budget=budget, guidance=("regex", "yes")), chat.backend.token_to_id("z")
    script = chat.backend.encode(STYLES[chat.style][0].rstrip()).ids

    def choose(allowed):
        if script and script[0] in allowed:
            return script.pop(0)
        return letter if letter in allowed else allowed[-1]

    completion, _ = chat.generate(prompt, choose, limit=100)
    assert (completion.text, completion.finish_reason) == ("yes", "stop")
    assert completion.reasoning in ("z" * budget, "z" * (budget - 1))
    early = chat.say(chat.prepare(reasoning_budget=100), f"{chat.thought}{chat.answer_start}Rain")[0]
    assert (early.reasoning, early.text) == (THOUGHT, "Rain")


def test_no_effort_means_no_thought(chat):
    prompt = chat.prepare(reasoning_effort="none")
    assert chat.say(prompt, f"{chat.answer_start}Rain")[0].text == "Rain"
    if chat.style == "prompted":
        assert chat.render(reasoning_effort="none").endswith("<think></think>")
    else:
        with pytest.raises(Refused):
            chat.say(prompt, chat.thought + chat.answer_start)


PICKY = "{{ raise_exception('no') if reasoning_effort and reasoning_effort not in ['none', 'high'] }}"


@pytest.mark.parametrize(
    "prefix, effort, shown, bound",
    [
        ("Effort {{ reasoning_effort }}.", "low", "Effort low.", None),
        ("Effort {{ reasoning_effort }}.", "minimal", "Effort low.", 128),
        ("Effort {{ reasoning_effort }}.", "max", "Effort high.", None),
        (PICKY + "Effort {{ reasoning_effort }}.", "medium", "Effort high.", 2048),
        (PICKY + "Effort {{ reasoning_effort }}.", "none", "Effort none.", None),
        ("", "low", "", 512),
        ("", "high", "", None),
    ],
)
def test_an_effort_reaches_the_template_or_bounds_the_thought(tmp_path, prefix, effort, shown, bound):
    chat = make_chat(tmp_path, "prompted", prefix=prefix)
    assert chat.render(reasoning_effort=effort).startswith(f"{shown}<|user|>")
    assert chat.prepare(reasoning_effort=effort).guidance == chat.prepare(reasoning_budget=bound).guidance


def test_a_model_that_does_not_reason_ignores_the_effort(tmp_path):
    chat = Chat(tmp_path, TEMPLATES["Hermes"])
    assert chat.prepare(reasoning_effort="low", reasoning_budget=3) == chat.prepare()
    assert chat.say(chat.prepare(), "<think>a</think>b")[0].text == "<think>a</think>b"
    for options in ({"reasoning_effort": "lots"}, {"reasoning_budget": -1}):
        with pytest.raises(ChatError, match="must be"):
            chat.prepare(**options)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "thinking"])
def test_an_echoed_thought_reaches_the_template(tmp_path, field):
    messages = [*QUESTION, {"role": "assistant", "content": "Rain", field: "Hm"}, *QUESTION]
    assert "<think>\nHm\n</think>\n\nRain" in make_chat(tmp_path, "chosen").render(messages)


@pytest.mark.parametrize("style", ["chosen", "prompted"])
@pytest.mark.parametrize("fields", [{"content": "<think>So"}, {"content": "", "reasoning_content": "So"}])
def test_an_unfinished_thought_is_continued(tmp_path, style, fields):
    chat, messages = make_chat(tmp_path, style, "added"), [*QUESTION, {"role": "assistant", **fields}]
    assert chat.render(messages, continue_final_message=True).replace("\n", "").endswith("<|assistant|><think>So")
    completion, _ = chat.say(chat.prepare(messages, continue_final_message=True), " far</think>Rain")
    assert (completion.reasoning, completion.text) == (" far", "Rain")


def test_a_grammar_that_covers_the_thought_is_left_alone(tmp_path):
    guidance = ("regex", "<think>a+</think>b")
    assert make_chat(tmp_path, "chosen", "added").prepare(guidance=guidance).guidance == guidance
