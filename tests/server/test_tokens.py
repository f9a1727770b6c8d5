"""/tokenize, /detokenize and /apply-template."""

import json

import pytest

from support.server import ASSISTANT, LONG_CONTEXT, SYSTEM, UNIT, USER, chat_reply

TEXT = "Hello 🦊<|im_end|>"
TOOLS = [{"type": "function", "function": {"name": "get", "parameters": UNIT}}]


def post(server, path, **body):
    status, text = server.fetch("POST", path, body)
    assert status == 200, text
    return json.loads(text)


@pytest.mark.parametrize("field", ["content", "prompt"])
def test_text_goes_to_ids_and_back(server, vocabulary, field):
    ids = vocabulary.encode(TEXT).ids
    assert post(server, "/tokenize", **{field: TEXT}) == {
        "tokens": ids,
        "count": len(ids),
        "max_model_len": LONG_CONTEXT,
    }
    assert post(server, "/detokenize", tokens=ids)[field] == TEXT
    assert post(server, "/tokenize", **{field: ""})["tokens"] == []


def test_pieces_spell_the_text(server, vocabulary):
    reply = post(server, "/tokenize", content=TEXT, with_pieces=True, return_token_strs=True)
    pieces = [entry["piece"] for entry in reply["tokens"]]
    assert b"".join(piece.encode() if isinstance(piece, str) else bytes(piece) for piece in pieces).decode() == TEXT
    assert reply["token_strs"] == vocabulary.encode(TEXT).tokens


def test_special_tokens_can_be_read_as_text(server, vocabulary):
    ids = post(server, "/tokenize", content=TEXT, parse_special=False)["tokens"]
    assert vocabulary.token_to_id("<|im_end|>") not in ids and vocabulary.decode(ids) == TEXT


def test_a_conversation_gets_the_prompt_of_its_completion(server, vocabulary):
    request = {"messages": [SYSTEM, USER], "tools": TOOLS}
    ids = post(server, "/tokenize", **request)["tokens"]
    assert ids == vocabulary.encode(post(server, "/apply-template", **request)["prompt"]).ids
    assert len(ids) == chat_reply(server, **request).usage.prompt_tokens
    opened = post(server, "/apply-template", messages=[USER, ASSISTANT], continue_final_message=True)
    assert opened == {"prompt": "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nThe quick"}


def test_counting_goes_past_the_context(server):
    messages = [USER | {"content": "x " * LONG_CONTEXT}]
    count = post(server, "/tokenize", messages=messages)["count"]
    assert server.anthropic.messages.count_tokens(model="any", messages=messages).input_tokens == count > LONG_CONTEXT


@pytest.mark.parametrize(
    "path, body, message",
    [
        ("/tokenize", {}, "give one of"),
        ("/tokenize", {"content": "a", "messages": [USER]}, "give one of"),
        ("/detokenize", {"tokens": [5, 9999]}, "the id 9999"),
        ("/detokenize", {"tokens": [-1]}, "tokens.0"),
        ("/apply-template", {}, "messages is required"),
    ],
)
def test_a_bad_request_is_a_400(server, path, body, message):
    status, text = server.fetch("POST", path, body)
    assert (status, message in text) == (400, True)
