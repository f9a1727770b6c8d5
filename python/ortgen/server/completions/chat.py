"""POST /v1/chat/completions."""

import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response

from ortgen.chat.events import CallBegun, Event, Reasoning, Text
from ortgen.server.bodies import read_body
from ortgen.server.completions.chat_body import ChatBody
from ortgen.server.completions.choices import Choice, ReplyKind, Usage, reply
from ortgen.server.conversation import prepare_replies
from ortgen.server.json_reply import Json
from ortgen.server.logprobs import chat_logprobs
from ortgen.server.service import TextService
from ortgen.tasks.text.job import Update


def create_router(service: TextService) -> APIRouter:
    """The route, answered by `service`."""
    router = APIRouter()

    @router.post("/v1/chat/completions")
    async def complete_chat(request: Request) -> Response:
        body = await read_body(request, ChatBody)
        replies = await prepare_replies(service, await service.offload(body.translate, service.truncates))
        usage = Usage()
        choices = [_choice(service, body, updates, usage) for updates in replies.choices]
        kind = ReplyKind("chatcmpl", "chat.completion", "chat.completion.chunk", functools.partial(_join, body))
        return await reply(kind, body, replies.model, choices, usage)

    return router


async def _choice(service: TextService, body: ChatBody, updates: AsyncGenerator[Update, None], usage: Usage) -> Choice:
    async with contextlib.aclosing(updates):
        await anext(updates)
        yield _chunk({"role": "assistant", "content": ""})  # lets the headers go while the job is queued
        async for update in updates:
            chunks = [_chunk(_delta(event, body)) for event in update.events]
            if update.logprobs and update.logprobs.token not in service.model.spec.tokens.eos:
                chunks = chunks or [_chunk({"content": ""})]
                chunks[0]["logprobs"] = {"content": [chat_logprobs(service.tokenizer.vocabulary, update.logprobs)]}
            if completion := update.completion:
                usage.add(completion)
                is_old_call = body.functions and completion.finish_reason == "tool_calls"
                chunks.append(_chunk({}, "function_call" if is_old_call else completion.finish_reason))
            for chunk in chunks:
                yield chunk


def _chunk(delta: Json, finish_reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": None, "finish_reason": finish_reason}


def _delta(event: Event, body: ChatBody) -> Json:
    if isinstance(event, Text | Reasoning):
        return {"content" if isinstance(event, Text) else "reasoning_content": event.text}
    if isinstance(event, CallBegun):
        call: Json = {"id": event.id, "type": "function", "function": {"name": event.name, "arguments": ""}}
    else:
        call = {"function": {"arguments": event.text}}
    return {"function_call": call["function"]} if body.functions else {"tool_calls": [{"index": event.index, **call}]}


def _join(body: ChatBody, chunks: list[Json]) -> Json:
    deltas = [chunk["delta"] for chunk in chunks]
    message: Json = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas)}
    if reasoning := "".join(delta.get("reasoning_content", "") for delta in deltas):
        message["reasoning_content"] = reasoning
    if pieces := [piece for delta in deltas for piece in delta.get("tool_calls", [])]:
        calls = [list(own) for _, own in itertools.groupby(pieces, lambda piece: piece["index"])]
        message["tool_calls"] = [
            {"id": own[0]["id"], "type": "function", "function": _join_function([piece["function"] for piece in own])}
            for own in calls
        ]
    elif pieces := [delta["function_call"] for delta in deltas if "function_call" in delta]:
        message["function_call"] = _join_function(pieces)
    if pieces:
        message["content"] = message["content"].strip() or None
    logprobs = [entry for chunk in chunks if chunk["logprobs"] for entry in chunk["logprobs"]["content"]]
    return {
        "message": message,
        "logprobs": {"content": logprobs} if body.logprobs else None,
        "finish_reason": chunks[-1]["finish_reason"],
    }


def _join_function(pieces: list[Json]) -> Json:
    return pieces[0] | {"arguments": "".join(piece["arguments"] for piece in pieces)}
