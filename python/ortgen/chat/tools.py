"""Reading a request's tools, and its choice among them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat.request import ChatError, ChatRequest
from ortgen.chat.schemas import unknown_types
from ortgen.text.chat_template import read_records

CHOICES = ("auto", "none", "required")  # Any other choice names a tool.
_NAME = re.compile(r"[\w.:/-]{1,128}")  # Some formats write a name bare.


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool

    def listing(self) -> dict[str, Any]:
        """What the model is told of it."""
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


def read_tools(request: ChatRequest) -> tuple[list[Tool], list[Tool]]:
    """The tools that the prompt lists, and those of them that the reply may call."""
    try:
        records = read_records(request.tools, "tools")
    except ArgumentError as error:
        raise ChatError(str(error), "tools") from None
    tools, choice = [_tool(record.get("function", record)) for record in records], request.tool_choice
    if len({tool.name for tool in tools}) < len(tools):
        raise ChatError("two tools have the same name", "tools")
    if isinstance(choice, Mapping) and isinstance(function := choice.get("function", choice), Mapping):
        if not (chosen := [tool for tool in tools if tool.name == function.get("name")]):
            raise ChatError(f"tool_choice names {function.get('name')!s:.128}, which is not in tools", "tool_choice")
        return tools, chosen
    if choice not in CHOICES:
        expected = '"auto", "none", "required" or {"name": ...}'
        raise ChatError(f"tool_choice must be {expected}, not {choice!r:.80}", "tool_choice")
    if choice == "required" and not tools:
        raise ChatError('tool_choice is "required", but there are no tools', "tool_choice")
    return ([], []) if choice == "none" else (tools, tools)


def _tool(function: Any) -> Tool:
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ChatError(
            f'a tool needs a "name" of 1 to 128 letters, digits and _.:/-, but is {function!r:.80}', "tools"
        )
    description, parameters = function.get("description") or "", function.get("parameters") or {}
    if not isinstance(description, str) or not isinstance(parameters, dict):
        raise ChatError(f'the "description" of {name} must be text, and its "parameters" a JSON schema', "tools")
    for kind in unknown_types(parameters):
        raise ChatError(f"the parameters of {name} are no JSON schema: there is no type {kind!r:.80}", "tools")
    return Tool(name, description, parameters, bool(function.get("strict")))
