"""A chat request as the model's prompt.

Tools are always called in one form, `<tool_call>{"name": ..., "arguments": ...}</tool_call>`. A template that knows
the form is given the tools; for any other, they are written into the messages.
"""

import json
from typing import Any

from ortgen.server.chat_body import ChatBody, Message
from ortgen.server.errors import ApiError
from ortgen.tasks.text.prompts import render_chat
from ortgen.text.tokenizer import LoadedTokenizer

CALL_START = "<tool_call>"
CALL_END = "</tool_call>"

_RESERVED_VARIABLES = {"self", "tokenizer", "messages", "tools", "template_str"}
_INSTRUCTIONS = f"""You can call these functions, each described in JSON:
%s

To call one, write:
{CALL_START}
{{"name": "the function's name", "arguments": {{...}}}}
{CALL_END}"""


def render_prompt(tokenizer: LoadedTokenizer, body: ChatBody) -> str:
    """The text that the reply continues."""
    if reserved := _RESERVED_VARIABLES & body.chat_template_kwargs.keys():
        raise ApiError(400, f"chat_template_kwargs cannot set {min(reserved)}", param="chat_template_kwargs")
    messages = [_plain(message) for message in body.messages]
    offered = [] if body.tool_choice == "none" else body.tools
    tools = [tool.model_dump(exclude={"function": {"strict"}}) for tool in offered]
    template = tokenizer.chat_template(with_tools=bool(tools)) or ""
    if CALL_START in template and "<function=" not in template:  # Qwen3-Coder writes XML inside the same tags
        return render_chat(tokenizer, messages, tools=tools, **body.chat_template_kwargs)
    return render_chat(tokenizer, _spell_out(messages, tools), **body.chat_template_kwargs)


def _plain(message: Message) -> dict[str, Any]:
    plain = message.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
    plain["role"] = "system" if message.role == "developer" else message.role
    plain["content"] = "\n".join(part.text for part in message.content)
    for call in message.tool_calls:
        function = {"name": call.function.name, "arguments": _parsed(call.function.arguments)}
        plain.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return plain


def _parsed(arguments: str) -> Any:
    """Templates expect an object. Arguments that were cut short stay text."""
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def _spell_out(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The conversation with tools, calls and results as ordinary text."""
    turns: list[tuple[dict[str, Any], list[str]]] = []  # a message, and the lines of its content
    for message in messages:
        calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.pop("tool_calls", [])]
        parts = [message["content"], *(f"{CALL_START}\n{call}\n{CALL_END}" for call in calls)]
        text = "\n".join(filter(None, parts))
        if message["role"] != "tool":
            turns.append((message, [text]))
            continue
        if not turns or turns[-1][0]["role"] != "user":  # many templates insist that roles alternate
            turns.append(({"role": "user"}, []))
        turns[-1][1].append(f"<tool_response>\n{text}\n</tool_response>")
    spelt = [message | {"content": "\n".join(lines)} for message, lines in turns]
    if tools:
        # Into the first message, whatever its role: some templates refuse a system message.
        listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        spelt[0]["content"] = f"{_INSTRUCTIONS % listing}\n\n{spelt[0]['content']}"
    return spelt
