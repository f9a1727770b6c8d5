"""The body of a request for a message, and its translation."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ortgen.chat.request import ChatRequest
from ortgen.server import limits
from ortgen.server.bodies import (
    Body,
    Echoed,
    ImageData,
    ImagePart,
    Items,
    Schema,
    StopStrings,
    TokenCount,
    ToolName,
    Unused,
    Variant,
    as_parts,
    content_of,
    refuse,
)
from ortgen.server.conversation import ReplyRequest, tool_call
from ortgen.server.errors import ApiError
from ortgen.server.fields import ChatOptions, Effort, Sampling
from ortgen.server.json_reply import Json

_BLOCKS_OF_ROLE = {
    "system": {"text"},
    "user": {"text", "image", "tool_result"},
    "assistant": {"text", "thinking", "redacted_thinking", "tool_use"},
}


class TextBlock(Echoed):
    """A part of the system prompt."""

    type: Literal["text"]
    text: str


Texts = Annotated[Items[TextBlock], BeforeValidator(as_parts)]


class ImageSource(Echoed):
    """An image's own bytes. The server fetches no address, and keeps no files."""

    type: Literal["base64"]
    data: ImageData


class ResultBlock(Variant, Echoed):
    """A part of a tool's result."""

    type: Literal["text", "image"]
    text: str = ""
    source: ImageSource | None = None

    NEEDS = {"text": ["text"], "image": ["source"]}


