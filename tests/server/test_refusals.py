"""Bad requests, limits and the API key."""

import json

import openai
import pydantic
import pytest

from ortgen.server.completions.chat_body import ChatBody
from ortgen.server.completions.plain_body import CompletionBody
from ortgen.server.routes.embeddings import EmbeddingBody
from support.server import LONG_CONTEXT

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}


def schema(definition):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": definition}}}


def tool(parameters):
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields, message",
    [
        ({"messages": None}, "messages is required"),
        ({"messages": []}, "messages.*at least 1"),
        ({"messages": [{"role": "user"}]}, "user message needs content"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "the type image_url needs image_url"),
        ({"temperature": -1}, "temperature.*0.*-1"),
        ({"temperature": "hot"}, "temperature.*hot"),
        ({"temprature": 1}, "temprature is not a supported field"),
        ({"n": 17}, "n.*16.*17"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": [""]}, "stop.0"),
        ({"logit_bias": {"9999": 1}}, "9999"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"tool_choice": "required"}, "no tools"),
        (tool({}) | {"tool_choice": {"type": "function", "function": {"name": "g"}}}, "g, which is not in tools"),
        (tool({"type": "nonsense"}), "parameters of f.*nonsense"),
        (schema({"type": "nonsense"}), "nonsense"),
        (schema({"description": "x" * 70_000}), "limit is 65536"),
        ({"regex": "("}, "regex"),
    ],
)
def test_a_bad_chat_request_is_a_400_that_names_the_cause(server, fields, message, stream):
    with pytest.raises(openai.BadRequestError, match=f"(?s){message}") as refusal:
        server.client.chat.completions.create(model="any", stream=stream, **CHAT, extra_body=fields)
    assert refusal.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    "body, message",
    [
        (b"{", "not valid JSON"),
        (b"[]", "JSON object"),
        (b"\xff", "not UTF-8"),
        (b"[" * 5000, "not valid JSON"),
        (rb'{"prompt": "\ud800"}', "not valid JSON"),
        (b'{"prompt": "a", "top_p": NaN}', "not valid JSON"),
        ({"prompt": ""}, "prompt is empty"),
        ({"prompt": [5, 9999]}, "9999"),
        ({"prompt": [5, -1]}, "-1"),
        ({"prompt": [5] * LONG_CONTEXT}, f"{LONG_CONTEXT} tokens"),
        ({"prompt": "a", "lark_grammar": 'start: a{2000000000}\na: "a"'}, "the guidance cannot go on"),
        ({"prompt": ["a"] * 25}, "25 generations; the limit is 24"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_a_400(server, body, message):
    status, text = server.fetch("POST", "/v1/completions", body)
    assert status == 400
    assert message in json.loads(text)["error"]["message"]


@pytest.mark.parametrize(
    "kind, make",
    [
        (CompletionBody, lambda bad: {"prompt": bad}),
        (CompletionBody, lambda bad: {"prompt": [bad]}),
        (CompletionBody, lambda bad: {"prompt": "a", "logit_bias": dict(enumerate(bad))}),
        (EmbeddingBody, lambda bad: {"input": [bad]}),
        (ChatBody, lambda bad: {"messages": bad}),
        (ChatBody, lambda bad: {"messages": [{"role": "assistant", "content": bad, "tool_calls": bad}], "tools": bad}),
    ],
)
def test_a_list_is_given_up_at_its_first_bad_item(kind, make):
    with pytest.raises(pydantic.ValidationError) as refusal:
        kind.model_validate(make([{}] * 100))
    assert refusal.value.error_count() < 10


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_a_413(server, chunked):
    parts = [b" " * 2**20] * 3
    status, text = server.fetch("POST", "/generate", iter(parts) if chunked else b"".join(parts))
    assert (status, "2097152 bytes" in text) == (413, True)


def test_the_key_guards_all_but_health_and_the_page(server):
    guarded = ["/v1/models", "/metrics", "/generate", "/v1/completions", "/v1/chat/completions", "/nothing"]
    guarded += ["/v1/responses", "/v1/responses/resp_1", "/v1/messages", "/tokenize"]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}, {"Authorization": "secret"}):
        assert {server.fetch("GET", path, headers=headers)[0] for path in guarded} == {401}
        assert {server.fetch("GET", path, headers=headers)[0] for path in ("/", "/health")} == {200}


def test_models_and_unknown_paths(server, served_model):
    [model] = server.client.models.list()
    assert model.id == str(served_model) == server.client.models.retrieve(model.id).id
    with pytest.raises(openai.NotFoundError, match="no model is named other"):
        server.client.models.retrieve("other")
    for path, status in [("/v1/nothing", 404), ("/generate", 405)]:
        reply = server.fetch("GET", path)
        assert (reply[0], path in json.loads(reply[1])["error"]["message"]) == (status, True)
