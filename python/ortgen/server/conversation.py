"""The one request that every chat protocol is translated into, and its replies."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from ortgen.chat.request import ChatRequest
from ortgen.server.errors import ApiError
from ortgen.server.fields import Sampling
from ortgen.server.json_reply import Json
from ortgen.server.service import TextService
from ortgen.tasks.text.job import Update, chat_job


@dataclass(frozen=True)
class ReplyRequest:
    """A request for `n` replies to a conversation, each of at most `chat.max_new_tokens` tokens."""

    model: str
    chat: ChatRequest
    sampling: Sampling
    stop: Sequence[str] = ()
    top_logprobs: int | None = None
    n: int = 1


@dataclass(frozen=True)
class Replies:
    """Replies that are ready to be generated. Each begins when it is first read, and closing it cancels it."""

    model: str
    prompt_tokens: int
    choices: Sequence[AsyncGenerator[Update, None]]


async def prepare_replies(service: TextService, request: ReplyRequest) -> Replies:
    """Raises whatever is wrong with the request, before any of it runs."""
    model, share = service.resolve(request.model), service.new_share(request.n)
    prompt = await service.offload(service.chat.prepare, request.chat)
    choices = []
    for index in range(request.n):
        search = request.sampling.search(request.chat.max_new_tokens, index)
        if request.chat.tool_choice not in ("auto", "none"):
            search["min_new_tokens"] = 0  # min_tokens is about the text
        job = chat_job(prompt, search, request.stop, request.top_logprobs)
        choices.append(service.generate(await service.prepare(job, model), share))
    return Replies(model, len(prompt.tokens), choices)


async def tokens_of(service: TextService, chat: ChatRequest) -> list[int]:
    """The prompt that a conversation would get, even if it is longer than the context."""
    size = await service.offload(lambda chat: len(repr(chat)), chat)
    return await service.offload_unbounded(service.chat.encode, chat, size)


def tool_call(call_id: str, name: str, arguments: str | Json) -> Json:
    """An entry of an earlier message's "tool_calls"."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def allow_only(tools: Sequence[Json], names: Sequence[str]) -> list[Json]:
    """The tools that a `tool_choice` lists."""
    if unknown := set(names) - {tool["name"] for tool in tools}:
        raise ApiError(400, f"tool_choice names {min(unknown)}, which is not in tools", param="tool_choice")
    return [tool for tool in tools if tool["name"] in names]
