"""POST /v1/chat/completions."""

import asyncio
import functools
import itertools

from fastapi import APIRouter, Request, Response

from ortgen.server.bodies import read_body
from ortgen.server.chat_body import ChatBody
from ortgen.server.chat_choice import ChatChoice, check_tools
from ortgen.server.chat_prompt import render_prompt
from ortgen.server.replies import Json, ReplyKind, Usage, reply
from ortgen.server.service import TextService
from ortgen.tasks.text.prompts import chat_prompt


def create_router(service: TextService) -> APIRouter:
    """The route, answered by `service`."""
    router = APIRouter()

    @router.post("/v1/chat/completions")
    async def complete_chat(request: Request) -> Response:
        body = await read_body(request, ChatBody)
        service.check_room(body.n)
        await check_tools(service, body)
        text = await asyncio.to_thread(render_prompt, service.tokenizer, body)
        prompt = await asyncio.to_thread(chat_prompt, service.tokenizer, text)
        service.check_length(prompt)
        usage = Usage()
        choices = [ChatChoice(service, body, text, prompt, index, usage).chunks() for index in range(body.n)]
        join = functools.partial(_join, with_logprobs=body.alternatives() is not None)
        kind = ReplyKind("chatcmpl", "chat.completion", "chat.completion.chunk", join)
        return await reply(kind, body, service.id, choices, usage)

    return router


def _join(chunks: list[Json], *, with_logprobs: bool) -> Json:
    deltas = [chunk["delta"] for chunk in chunks]
    message: Json = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas)}
    pieces = (piece for delta in deltas for piece in delta.get("tool_calls", []))
    calls = [_join_call(list(own)) for _, own in itertools.groupby(pieces, lambda piece: piece["index"])]
    if calls:
        message |= {"content": message["content"].strip() or None, "tool_calls": calls}
    logprobs = [entry for chunk in chunks if chunk["logprobs"] for entry in chunk["logprobs"]["content"]]
    return {
        "message": message,
        "logprobs": {"content": logprobs} if with_logprobs else None,
        "finish_reason": chunks[-1]["finish_reason"],
    }


def _join_call(pieces: list[Json]) -> Json:
    arguments = "".join(piece["function"]["arguments"] for piece in pieces)
    return {"id": pieces[0]["id"], "type": "function", "function": pieces[0]["function"] | {"arguments": arguments}}
