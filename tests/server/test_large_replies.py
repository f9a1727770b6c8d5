"""Work that one request could make the others wait for."""

import asyncio
import json

import pytest

from ortgen.server.json_reply import to_json

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, of plain completions

ENTRIES = [{"token": "é\n", "logprob": -index / 7, "top_logprobs": [{"bytes": [1, 2]}] * 20} for index in range(4000)]


def test_an_echoed_prompt_is_scored_once_for_all_choices(server):
    prompt = list(range(10, 210))
    options = {"model": "any", "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    [alone] = server.client.completions.create(**options).choices
    before = server.metric("cached_prompt_tokens_total")
    choices = server.client.completions.create(n=8, **options).choices
    assert server.metric("cached_prompt_tokens_total") - before >= 7 * (len(prompt) - 32)
    assert [choice.logprobs for choice in choices] == [alone.logprobs] * 8


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"logprobs": {"content": ENTRIES}}, {"logprobs": None}, {}], "usage": {}},
        {"response": {"output": [{"content": [{"logprobs": ENTRIES}, {"logprobs": []}]}]}},
    ],
    ids=["chat", "response"],
)
def test_others_run_while_a_large_reply_is_written(reply):
    async def write():
        writing, turns = asyncio.ensure_future(to_json(reply)), 0
        while not writing.done():
            turns += 1
            await asyncio.sleep(0)
        return writing.result(), turns

    data, turns = asyncio.run(write())
    assert data == json.dumps(reply, separators=(",", ":")).encode()
    assert len(data) / turns < 128 << 10