class Block(Variant, Echoed):
    """One block of a message's content."""

    type: Literal["text", "image", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    source: ImageSource | None = None
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: Annotated[Items[ResultBlock], BeforeValidator(as_parts)] = Field([])
    is_error: bool = False

    NEEDS = ResultBlock.NEEDS | {"thinking": ["thinking"], "tool_use": ["id", "name"], "tool_result": ["tool_use_id"]}


class Message(Echoed):
    """One turn, or a part of one: neighbours with the same role are joined."""

    role: Literal["user", "assistant", "system"]
    content: Annotated[Items[Block], BeforeValidator(as_parts)]


class Tool(Body):
    """A tool that the client runs. Anthropic's own, such as its web search, have other types."""

    type: Literal["custom"] = "custom"
    name: ToolName
    description: str = ""
    input_schema: Schema
    strict: bool = False
    input_examples: Items[dict[str, Any]] = Field([])
    allowed_callers: Unused = None
    cache_control: Unused = None
    defer_loading: Unused = None
    eager_input_streaming: Unused = None

    def translate(self) -> Json:
        """The tool as the chat layer takes it."""
        schema = self.input_schema | ({"examples": self.input_examples} if self.input_examples else {})
        return {"name": self.name, "description": self.description, "parameters": schema, "strict": self.strict}


class ToolChoice(Variant):
    """Whether a tool must be called, and which."""

    type: Literal["auto", "any", "none", "tool"]
    name: str = ""
    disable_parallel_tool_use: bool = False

    NEEDS = {"tool": ["name"]}

    def translate(self) -> str | Json:
        """The choice as the chat layer takes it."""
        return {"name": self.name} if self.type == "tool" else "required" if self.type == "any" else self.type


class Thinking(Variant):
    """Whether the model thinks first, and for how long."""

    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: TokenCount | None = None
    display: Unused = None

    NEEDS = {"enabled": ["budget_tokens"]}


class OutputFormat(Body):
    """A schema for the answer."""

    type: Literal["json_schema"]
    definition: Schema = Field(alias="schema")


class OutputConfig(Body):
    """Anthropic's "output_config"."""

    effort: Effort | None = None
    format: OutputFormat | None = None
    task_budget: Unused = None


class CountBody(Sampling, ChatOptions):
    """POST /v1/messages/count_tokens, which takes the body of any message."""

    model: str = ""
    messages: Items[Message] = Field(min_length=1)
    system: Texts = Field([])
    max_tokens: TokenCount | None = None
    stop_sequences: StopStrings = []
    stream: bool = False
    tools: Items[Tool] = Field([], max_length=limits.MAX_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    thinking: Thinking = Thinking(type="disabled")
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None  # the older name of output_config.format
    container: Annotated[Any, refuse("this server runs no code")] = None
    mcp_servers: Annotated[Any, refuse("this server calls no tools itself")] = None
    thread: Annotated[Any, refuse("this server keeps no threads: send the whole conversation")] = None
    compaction: Annotated[Any, refuse('this server cannot summarise; "truncation": "auto" drops turns')] = None
    resumption: Annotated[Any, refuse("this server cannot resume a message")] = None
    billing_policy: Unused = None
    cache_control: Unused = None
    context_management: Unused = None
    diagnostics: Unused = None
    fallback_credit_token: Unused = None
    fallbacks: Unused = None
    inference_geo: Unused = None
    metadata: Unused = None
    server_timeout_minutes: Unused = None
    service_tier: Unused = None
    speed: Unused = None

    @property
    def thinks(self) -> bool:
        """Clients that do not ask for thinking expect the answer to be the first block."""
        return self.thinking.type != "disabled"

    def translate(self, truncate: bool) -> ReplyRequest:
        """The internal request. `truncate` is the server's default."""
        messages, options = self._messages(), self.chat_options(truncate)
        if (last := messages[-1])["role"] == "assistant" and "tool_calls" not in last:
            if last["content"]:
                options["continue_final_message"] = True
            else:
                messages.pop()
        if self.thinking.budget_tokens is not None:
            options["reasoning_budget"] = self.thinking.budget_tokens
        schema = self.output_config.format or self.output_format
        chat = ChatRequest(
            messages,
            [tool.translate() for tool in self.tools],
            self.tool_choice.translate(),
            not self.tool_choice.disable_parallel_tool_use,
            ("json_schema", schema.definition) if schema else None,
            self.output_config.effort if self.thinks else "none",
            max_new_tokens=1 if self.max_tokens == 0 else self.max_tokens,
            **options,
        )
        return ReplyRequest(self.model, chat, self, self.stop_sequences)

    def _messages(self) -> list[Json]:
        turns: list[tuple[str, list[Block]]] = []
        for index, message in enumerate(self.messages):
            if misplaced := {block.type for block in message.content} - _BLOCKS_OF_ROLE[message.role]:
                problem = f"messages.{index}: a {min(misplaced)} block cannot have the role {message.role}"
                raise ApiError(400, problem, param=f"messages.{index}")
            if not turns or turns[-1][0] != message.role:
                turns.append((message.role, []))
            turns[-1][1].extend(message.content)
        system = [{"role": "system", "content": text}] if (text := _join(self.system)) else []
        return system + [message for role, blocks in turns for message in _translate_turn(role, blocks)]


class MessageBody(CountBody):
    """POST /v1/messages."""

    max_tokens: TokenCount


def _translate_turn(role: str, blocks: list[Block]) -> list[Json]:
    """A message for each tool result, and then one for the rest."""
    results = [
        {
            "role": "tool",
            "tool_call_id": block.tool_use_id,
            "content": _content(block.content, "Error: " * block.is_error),
        }
        for block in blocks
        if block.type == "tool_result"
    ]
    message: Json = {"role": role, "content": _content([block for block in blocks if block.type in ("text", "image")])}
    if thoughts := [block.thinking for block in blocks if block.type == "thinking"]:
        message["reasoning_content"] = "\n".join(thoughts)
    if calls := [tool_call(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]:
        message["tool_calls"] = calls
    return results if results and not message["content"] else [*results, message]


def _content(blocks: Sequence[Block | ResultBlock], lead: str = "") -> str | list[dict[str, str]]:
    content = content_of(
        [ImagePart(f"data:;base64,{b.source.data}") if b.type == "image" and b.source else b.text for b in blocks]
    )
    return lead + content if isinstance(content, str) else [{"type": "text", "text": lead}] * bool(lead) + content


def _join(blocks: list[TextBlock]) -> str:
    return "\n".join(block.text for block in blocks)
