"""Tools, calls and results as ordinary text, for a template that has no place for them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ortgen.chat.formats import ID_LENGTH, ToolFormat, to_json
from ortgen.chat.messages import join_texts
from ortgen.chat.request import Message

_INSTRUCTIONS = """You can call these functions, each described in JSON:
{tools}

To call one, write:
{example}

Call a function whenever one can give you what the user asks for, and never guess its result."""
_EXAMPLE = {"id": "0" * ID_LENGTH, "function": {"name": "function_name", "arguments": {"parameter": "value"}}}
# Shown a result in tags, a small model repeats the call or the tags.
_RESULT = "The function {name} returned:\n{result}"
_REQUEST = "Use this result to answer my question in plain words."


def describe_tools(messages: list[Message], tools: Sequence[Mapping[str, Any]], form: ToolFormat) -> list[Message]:
    """With the tools, and how to call them, at the end of the system message."""
    text = _INSTRUCTIONS.format(tools="\n".join(map(to_json, tools)), example=form.write([_EXAMPLE]))
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    return [messages[0] | {"content": join_texts(messages[0]["content"], text)}, *messages[1:]]


def write_calls(messages: list[Message], form: ToolFormat) -> list[Message]:
    """With each message's calls at the end of its content."""
    written = [dict(message) for message in messages]
    for message in written:
        if calls := message.pop("tool_calls", None):
            message["content"] = "\n".join(filter(None, [message["content"], form.write(calls)]))
    return written


def write_results(messages: list[Message]) -> list[Message]:
    """With each run of results as the user's words. They end in a request to answer, or in the user's next message."""
    written: list[Message] = []
    results: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            results.append(_RESULT.format(name=message.get("name") or "call", result=message["content"]))
            continue
        if results and message["role"] == "user":
            message = message | {"content": join_texts(*results, message["content"])}
        elif results:
            written.append({"role": "user", "content": join_texts(*results, _REQUEST)})
        written.append(message)
        results = []
    return [*written, {"role": "user", "content": join_texts(*results, _REQUEST)}] if results else written
