"""A model that thinks, by way of --chat-template, in each protocol's own form."""

import json
import re

import pytest
from anthropic.types import Message
from openai.types.responses import Response

from support.server import UNIT, USER, chat_reply, serve_thinking

BUDGET = 12
SCHEMA = {"type": "json_schema", "schema": UNIT}
GREEDY = {"temperature": 0}


@pytest.fixture(scope="module")
def thinker(served_model, tmp_path_factory):
    with serve_thinking(served_model, tmp_path_factory.mktemp("thinker")) as endpoint:
        yield endpoint


def complete(thinker, **options):
    options |= {"response_format": {"type": "json_schema", "json_schema": {"schema": UNIT}}, "max_tokens": 200}
    return chat_reply(thinker, [USER], **options)


@pytest.fixture(scope="module")
def expected(thinker):
    """The thought, the answer, and the tokens of a next turn that echoes both."""
    reply = complete(thinker, extra_body={"reasoning_budget": BUDGET})
    message = reply.choices[0].message
    assert message.reasoning_content and json.loads(message.content)["unit"] in ("C", "F")
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens
    echoed = {"messages": [USER, message.to_dict(), USER]}
    assert message.reasoning_content in json.loads(thinker.fetch("POST", "/apply-template", echoed)[1])["prompt"]
    return message.reasoning_content, message.content, chat_reply(thinker, **echoed).usage.prompt_tokens


def test_chat_completions(thinker, expected):
    chunks = complete(thinker, stream=True, extra_body={"reasoning_budget": BUDGET})
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks]
    streamed = ["".join(delta.get(name, "") for delta in deltas) for name in ("reasoning_content", "content")]
    assert streamed == list(expected[:2])
    assert "reasoning_content" not in complete(thinker, reasoning_effort="none").choices[0].message.to_dict()


def test_responses(thinker, expected):
    client = thinker.client.responses
    options = {"model": "any", "input": [USER], "text": {"format": SCHEMA | {"name": "a"}}, **GREEDY}
    with client.stream(**options, extra_body={"reasoning_budget": BUDGET}) as stream:
        events = list(stream)
    response = Response.model_validate(client.retrieve(events[-1].response.id).to_dict())
    thought, _ = response.output
    streamed = "".join(event.delta for event in events if event.type == "response.reasoning_text.delta")
    assert streamed == thought.content[0].text
    for turn in ({"input": [USER, *response.output, USER]}, {"input": [USER], "previous_response_id": response.id}):
        assert (streamed, response.output_text, client.input_tokens.count(**turn).input_tokens) == expected
    assert [item.type for item in client.create(**options, reasoning={"effort": "none"}).output] == ["message"]


def test_messages(thinker, expected):
    client = thinker.anthropic.messages
    thinking = {"thinking": {"type": "enabled", "budget_tokens": BUDGET}}
    options = {"model": "any", "messages": [USER], "max_tokens": 200, "extra_body": GREEDY}
    options["output_config"] = {"format": SCHEMA}
    thought, answer = Message.model_validate(client.create(**options, **thinking).to_dict()).content
    with client.stream(**options, **thinking) as stream:
        assert stream.get_final_message().content[0].to_dict() == thought.to_dict()
    echoed = [USER, {"role": "assistant", "content": [thought, answer]}, USER]
    tokens = client.count_tokens(model="any", messages=echoed, **thinking).input_tokens
    assert (thought.thinking, answer.text, tokens) == expected and thought.signature
    assert [block.type for block in client.create(**options).content] == ["text"]


def test_generate_streams_a_thought_as_text(thinker):
    messages = [{"role": "system", "content": "Think."}, USER]
    thought = chat_reply(thinker, messages, max_tokens=8).choices[0].message.reasoning_content
    body = {"system": "Think.", "prompt": USER["content"], "max_tokens": 8, **GREEDY}
    pieces = re.findall(r'^data: (\{"text".*)$', thinker.fetch("POST", "/generate", body)[1], re.M)
    assert thought and "".join(json.loads(piece)["text"] for piece in pieces).strip() == thought.strip()
