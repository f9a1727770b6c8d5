"""Each format of tool calls: what a template renders is what the grammar allows and the parser reads."""

import json

import jsonschema
import pytest

from ortgen.chat.events import Arguments, CallBegun, Text
from ortgen.chat.formats import TOOL_FORMATS
from ortgen.chat.request import ChatError
from ortgen.chat.template import ChatTemplate
from support.chat import CALLS, QUESTION, TEMPLATES, TOOLS, Chat, Refused, call_message, calls_of

SINGLE = ("Llama 3", "gpt-oss")
NOTATIONS = ("Hermes", "Qwen XML", "Gemma 4", "LFM2")


@pytest.fixture(
    scope="module", params=[(name, tags) for name in TEMPLATES for tags in ("special", "added", "plain")], ids=str
)
def chat(request, tmp_path_factory):
    name, tags = request.param
    chat = Chat(tmp_path_factory.mktemp("chat"), TEMPLATES[name], tags)
    chat.name = name
    return chat


def written(chat, calls, content=""):
    """The calls as the template renders them."""
    text = chat.tokenizer.apply_chat_template(
        [*QUESTION, call_message(calls, content=content)], add_generation_prompt=False
    )
    return text.partition("<|assistant|>")[2].removesuffix("<|stop|>")


def test_every_format_has_a_template():
    assert {form.name for form in TOOL_FORMATS} == TEMPLATES.keys()


def test_rendered_calls_are_allowed_and_read_back(chat):
    assert ChatTemplate(chat.tokenizer, with_tools=True).tool_format.name == chat.name
    calls, content = (CALLS[:1], "") if chat.name in SINGLE else (CALLS, "Let me see.\n")
    completion, events = chat.say(chat.prepare(tools=TOOLS), written(chat, calls, content))
    assert (completion.text, calls_of(completion), completion.finish_reason) == (content.strip(), calls, "tool_calls")
    kinds = [type(event) for event in events]
    assert kinds[kinds.index(CallBegun) :].count(Arguments) > 10 and Text not in kinds[kinds.index(CallBegun) :]
    assert (
        "".join(e.text for e in events if type(e) is Arguments and e.index == 0) == completion.tool_calls[0].arguments
    )


def test_a_reply_may_be_text_unless_a_call_is_required(chat):
    text = ' {"a": 1} <tool [TOOL is\nall \n'
    completion, _ = chat.say(chat.prepare(tools=TOOLS), text)
    assert (completion.text, completion.tool_calls, completion.finish_reason) == (text, (), "stop")
    with pytest.raises(Refused):
        chat.say(chat.prepare(tools=TOOLS, tool_choice="required"), text)


def test_a_wrong_call_is_not_allowed(chat):
    prompt = chat.prepare(tools=TOOLS)
    for call in [("rain", {}), ("weather", {}), ("weather", {"city": "a", "days": 8}), ("weather.all", {"x": 1})]:
        with pytest.raises(Refused):
            chat.say(prompt, written(chat, [call]))
    for options in ({"parallel_tool_calls": False}, {"tool_choice": {"name": "weather.all"}}):
        assert calls_of(chat.say(chat.prepare(tools=TOOLS, **options), written(chat, CALLS[1:]))[0]) == CALLS[1:]
        with pytest.raises(Refused):
            chat.say(chat.prepare(tools=TOOLS, **options), written(chat, CALLS[1:] * 2))


def test_with_a_schema_too_the_reply_fits_it_or_is_a_call(chat):
    prompt = chat.prepare(tools=TOOLS, guidance=("json_schema", {"type": "object"}))
    answer = '{"name": "<function_calls>", "n": [1, 2]}'
    assert chat.say(prompt, answer)[0].text == answer
    with pytest.raises(Refused):
        chat.say(prompt, '{"name":  1}')
    start = "<|python_tag|>" if chat.name == "Llama 3" else ""
    assert calls_of(chat.say(prompt, start + written(chat, CALLS[:1]))[0]) == CALLS[:1]


