"""A conversation reaches the model whole, whatever its template leaves out or refuses."""

import json

import pytest

from ortgen._errors import PromptTooLong
from ortgen.chat.request import ChatError
from support.chat import CALLS, QUESTION, TEMPLATES, TOOLS, Chat, call_message, calls_of

PLAIN = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|stop|>{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}"
)
ALTERNATING = (
    "{% for m in messages %}{{ raise_exception('take turns') if m.role != ['user', 'assistant'][loop.index0 % 2] }}"
    "{% endfor %}"
)
# As Mistral's: calls and results are outside the turns.
ALTERNATING_ANSWERS = (
    "{% for m in messages if m.role not in ['tool', 'system'] and not m.tool_calls %}"
    "{{ raise_exception('take turns') if m.role != ['user', 'assistant'][loop.index0 % 2] }}{% endfor %}"
)
LISTING = "{% if tools %}{{ tools | tojson }} Call them with SIGN.{% endif %}" + PLAIN
KINDS = {
    "plain": PLAIN,
    "alternating": ALTERNATING + PLAIN,
    "alternating answers": ALTERNATING_ANSWERS + TEMPLATES["Mistral list"],
    "drops systems": PLAIN.replace("in messages", "in messages if m.role != 'system'"),
    "drops later systems": PLAIN.replace("{{ m.content }}", "{{ m.content if loop.first or m.role != 'system' }}"),
    "drops earlier systems": "{{ (messages | selectattr('role', '==', 'system') | list)[-1].content }}"
    + PLAIN.replace("in messages", "in messages if m.role != 'system'"),
    "drops results": TEMPLATES["Hermes"].replace("<|tool|>{{ m.content }}", ""),
    "only lists tools": LISTING.replace("SIGN", "<tool_call>"),
    "unknown format": TEMPLATES["Mistral"].replace("[ARGS]", " with "),
    "one call": TEMPLATES["Llama 3"].replace("in m.tool_calls", "in m.tool_calls[:1]"),
    "fails on a schema": "{% for t in tools or [] %}{{ t.function.parameters.properties.a }}{% endfor %}"
    + TEMPLATES["Gemma 4"],
}


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_lost(tmp_path, kind):
    calls = call_message([("weather", {"city": "#4"}), ("weather", {"city": "#5"})])
    for call in calls["tool_calls"]:
        call.update(
            id=f"call_of_{call['id']}",
            function=call["function"] | {"arguments": json.dumps(call["function"]["arguments"])},
        )
    first, second = (call["id"] for call in calls["tool_calls"])
    messages = [
        said("system", "#0"),
        said("developer", "#1"),
        said("assistant", "#2"),
        said("user", [{"type": "text", "text": "#3"}]),
        calls | {"content": None},
        said("tool", "#6", tool_call_id=second),
        said("tool", "#7", tool_call_id=first),
        said("user", "#8"),
        said("system", "#9"),
        said("user", "#a"),
    ]
    text = Chat(tmp_path, KINDS[kind]).render(messages, tools=TOOLS)
    assert [text.count(f"#{mark}") for mark in "0123456789a"] == [1] * 11
    assert text.count("Tells the weather.") == 1
    order = "0123475689a" if kind == "one call" else "0123457689a"  # Results are in the order of their calls.
    assert "".join(sorted(order, key=lambda mark: text.index(f"#{mark}"))) == order
    assert ("You can call these functions" in text) == (
        kind.split()[0] in ("plain", "unknown", "fails") or "systems" in kind or kind == "alternating"
    )


def test_a_conversation_that_the_template_takes_is_left_alone(tmp_path):
    chat = Chat(tmp_path, PLAIN)
    messages = [said(role, f" {role}\n") for role in ("system", "assistant", "user", "user", "system", "critic")]
    assert chat.render(messages) == chat.tokenizer.apply_chat_template(messages)


