"""What a caller asks of a chat model, whichever protocol or command it came by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ortgen._errors import ArgumentError

Messages = Sequence[Mapping[str, Any]]
Message = dict[str, Any]
Guidance = tuple[str, str | Mapping[str, Any]]
"""The arguments of `set_guidance`."""

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class ChatError(ArgumentError):
    """A fault in one `field` of a ChatRequest."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class ChatRequest:
    """A conversation, and what its next reply may be."""

    messages: Messages
    """As OpenAI's chat completions have them. "content" is text, None, or parts that are text or images. An assistant's
    message may have "reasoning_content" and "tool_calls", whose "arguments" are an object or JSON; a tool's has
    "tool_call_id"."""
    tools: Sequence[Mapping[str, Any]] = ()
    """Each is {"name", "description", "parameters", "strict"}, alone or as the "function" of OpenAI's wrapper. A
    schema that cannot be enforced whole is refused if "strict" is true, and otherwise enforced as far as can be."""
    tool_choice: str | Mapping[str, Any] = "auto"
    """"auto", "none", "required", or the tool to call: {"name": ...}, alone or wrapped."""
    parallel_tool_calls: bool = True
    guidance: Guidance | None = None
    """What the answer must match. Reasoning and tool calls are exempt."""
    reasoning_effort: str | None = None
    """One of EFFORTS. A model that does not reason ignores it."""
    reasoning_budget: int | None = None
    """The most tokens of reasoning. It overrules the bound that `reasoning_effort` would set."""
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    continue_final_message: bool = False
    """Go on with the last message, which is the assistant's. The reply holds only what is added."""
    truncate: bool = False
    """Drop the oldest turns, though never a leading system message, until the reply has room."""
    max_new_tokens: int | None = None
    """The room that `truncate` leaves, up to a quarter of the context. It does not limit the reply."""
