"""A damaged request body gets an answer or a 4xx. The `server` fixture fails if anything is logged."""

import json
from urllib.parse import quote

import pytest

from support.fuzzing import check_cases, mutate_json

SAMPLING = {"temperature": 0.7, "top_p": 0.9, "top_k": 5, "min_p": 0.01, "seed": 1, "stop": ["zz"], "min_tokens": 1}
SAMPLING |= {"presence_penalty": 0.1, "frequency_penalty": 0.1, "repetition_penalty": 1.1, "logit_bias": {"5": 1}}
SCHEMA = {"type": "object", "properties": {"a": {"type": "array", "items": {"enum": [1, "b"]}, "maxItems": 2}}}
CALL = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "4", "tool_call_id": "1"},
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
]
TOOLS = {"tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}], "tool_choice": "required"}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
ITEMS = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": "4"},
    {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]},
]
RESPONSE = {
    "input": ITEMS,
    "instructions": "Be brief.",
    "stream": True,
    "top_logprobs": 1,
    "reasoning": {"effort": "low"},
}
RESPONSE |= {
    "tools": [{"type": "function", "name": "f"}],
    "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
}
BLOCKS = [
    {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "id": "1", "name": "f"}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "4"}]},
    {"role": "assistant", "content": "So"},
]
MESSAGE = {"messages": BLOCKS, "system": "Be brief.", "thinking": {"type": "enabled", "budget_tokens": 2}}
MESSAGE |= {"tools": [{"name": "f", "input_schema": SCHEMA}], "tool_choice": {"type": "auto"}, "stop_sequences": ["zz"]}
BODIES = {
    "response": ("/v1/responses", RESPONSE),
    "message": ("/v1/messages", MESSAGE),
    "tokenize": ("/tokenize", TOOLS | {"messages": MESSAGES, "with_pieces": True}),
    "count": ("/v1/messages/count_tokens", MESSAGE),
    "input tokens": ("/v1/responses/input_tokens", RESPONSE),
    "detokenize": ("/detokenize", {"tokens": [5, 6, 300], "model": "any"}),
    "template": ("/apply-template", TOOLS | {"messages": MESSAGES}),
    "completion": ("/v1/completions", SAMPLING | {"prompt": ["Hello", [5, 6]], "echo": True, "logprobs": 2, "n": 2}),
    "chat": ("/v1/chat/completions", SAMPLING | STREAM | {"messages": MESSAGES, "logprobs": True, "top_logprobs": 2}),
    "tools": ("/v1/chat/completions", TOOLS | {"messages": MESSAGES[3:], "chat_template_kwargs": {"a": 1}}),
    "schema": ("/v1/chat/completions", FORMAT | {"messages": MESSAGES[3:]}),
    "generate": ("/generate", SAMPLING | {"prompt": "Hello", "system": "Be brief.", "regex": "[a-z]+"}),
}


@pytest.mark.parametrize("name", BODIES)
def test_mutated_bodies(server, name):
    path, body = BODIES[name]
    limit = {} if name == "detokenize" else {"max_output_tokens" if "responses" in path else "max_tokens": 3}
    assert server.fetch("POST", path, body | limit)[0] == 200

    def check(rng):
        data = bytearray(json.dumps(mutate_json(body, rng) | limit).encode())
        if rng.random() < 0.1:
            data[rng.randrange(len(data) - len(json.dumps(limit)))] = rng.randrange(256)
        status, text = server.fetch("POST", path, bytes(data))
        assert status == 200 or 400 <= status < 500, (data, text)
        assert "server_error" not in text, (data, text)
        return status == 200

    check_cases(check, 60, must_work=0.05)


def test_responses_are_stored_named_and_deleted_in_any_order(server):
    kept, ids, items = {}, ["resp_0", "é" * 300, "\0", "..", "%"], ["msg_0"]

    def create(rng):
        body = {"input": [{"type": "item_reference", "id": rng.choice(items)}, ITEMS[-1]][rng.randrange(2) :]}
        body |= {"previous_response_id": rng.choice([None, *kept, rng.choice(ids)]), "store": rng.random() < 0.9}
        body = mutate_json(body, rng) if rng.random() < 0.4 else body
        status, text = server.fetch("POST", "/v1/responses", body | {"max_output_tokens": 2})
        assert status in (200, 400), (body, text)
        if status == 200:
            assert not body.get("previous_response_id") or body["previous_response_id"] in kept
            response = json.loads(text)
            ids.append(response["id"])
            items.extend(item["id"] for item in response["output"])
            if response["store"]:
                kept[response["id"]] = response
        return status == 200

    def check(rng):
        if (method := rng.choice(["POST", "POST", "GET", "DELETE"])) == "POST":
            return create(rng)
        name = rng.choice(ids)
        status, text = server.fetch(method, f"/v1/responses/{quote(name)}")
        assert status == (200 if name in kept else 404), (method, name, text)
        if name in kept and method == "GET":
            assert json.loads(text) == kept[name]
        elif name in kept:
            assert json.loads(text)["id"] == name
            del kept[name]
        return status == 200

    check_cases(check, 120, must_work=0.25)