def test_a_result_is_put_in_words_with_a_request_to_answer(tmp_path):
    text = Chat(tmp_path, PLAIN).render([*QUESTION, call_message(CALLS[1:]), said("tool", "Rain")], tools=TOOLS)
    call = '<tool_call>\n{"name": "weather.all", "arguments": {}}\n</tool_call>'
    assert f"<|assistant|>{call}<|stop|><|user|>The function weather.all returned:\nRain\n\nUse" in text


@pytest.mark.parametrize(
    "template, tags, call",
    [
        (LISTING.replace("SIGN", "<|tool_call|>"), [], '<|tool_call|>[{"name": "weather.all", "arguments": {}}]'),
        (LISTING, ["<|tool_call_start|>"], "<|tool_call_start|>[weather.all()]<|tool_call_end|>"),
        (
            PLAIN.replace("{{ m.content }}", "{{ m.content }}{{ m.tools }}"),
            ["<|tool_call|>", "<|/tool_call|>"],
            '<|tool_call|>[{"name": "weather.all", "arguments": {}}]<|/tool_call|>',
        ),
    ],
)
def test_a_template_that_only_lists_tools_gets_the_calls_in_its_models_format(tmp_path, template, tags, call):
    chat = Chat(tmp_path, template, extra_tags=tags)
    text = chat.render([*QUESTION, call_message(CALLS[1:]), said("tool", "Rain")], tools=TOOLS)
    assert f"<|assistant|>{call}<|stop|><|tool|>Rain" in text
    assert "Tells it all." in text and "You can call" not in text
    assert calls_of(chat.say(chat.prepare(tools=TOOLS), call)[0]) == CALLS[1:]


def test_a_templates_own_complaint_is_passed_on(tmp_path):
    chat = Chat(tmp_path, "{{ raise_exception('I dislike ' + messages[0].content) }}")
    with pytest.raises(ChatError, match=r"I dislike <s>$"):
        chat.render([said("user", "<s>")])


def test_the_last_message_is_continued(tmp_path):
    chat, messages = Chat(tmp_path, PLAIN), [*QUESTION, said("assistant", "It is")]
    assert chat.render(messages, continue_final_message=True).endswith("<|assistant|>It is")
    with pytest.raises(ChatError, match="is the assistant's"):
        chat.render(QUESTION, continue_final_message=True)


def decoded(chat, prompt):
    return chat.backend.decode(prompt.tokens, skip_special_tokens=False)


def test_the_oldest_turns_are_dropped_and_the_rest_stays_put_for_a_while(tmp_path):
    chat, messages, starts = Chat(tmp_path, PLAIN, max_tokens=1000), [said("system", "Be brief.")], []
    for turn in range(80):
        messages.append(said("user", f"Question {turn}?"))
        prompt = chat.prepare(messages, truncate=True, max_new_tokens=100)
        assert len(prompt.tokens) <= 900
        assert decoded(chat, prompt) == chat.render([messages[0], *messages[1 + prompt.dropped :]])
        assert messages[1 + prompt.dropped]["role"] == "user"
        starts.append(prompt.dropped)
        messages.append(said("assistant", f"Answer {turn}."))
    assert starts[:20] == [0] * 20 and 2 < len(set(starts)) < 12
    with pytest.raises(PromptTooLong):
        chat.prepare(messages)
    with pytest.raises(PromptTooLong):
        chat.prepare([*messages, said("user", "z" * 2000)], truncate=True)


def test_a_long_tool_loop_keeps_its_question_and_whole_steps(tmp_path):
    chat = Chat(tmp_path, TEMPLATES["Hermes"], max_tokens=600)
    steps = [message for n in range(20) for message in (call_message(CALLS[1:]), said("tool", f"Result {n}"))]
    prompt = chat.prepare([*QUESTION, *steps], truncate=True)
    assert prompt.dropped % 2 == 0 and decoded(chat, prompt) == chat.render([*QUESTION, *steps[prompt.dropped :]])


def test_a_huge_message_is_refused_without_being_encoded_whole(tmp_path):
    with pytest.raises(PromptTooLong, match="over 600 tokens"):
        Chat(tmp_path, PLAIN, max_tokens=600).prepare([said("user", "<|stop|> a" * 100_000)])