def test_a_call_that_is_cut_short_is_not_passed_off_as_whole(chat):
    text = written(chat, CALLS[:1])
    completion, _ = chat.say(chat.prepare(tools=TOOLS), text[: text.index("<b>")], ends=False)
    assert completion.finish_reason == "length"
    with pytest.raises(json.JSONDecodeError):
        calls_of(completion)


@pytest.mark.parametrize("tags", ["special", "added", "plain"])
@pytest.mark.parametrize("name", ["Hermes", "Qwen XML", "Mistral", "Gemma 4"])
@pytest.mark.parametrize("after", ["\n", "\n\nI have asked.", "\n<tool", "\n" * 9])
def test_a_model_that_goes_on_after_a_call_is_not_made_to_call_again(tmp_path, name, tags, after):
    chat = Chat(tmp_path, TEMPLATES[name], tags)
    completion, _ = chat.say(chat.prepare(tools=TOOLS, tool_choice="required"), written(chat, CALLS[1:]) + after)
    assert (completion.text, calls_of(completion), completion.finish_reason) == ("", CALLS[1:], "tool_calls")
    assert not chat.backend.decode(completion.tokens).endswith(("asked.", "\n" * 9))


@pytest.mark.parametrize(
    "parameters, value",
    [
        ({"anyOf": [{"properties": {"v": {"type": "string"}}}, {"properties": {"n": {"type": "integer"}}}]}, "12"),
        ({"anyOf": [{"properties": {"v": {"type": "integer"}}}, {"properties": {"n": {"type": "string"}}}]}, 12),
        ({"properties": {"v": {"type": ["string", "null"]}}}, "12"),
        ({"additionalProperties": {"type": "string"}}, "true"),
        ({"additionalProperties": {"type": "boolean"}}, True),
    ],
)
def test_a_value_between_tags_has_the_type_that_the_schema_gives_it(tmp_path, parameters, value):
    chat, calls = Chat(tmp_path, TEMPLATES["Qwen XML"]), [("f", {"v": value})]
    prompt = chat.prepare(tools=[{"name": "f", "parameters": parameters}])
    assert calls_of(chat.say(prompt, written(chat, calls))[0]) == calls


@pytest.mark.parametrize("tags", ["special", "added", "plain"])
@pytest.mark.parametrize("choice, content", [("auto", ""), ("auto", "Let me see."), ("required", "")])
def test_granite_may_spell_its_trigger_without_the_bars(tmp_path, tags, choice, content):
    chat = Chat(tmp_path, TEMPLATES["Granite 3"], tags)
    prompt = chat.prepare(tools=TOOLS, tool_choice=choice)
    text = written(chat, CALLS, content).replace("<|tool_call|>", "<tool_call>")
    completion, _ = chat.say(prompt, text)
    assert (completion.text, calls_of(completion)) == (content, CALLS)
    with pytest.raises(Refused):
        chat.say(prompt, text.replace("weather.all", "rain"))


NODE = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}}}
EXACT = {
    "scalars": {
        "properties": {
            "a": {"enum": ["x", "x y", 3, None]},
            "b": {"type": ["string", "null"], "maxLength": 3},
            "c": {"type": "string", "pattern": "^[a-c/]{2}$"},
            "d": {"type": "number", "minimum": 0, "maximum": 1},
            "e": {"const": {"k": [True, "v"]}},
            "f": {"type": "boolean"},
        },
        "required": ["c", "a", "e"],
    },
    "nested": {
        "properties": {
            "list": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 2},
            "node": {"$ref": "#/$defs/node"},
            "map": {"type": "object", "additionalProperties": {"type": "boolean"}},
        },
        "required": ["list", "node"],
        "$defs": {"node": NODE | {"additionalProperties": False}},
    },
    "many": {"properties": {f"p{n}": {"type": "boolean"} for n in range(70)}, "required": ["p69"]},
}
NAMED = {"type": "object", "properties": {"kind": {"type": "boolean"}}, "required": ["kind"]}
# With what is enforced of each.
LOOSE = {
    "uniqueItems": (
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True},
        {"items": {"type": "boolean"}},
    ),
    "not": ({"type": "boolean", "not": {"const": True}}, {"type": "boolean"}),
    "oneOf": ({"oneOf": [NAMED, NAMED | {"maxProperties": 9}]}, NAMED),
    "format": ({"type": "string", "format": "path"}, {"type": "string"}),
    "lookahead": ({"type": "string", "pattern": "^(?=a)a$"}, {"type": "string"}),
    "remote": ({"$ref": "other.json#/a"}, {}),
    "nothing": ({"type": "integer", "minimum": 2, "maximum": 1}, {"type": "integer"}),
}


