"""A damaged request body gets an answer or a 4xx. The `server` fixture fails if anything is logged."""

import json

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
BODIES = {
    "completion": ("/v1/completions", SAMPLING | {"prompt": ["Hello", [5, 6]], "echo": True, "logprobs": 2, "n": 2}),
    "chat": ("/v1/chat/completions", SAMPLING | STREAM | {"messages": MESSAGES, "logprobs": True, "top_logprobs": 2}),
    "tools": ("/v1/chat/completions", TOOLS | {"messages": MESSAGES[3:], "chat_template_kwargs": {"a": 1}}),
    "schema": ("/v1/chat/completions", FORMAT | {"messages": MESSAGES[3:]}),
    "generate": ("/generate", SAMPLING | {"prompt": "Hello", "system": "Be brief.", "regex": "[a-z]+"}),
}


@pytest.mark.parametrize("name", BODIES)
def test_mutated_bodies(server, name):
    path, body = BODIES[name]
    assert server.fetch("POST", path, body | {"max_tokens": 3})[0] == 200

    def check(rng):
        data = bytearray(json.dumps(mutate_json(body, rng) | {"max_tokens": 3}).encode())
        if rng.random() < 0.1:
            data[rng.randrange(len(data) - len('"max_tokens": 3}'))] = rng.randrange(256)
        status, text = server.fetch("POST", path, bytes(data))
        assert status == 200 or 400 <= status < 500, (data, text)
        assert "server_error" not in text, (data, text)

    check_cases(check, 60)
