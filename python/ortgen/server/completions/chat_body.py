"""The body of a chat completion, and its translation."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import AliasChoices, BeforeValidator, Field

from ortgen.chat.request import ChatRequest
from ortgen.server import limits
from ortgen.server.bodies import (
    Body,
    Echoed,
    ImagePart,
    ImageUrl,
    Items,
    Schema,
    TokenLimit,
    ToolName,
    Unused,
    Variant,
    as_parts,
    content_of,
    refuse,
)
from ortgen.server.completions.choices import OpenAIBody
from ortgen.server.conversation import ReplyRequest, allow_only
from ortgen.server.errors import ApiError
from ortgen.server.fields import ChatOptions, Effort
from ortgen.server.json_reply import Json


class Image(Echoed):
    """An "image_url". The model's own settings decide its detail."""

    url: ImageUrl


class Part(Variant, Echoed):
    """One part of a message's content."""

    type: Literal["text", "refusal", "image_url"]
    text: str = Field("", validation_alias=AliasChoices("text", "refusal"))
    image_url: Annotated[Image | None, BeforeValidator(lambda url: {"url": url} if isinstance(url, str) else url)] = (
        None
    )

    NEEDS = {"text": ["text"], "refusal": ["text"], "image_url": ["image_url"]}

    def translate(self) -> str | ImagePart:
        return ImagePart(self.image_url.url) if self.type == "image_url" and self.image_url else self.text


class CalledFunction(Echoed):
    """The function of an earlier tool call."""

    name: str
    arguments: str | dict[str, Any]


class ToolCall(Echoed):
    """A tool call in an earlier reply."""

    id: str = ""
    function: CalledFunction


class Message(Echoed):
    """One turn of the conversation."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[Items[Part], BeforeValidator(as_parts)] = Field([])
    refusal: str = ""
    reasoning_content: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning", "thinking"))
    name: str | None = None
    tool_calls: Items[ToolCall] = Field([])
    tool_call_id: str | None = None
    function_call: CalledFunction | None = None
    audio: Annotated[Any, refuse("this server takes no audio in a chat")] = None

    @pydantic.model_validator(mode="after")
    def _has_content(self) -> "Message":
        if self.role not in ("assistant", "function") and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        return self

    def translate(self) -> Json:
        """The message as the chat layer takes it."""
        message = self.model_dump(include={"name", "tool_call_id", "reasoning_content"}, exclude_defaults=True)
        message["role"] = "tool" if self.role == "function" else self.role
        message["content"] = content_of([part.translate() for part in self.content]) or self.refusal
        if calls := [ToolCall(function=self.function_call)] if self.function_call else self.tool_calls:
            message["tool_calls"] = [{"type": "function", **call.model_dump()} for call in calls]
        return message


class Function(Body):
    """A function that the model may call."""

    name: ToolName
    description: str = ""
    parameters: Schema = Field({})
    strict: bool = False


class Tool(Body):
    """An entry of "tools", or a "tool_choice" that names one."""

    type: Literal["function"]
    function: Function
    cache_control: Unused = None  # which gateways to Anthropic's models add


class Allowed(Body):
    """The tools that a reply may call."""

    mode: Literal["auto", "required"]
    tools: Items[Tool]


class AllowedTools(Body):
    """A "tool_choice" that narrows the tools down."""

    type: Literal["allowed_tools"]
    allowed_tools: Allowed | None = None


class ChatBody(OpenAIBody, ChatOptions):
    """POST /v1/chat/completions."""

    messages: Items[Message] = Field(min_length=1)
    max_tokens: TokenLimit = None
    max_completion_tokens: TokenLimit = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=limits.MAX_TOP_LOGPROBS)
    tools: Items[Tool] = Field([], max_length=limits.MAX_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | Tool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    # The older form of tools.
    functions: Items[Function] = Field([], max_length=limits.MAX_TOOLS)
    function_call: Literal["none", "auto"] | Function = "auto"
    reasoning_effort: Effort | None = None
    add_generation_prompt: bool | None = None  # vLLM's clients turn it off beside continue_final_message
    prediction: Unused = None
    verbosity: Unused = None
    modalities: Items[Literal["text"]] = Field([])
    audio: Annotated[Any, refuse("this server writes only text")] = None
    web_search_options: Annotated[Any, refuse("this server cannot search the web")] = None

    def translate(self, truncate: bool) -> ReplyRequest:
        """The internal request. `truncate` is the server's default."""
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        if self.add_generation_prompt == self.continue_final_message:
            message = "add_generation_prompt must be false with continue_final_message, and true without it"
            raise ApiError(400, message, param="add_generation_prompt")
        tools, choice = self._tools()
        chat = ChatRequest(
            [message.translate() for message in self.messages],
            tools,
            choice,
            self.parallel_tool_calls and not self.functions,
            self.guidance(),
            self.reasoning_effort,
            max_new_tokens=self.max_completion_tokens or self.max_tokens,
            **self.chat_options(truncate),
        )
        return ReplyRequest(self.model, chat, self, self.stop, self.top_logprobs if self.logprobs else None, self.n)

    def _tools(self) -> tuple[list[Json], str | Json]:
        if self.functions and self.tools:
            raise ApiError(400, "give tools or functions, not both", param="functions")
        tools = [function.model_dump() for function in self.functions or [tool.function for tool in self.tools]]
        choice = self.function_call if self.functions else self.tool_choice
        if isinstance(choice, AllowedTools):
            if not (allowed := choice.allowed_tools):
                raise ApiError(400, "tool_choice.allowed_tools is required", param="tool_choice")
            return allow_only(tools, [tool.function.name for tool in allowed.tools]), allowed.mode
        named = choice.function if isinstance(choice, Tool) else choice
        return tools, named if isinstance(named, str) else {"name": named.name}
