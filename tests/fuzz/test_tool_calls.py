"""Mutated tools and histories are refused, or give a grammar whose every whole call can be read."""

import pytest

import ortgen as og
from support.chat import CALLS, QUESTION, TEMPLATES, TOOLS, Chat, call_message, calls_of
from support.fuzzing import check_cases, mutate_json

HISTORY = [*QUESTION, call_message(CALLS[:1]), {"role": "tool", "content": "4", "tool_call_id": "abcdefgh0"}]


@pytest.mark.parametrize("name", TEMPLATES)
def test_mutated_tools(name, tmp_path):
    chat = Chat(tmp_path, TEMPLATES[name])

    def check(rng):
        request = mutate_json({"messages": HISTORY, "tools": TOOLS}, rng)
        try:
            prompt = chat.prepare(request.get("messages"), tools=request.get("tools"), tool_choice="required")
        except og.ArgumentError:
            return False
        completion = chat.babble(prompt, rng.random())
        if completion.finish_reason != "tool_calls":
            return False
        names = [tool["name"] for tool in request["tools"]]
        assert all(called in names and isinstance(arguments, dict) for called, arguments in calls_of(completion))
        return True

    check_cases(check, 5, must_work=0.1)
