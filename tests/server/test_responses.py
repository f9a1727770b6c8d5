"""/v1/responses. Chat completions, which are checked against the oracle, say what the model should answer."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from ortgen.server.responses.items import Item, to_messages
from ortgen.server.responses.store import ResponseStore, Stored
from support.server import ASSISTANT, SYSTEM, UNIT, USER, chat_reply

TOOL = {"type": "function", "name": "get", "description": "Reads it", "parameters": UNIT, "strict": True}
CHAT_TOOLS = [{"type": "function", "function": {name: TOOL[name] for name in TOOL if name != "type"}}]
FORCED = {"tools": [TOOL], "tool_choice": {"type": "function", "name": "get"}, "max_output_tokens": 100}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def respond(server, given="Hello", **options):
    options = {"temperature": 0, "max_output_tokens": 20} | options
    reply = server.client.responses.create(model="any", input=given, **options)
    if options.get("stream"):  # The client itself checks nothing.
        return [EVENT.validate_python(event.to_dict()) for event in reply]
    return Response.model_validate(reply.to_dict())


def assert_same(response, expected):
    assert response.output_text == expected.choices[0].message.content
    assert response.usage.input_tokens == expected.usage.prompt_tokens


@pytest.mark.parametrize(
    "given, instructions",
    [
        ("Hello", "Be brief."),
        ([SYSTEM, USER], None),
        ([SYSTEM | {"role": "developer"}, USER | {"content": [{"type": "input_text", "text": "Hello"}]}], None),
    ],
)
def test_each_form_of_input_gets_the_chat_completions_reply(server, given, instructions):
    response = respond(server, given, instructions=instructions, metadata={"a": "b"})
    assert_same(response, chat_reply(server, [SYSTEM, USER]))
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output[0].status, response.usage.output_tokens) == ("incomplete", 20)
    assert (response.instructions, response.metadata) == (instructions, {"a": "b"})


def test_a_stream_has_every_event_in_order_and_logprobs(server):
    options = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
    events = respond(server, stream=True, **options)
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *["output_text.delta"] * len(deltas),
        *("output_text.done", "content_part.done", "output_item.done", "incomplete"),
    ]
    assert (events[0].response.output, events[2].item.content, events[3].part.text) == ([], [], "")
    [content] = respond(server, **options).output[0].content
    assert (
        "".join(event.delta for event in deltas) == events[-4].text == events[-1].response.output_text == content.text
    )
    expected = chat_reply(server, [USER], logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [entry.to_dict() for entry in content.logprobs] == [entry.to_dict() for entry in expected]
    assert [entry.token for event in deltas for entry in event.logprobs] == [entry.token for entry in expected]


def test_structured_output_through_the_clients_parser_and_stream_helper(server):
    class Answer(pydantic.BaseModel):
        colour: Literal["red", "green"]

    options = {"model": "any", "input": "Hello", "text_format": Answer, "temperature": 0}
    whole = server.client.responses.parse(**options)
    with server.client.responses.stream(**options) as stream:
        assert stream.get_final_response().output_parsed == whole.output_parsed
    assert (type(whole.output_parsed), whole.status, whole.text.format.schema_["title"]) == (
        Answer,
        "completed",
        "Answer",
    )


def test_a_call_and_its_result_go_back_as_items_by_id_or_by_reference(server):
    events = respond(server, stream=True, **FORCED)
    first = events[-1].response
    [call] = first.output
    assert (first.status, call.name, events[2].item.arguments) == ("completed", "get", "")
    assert json.loads(call.arguments)["unit"] in ("C", "F")
    assert "".join(event.delta for event in events if event.type.endswith("arguments.delta")) == call.arguments

    called = {"role": "assistant", "tool_calls": [{"id": call.call_id, "function": call.to_dict()}]}
    messages = [USER, called, {"role": "tool", "tool_call_id": call.call_id, "content": "3 degrees"}]
    expected = chat_reply(server, messages, tools=CHAT_TOOLS, tool_choice="none")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "3 degrees"}
    options = {"tools": [TOOL], "tool_choice": "none"}
    assert_same(respond(server, [USER, call, result], **options), expected)
    assert_same(respond(server, [result], previous_response_id=first.id, **options), expected)
    assert_same(respond(server, [USER, {"id": call.id}, result], **options), expected)


def test_allowed_tools_narrow_the_choice(server):
    for name in ("get", "put"):
        choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": name}]}
        options = FORCED | {"tools": [TOOL, TOOL | {"name": "put"}], "tool_choice": choice}
        assert respond(server, **options).output[0].name == name


def test_a_chain_keeps_the_turns_but_not_the_instructions_and_outlives_its_start(server):
    first = respond(server, instructions="Be long.")
    second = respond(server, previous_response_id=first.id)
    assert server.client.responses.retrieve(first.id).to_dict() == first.to_dict()
    server.client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError, match=first.id):
        server.client.responses.retrieve(first.id)
    turns = [message for earlier in (first, second) for message in (USER, ASSISTANT | {"content": earlier.output_text})]
    options = {"previous_response_id": second.id, "instructions": "Be brief."}
    third = respond(server, **options)
    assert_same(third, chat_reply(server, [SYSTEM, *turns, USER]))
    assert server.client.responses.input_tokens.count(input="Hello", **options).input_tokens == third.usage.input_tokens


def test_a_continued_message_is_stored_whole(server):
    first = respond(server, [USER, ASSISTANT], extra_body={"continue_final_message": True})
    joined = ASSISTANT | {"content": ASSISTANT["content"] + first.output_text}
    assert_same(respond(server, previous_response_id=first.id), chat_reply(server, [USER, joined, USER]))


def test_a_response_that_was_not_stored_cannot_be_followed(server):
    with pytest.raises(openai.BadRequestError, match="Send the whole conversation") as refusal:
        respond(server, previous_response_id=respond(server, store=False).id)
    assert (refusal.value.code, refusal.value.param) == ("previous_response_not_found", "previous_response_id")


def test_the_store_drops_the_least_recently_used_to_stay_within_its_bound():
    entry = Stored(b"x" * 1000, b"y" * 1000)
    store = ResponseStore(3 * entry.size)
    assert all(store.add(name, entry) for name in "abc")
    store.get("a")
    assert store.add("d", entry) and not store.add("e", Stored(b"x" * 3 * entry.size, b""))
    assert store.used_bytes == store.max_bytes
    for name in "acd":
        store.remove(name)
    assert store.used_bytes == 0


def test_a_replys_items_make_one_message():
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]}
    calls = [{"type": "function_call", "call_id": name, "name": name, "arguments": "{}"} for name in "ab"]
    first, second = to_messages(map(Item.model_validate, [thought, ASSISTANT, *calls, ASSISTANT]))
    assert [call["id"] for call in first.pop("tool_calls")] == ["a", "b"]
    assert (first, second) == (ASSISTANT | {"reasoning_content": "Hm"}, ASSISTANT)


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"input": []}, "input is required"),
        ({"input": [{"content": "Hi"}]}, "input.0: the type message needs role"),
        ({"input": [{"type": "web_search_call"}]}, "input.0.type.*web_search_call"),
        ({"input": [USER | {"content": [{"type": "input_image"}]}]}, "input_image"),
        ({"input": [{"id": "msg_1_0"}]}, "no response has the id"),
        ({"tools": [{"type": "web_search"}]}, "tools.0.type.*web_search"),
        ({"text": {"format": {"type": "json_schema"}}}, "needs schema"),
        ({"tool_choice": {"type": "function", "name": "g"}}, "g, which is not in tools"),
        ({"background": True}, "only while the client waits"),
        ({"conversation": "conv_1"}, "use previous_response_id"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(server, fields, message):
    with pytest.raises(openai.BadRequestError, match=message):
        respond(server, extra_body=fields)
