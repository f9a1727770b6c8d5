"""The body of a request for a response, and its translation."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ortgen.chat.request import ChatRequest, Guidance
from ortgen.server import limits
from ortgen.server.bodies import Body, Items, Schema, StopStrings, TokenLimit, ToolName, Unused, Variant, refuse
from ortgen.server.conversation import ReplyRequest, allow_only
from ortgen.server.fields import ChatOptions, Effort, JsonSchema, OpenAILabels, ResponseFormat, Sampling, StreamOptions
from ortgen.server.json_reply import Json
from ortgen.server.responses.items import Item

_LOGPROBS = "message.output_text.logprobs"


class Tool(Body):
    """A function that the client runs. OpenAI's own tools, such as its web search, have other types."""

    type: Literal["function"]
    name: ToolName
    description: str = ""
    parameters: Schema = Field({})
    strict: bool = False
    allowed_callers: Unused = None
    is_async: Unused = Field(None, alias="async")
    defer_loading: Unused = None
    output_schema: Unused = None


class ToolChoice(Variant):
    """The tool to call, or those that may be called."""

    type: Literal["function", "allowed_tools"]
    name: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: Items[Tool] = Field([])

    NEEDS = {"function": ["name"], "allowed_tools": ["mode", "tools"]}


class TextFormat(JsonSchema, Variant):
    """Chat completions' "response_format", with the schema's fields beside the type."""

    type: Literal["text", "json_object", "json_schema"]

    NEEDS = {"json_schema": ["definition"]}

    def guidance(self) -> Guidance | None:
        """The constraint that it asks for."""
        return ResponseFormat.model_construct(type=self.type, json_schema=self).guidance()


class TextOptions(Body):
    """OpenAI's "text"."""

    format: TextFormat = TextFormat(type="text", schema={})
    verbosity: Unused = None


class ReasoningOptions(Body):
    """OpenAI's "reasoning". The thought comes back whole, so there is no summary."""

    effort: Effort | None = None
    context: Unused = None
    experimental: Unused = None
    generate_summary: Unused = None
    mode: Unused = None
    summary: Unused = None


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class ResponseBody(Sampling, ChatOptions, OpenAILabels):
    """POST /v1/responses."""

    input: Annotated[Items[Item], BeforeValidator(_as_items)] = Field([])
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_output_tokens: TokenLimit = None
    stop: StopStrings = []
    tools: Items[Tool] = Field([], max_length=limits.MAX_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: Items[str] = Field([])
    top_logprobs: int = Field(0, ge=0, le=limits.MAX_TOP_LOGPROBS)
    background: Annotated[Any, refuse("this server answers only while the client waits")] = None
    conversation: Annotated[Any, refuse("this server keeps no conversations: use previous_response_id")] = None
    prompt: Annotated[Any, refuse("this server keeps no prompts: use instructions")] = None
    context_management: Annotated[Any, refuse('this server cannot summarise; "truncation": "auto" drops turns')] = None
    access_programs: Unused = None
    background_options: Unused = None
    client_metadata: Unused = None
    image: Unused = None
    max_tool_calls: Unused = None  # of OpenAI's own tools
    personality: Unused = None
    storage_routing: Unused = None

    @property
    def wants_logprobs(self) -> bool:
        """Whether the answer's tokens are to be listed."""
        return _LOGPROBS in self.include or self.top_logprobs > 0

    def translate(self, messages: list[Json], truncate: bool) -> ReplyRequest:
        """The internal request. `messages` are the whole conversation, and `truncate` is the server's default."""
        tools = [tool.model_dump(include={"name", "description", "parameters", "strict"}) for tool in self.tools]
        choice: str | Json
        if isinstance(given := self.tool_choice, str):
            choice = given
        elif given.type == "function":
            choice = {"name": given.name}
        else:
            tools, choice = allow_only(tools, [tool.name for tool in given.tools]), given.mode
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        chat = ChatRequest(
            system + messages,
            tools,
            choice,
            self.parallel_tool_calls,
            self.text.format.guidance(),
            self.reasoning.effort,
            max_new_tokens=self.max_output_tokens,
            **self.chat_options(truncate),
        )
        return ReplyRequest(self.model, chat, self, self.stop, self.top_logprobs if self.wants_logprobs else None)

    def echo(self, truncate: bool) -> Json:
        """The settings that a response repeats."""
        plain = {"instructions", "previous_response_id", "store", "max_output_tokens", "parallel_tool_calls"}
        echoed = self.model_dump(include=plain | {"temperature", "top_p", "top_logprobs", "metadata"})
        echoed |= {"tools": [], "tool_choice": "auto", "text": {"format": {"type": "text"}}}
        echoed |= self.model_dump(include={"tools", "tool_choice", "text"}, exclude_unset=True, by_alias=True)
        truncation = self.truncation or ("auto" if truncate else "disabled")
        return echoed | {"reasoning": {"effort": self.reasoning.effort, "summary": None}, "truncation": truncation}
