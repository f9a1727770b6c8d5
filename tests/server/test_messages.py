"""/v1/messages. Chat completions, which are checked against the oracle, say what the model should answer."""

from typing import Literal

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent

from support.server import ASSISTANT, LONG_CONTEXT, SYSTEM, UNIT, USER, chat_reply

TOOL = {"name": "get", "description": "Reads it", "input_schema": UNIT, "cache_control": {"type": "ephemeral"}}
CHAT_TOOLS = [{"type": "function", "function": {"name": "get", "description": "Reads it", "parameters": UNIT}}]
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


def arguments(messages=(USER,), extra_body=None, **options):
    greedy = {"temperature": 0} | (extra_body or {})
    return {"model": "any", "messages": messages, "max_tokens": 20, "extra_body": greedy} | options


def create(server, *messages, **options):
    """The client itself checks nothing."""
    return Message.model_validate(server.anthropic.messages.create(**arguments(*messages, **options)).to_dict())


def input_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def assert_same(message, expected):
    assert [block.text for block in message.content] == [expected.choices[0].message.content]
    assert input_tokens(message) == expected.usage.prompt_tokens


@pytest.mark.parametrize("form", [str, lambda text: [{"type": "text", "text": text, "cache_control": None}]])
def test_text_or_blocks_get_the_chat_completions_reply(server, form):
    request = {"messages": [USER | {"content": form("Hello")}], "system": form("Be brief.")}
    message = create(server, **request)
    assert_same(message, chat_reply(server, [SYSTEM, USER]))
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 20)
    assert server.anthropic.messages.count_tokens(model="any", **request).input_tokens == input_tokens(message)
    assert server.anthropic.beta.messages.create(**arguments(**request)).content[0].text == message.content[0].text


def test_a_stream_has_every_event_in_order(server):
    stream = server.anthropic.messages.create(**arguments(stream=True))
    start, opened, *deltas, closed, last, stop = (EVENT.validate_python(event.to_dict()) for event in stream)
    whole = create(server)
    assert (start.message.content, start.message.usage.input_tokens) == ([], input_tokens(whole))
    assert (opened.content_block.text, closed.type, stop.type) == ("", "content_block_stop", "message_stop")
    assert "".join(event.delta.text for event in deltas) == whole.content[0].text
    assert (last.delta.stop_reason, last.usage.output_tokens) == ("max_tokens", 20)


def test_a_stop_sequence_is_named(server):
    text = create(server).content[0].text
    message = create(server, stop_sequences=["never said", text[6:9]])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", text[6:9])
    assert message.content[0].text == text.partition(text[6:9])[0]


def test_a_last_assistant_message_is_continued(server, vocabulary, tiny_oracle):
    prompt = vocabulary.encode("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nThe quick").ids
    message = create(server, [USER, ASSISTANT])
    assert (message.content[0].text, input_tokens(message)) == (
        vocabulary.decode(tiny_oracle.greedy(prompt, 20)),
        len(prompt),
    )
    assert_same(message, chat_reply(server, [USER, ASSISTANT], extra_body={"continue_final_message": True}))
    assert_same(create(server, [USER, ASSISTANT | {"content": ""}]), chat_reply(server, [USER]))


def test_no_tokens_only_fill_the_cache(server):
    messages = [USER | {"content": "Warm this up. " * 20}]
    warmed = create(server, messages, max_tokens=0)
    assert (warmed.content, warmed.usage.output_tokens, warmed.stop_reason) == ([], 0, "max_tokens")
    assert create(server, messages).usage.input_tokens < 32 < warmed.usage.input_tokens


@pytest.mark.parametrize(
    "choice", [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "get"}]
)
def test_a_call_streams_and_its_result_goes_back(server, choice):
    options = {"tools": [TOOL], "tool_choice": choice, "max_tokens": 100}
    with server.anthropic.messages.stream(**arguments(**options)) as stream:
        streamed = stream.get_final_message()
    [call] = streamed.content
    assert (streamed.stop_reason, call.name, call.input["unit"] in ("C", "F")) == ("tool_use", "get", True)
    assert create(server, **options).content[0].input == call.input

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "no sensor", "is_error": True}
    messages = [USER, ASSISTANT | {"content": [call]}, USER | {"content": [result]}, USER]
    called = {
        "role": "assistant",
        "tool_calls": [{"id": call.id, "function": {"name": "get", "arguments": call.input}}],
    }
    expected = [USER, called, {"role": "tool", "tool_call_id": call.id, "content": "Error: no sensor"}, USER]
    assert_same(
        create(server, messages, tools=[TOOL], tool_choice={"type": "none"}),
        chat_reply(server, expected, tools=CHAT_TOOLS, tool_choice="none"),
    )


def test_a_call_that_is_cut_anywhere_is_still_an_object(server):
    options = {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "get"}}
    tokens = create(server, **options, max_tokens=100).usage.output_tokens
    cut = [create(server, **options, max_tokens=limit) for limit in range(1, tokens)]
    assert {message.stop_reason for message in cut} == {"max_tokens"}
    assert {} in [block.input for message in cut for block in message.content if block.type == "tool_use"]


def test_structured_output_through_the_clients_parser(server):
    class Answer(pydantic.BaseModel):
        colour: Literal["red", "green"]

    message = server.anthropic.messages.parse(**arguments(output_format=Answer, max_tokens=100))
    assert (type(message.parsed_output), message.stop_reason) == (Answer, "end_turn")


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"max_tokens": None}, "max_tokens is required"),
        ({"messages": [USER | {"content": [{"type": "image"}]}]}, "the type image needs source"),
        ({"messages": [USER | {"content": [{"type": "tool_use", "id": "1", "name": "f"}]}]}, "cannot have the role"),
        ({"messages": [USER | {"content": [{"type": "tool_result"}]}]}, "needs tool_use_id"),
        ({"messages": [USER | {"content": "x " * LONG_CONTEXT}]}, "prompt is too long"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"thinking": {"type": "enabled"}}, "needs budget_tokens"),
        ({"mcp_servers": [{"name": "a"}]}, "calls no tools itself"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_anthropics_error_body(server, fields, message):
    with pytest.raises(anthropic.BadRequestError, match=message) as refusal:
        create(server, extra_body=fields)
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "invalid_request_error")


def test_the_key_and_the_models(server, served_model):
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        server.anthropic.with_options(api_key="wrong").messages.create(**arguments())
    assert refusal.value.body["error"]["type"] == "authentication_error"
    [model] = server.anthropic.models.list()
    assert (model.id, model.type, model.max_input_tokens) == (str(served_model), "model", LONG_CONTEXT)
