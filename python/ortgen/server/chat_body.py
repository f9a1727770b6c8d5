"""The body of a chat completion."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from ortgen.server import limits
from ortgen.server.bodies import Body, Items, OpenAIBody, Schema
from ortgen.server.errors import ApiError


class Echoed(Body):
    """Clients send a reply back as they got it, with whatever fields their library added."""

    model_config = pydantic.ConfigDict(extra="ignore")


class Part(Echoed):
    """One part of a message's content."""

    type: Literal["text"]
    text: str


class CalledFunction(Echoed):
    """The function of an earlier tool call. The arguments are JSON."""

    name: str
    arguments: str


class ToolCall(Echoed):
    """A tool call in an earlier reply."""

    id: str = ""
    function: CalledFunction


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Message(Echoed):
    """One turn of the conversation."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[Items[Part], BeforeValidator(_as_parts)] = Field([])
    name: str | None = None
    tool_calls: Items[ToolCall] = Field([])
    tool_call_id: str | None = None

    @pydantic.model_validator(mode="after")
    def _has_content(self) -> "Message":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self


class Function(Body):
    """A function that the model may call."""

    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str = ""
    parameters: Schema = Field({})
    strict: bool = True  # the schema is always enforced


class Tool(Body):
    """An entry of "tools", or a "tool_choice" that names one."""

    type: Literal["function"]
    function: Function


class ChatBody(OpenAIBody):
    """POST /v1/chat/completions."""

    messages: Items[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=limits.MAX_TOP_LOGPROBS)
    tools: Items[Tool] = Field([], max_length=limits.MAX_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, bool | int | str] = Field({}, fail_fast=True)

    def token_limit(self) -> int | None:
        """The most tokens that one choice may have."""
        return self.max_completion_tokens or self.max_tokens

    def alternatives(self) -> int | None:
        """How many alternatives each token reports, or None without "logprobs"."""
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        return self.top_logprobs if self.logprobs else None

    def callable_functions(self) -> list[Function]:
        """The functions that this reply may call."""
        functions = [tool.function for tool in self.tools]
        if len({function.name for function in functions}) < len(functions):
            raise ApiError(400, "two tools have the same name", param="tools")
        if isinstance(self.tool_choice, Tool):
            name = self.tool_choice.function.name
            functions = [function for function in functions if function.name == name]
            if not functions:
                raise ApiError(400, f"tool_choice names {name}, which is not in tools", param="tool_choice")
        if self.tool_choice == "required" and not functions:
            raise ApiError(400, 'tool_choice is "required", but there are no tools', param="tool_choice")
        return [] if self.tool_choice == "none" else functions