def check_babble(chat, parameters, expected, **flags):
    prompt = chat.prepare(tools=[{"name": "f", "parameters": parameters, **flags}], tool_choice={"name": "f"})
    completions = [chat.babble(prompt, seed) for seed in range(6)]
    whole = [completion for completion in completions if completion.finish_reason == "tool_calls"]
    assert whole
    for completion in whole:
        jsonschema.validate(calls_of(completion)[0][1], expected)


@pytest.mark.parametrize("tags", ["special", "plain"])
@pytest.mark.parametrize("name", NOTATIONS)
@pytest.mark.parametrize("schema", EXACT)
def test_whatever_the_model_picks_fits_the_schema(tmp_path, name, tags, schema):
    check_babble(Chat(tmp_path, TEMPLATES[name], tags), EXACT[schema], EXACT[schema], strict=True)


@pytest.mark.parametrize("name", NOTATIONS)
@pytest.mark.parametrize("keyword", LOOSE)
def test_any_schema_is_enforced_as_far_as_can_be_unless_it_is_strict(tmp_path, name, keyword):
    chat = Chat(tmp_path, TEMPLATES[name])
    given, enforced = ({"properties": {"v": schema}, "required": ["v"]} for schema in LOOSE[keyword])
    check_babble(chat, given, {} if keyword == "remote" else enforced)
    with pytest.raises(ChatError, match="the parameters of f, which is strict") as refusal:
        chat.prepare(tools=[*TOOLS, {"name": "f", "parameters": given, "strict": True}])
    assert refusal.value.field == "tools"


@pytest.mark.parametrize("name", NOTATIONS[1:])
def test_arguments_that_are_not_json_come_in_any_order_and_once(tmp_path, name):
    chat = Chat(tmp_path, TEMPLATES[name])
    prompt, calls = chat.prepare(tools=TOOLS), [("weather", {"zip": "1", "days": 3, "city": "null"})]
    assert calls_of(chat.say(prompt, written(chat, calls))[0]) == calls
    with pytest.raises(Refused):
        chat.say(prompt, written(chat, calls).replace("zip", "city"))


def test_a_stop_string_ends_the_answer_but_not_a_call(tmp_path):
    chat = Chat(tmp_path, TEMPLATES["Hermes"])
    prompt = chat.prepare(tools=TOOLS)
    completion, _ = chat.say(prompt, written(chat, CALLS, "One. Two."), stop=["city", "wo"])
    assert (completion.text, completion.tool_calls, completion.finish_reason) == ("One. T", (), "stop")
    assert calls_of(chat.say(prompt, written(chat, CALLS, "One."), stop=["city"])[0]) == CALLS


@pytest.mark.parametrize(
    "options, message",
    [
        ({"tools": TOOLS * 2}, "two tools have the same name"),
        ({"tools": [{"name": 'a"b'}]}, 'a tool needs a "name"'),
        ({"tools": [{"name": "a", "parameters": "x"}]}, "a JSON schema"),
        ({"tools": [{"name": "a", "parameters": {"properties": {"b": {"type": "str"}}}}]}, "there is no type 'str'"),
        ({"tools": 3}, "tools must be a list"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": {"name": "rain"}}, "names rain, which is not in tools"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "guidance": ("regex", "a")}, "cannot be combined with tools"),
    ],
)
def test_faults_in_the_tools_are_named(tmp_path, options, message):
    with pytest.raises(ChatError, match=message):
        Chat(tmp_path, TEMPLATES["Hermes"]).prepare(**options)
