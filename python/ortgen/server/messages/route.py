"""POST /v1/messages and POST /v1/messages/count_tokens."""

import contextlib
import uuid
from collections.abc import AsyncGenerator

import pydantic_core
from fastapi import APIRouter, Request, Response

from ortgen.server import sse
from ortgen.server.bodies import read_body
from ortgen.server.conversation import prepare_replies, tokens_of
from ortgen.server.json_reply import Json, json_reply
from ortgen.server.messages.body import CountBody, MessageBody
from ortgen.server.parts import Accepted, Closed, Finished, Grew, Kind, Opened, Part, Step, in_parts
from ortgen.server.service import TextService

_SIGNATURE = "unsigned"  # Clients drop a thought that has none. It is not checked when it comes back.
_DELTAS: dict[Kind, tuple[str, str]] = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def create_router(service: TextService) -> APIRouter:
    """The routes, answered by `service`."""
    router = APIRouter()

    @router.post("/v1/messages")
    async def create_message(request: Request) -> Response:
        body = await read_body(request, MessageBody)
        replies = await prepare_replies(service, await service.offload(body.translate, service.truncates))
        # The engine always generates, so for max_tokens 0, which only fills the cache, its one token is dropped.
        hidden: list[Kind] = list(_DELTAS) if body.max_tokens == 0 else [] if body.thinks else ["reasoning"]
        steps = in_parts(replies.choices[0], hidden)
        message: Json = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        message |= {"model": replies.model, "content": [], "stop_reason": None, "stop_sequence": None}
        message["usage"] = {"input_tokens": replies.prompt_tokens, "output_tokens": 0}
        if body.stream:
            return sse.EventStream(_stream(body, message, steps), lambda error: _event(error.for_anthropic()))
        async for step in steps:
            if isinstance(step, Closed):
                message["content"].append(_block(step.part, _SIGNATURE))
            elif isinstance(step, Finished):
                message |= _ending(body, step) | {"usage": _usage(body, step)}
        return await json_reply(message)

    @router.post("/v1/messages/count_tokens")
    async def count_tokens(request: Request) -> Response:
        body = await read_body(request, CountBody)
        tokens = await tokens_of(service, (await service.offload(body.translate, False)).chat)
        return await json_reply({"input_tokens": len(tokens)})

    return router


async def _stream(body: MessageBody, message: Json, steps: AsyncGenerator[Step, None]) -> AsyncGenerator[str, None]:
    async with contextlib.aclosing(steps):
        async for step in steps:
            yield "".join(map(_event, _events(body, message, step)))


def _event(data: Json) -> str:
    return sse.event(data, data["type"])


def _events(body: MessageBody, message: Json, step: Step) -> list[Json]:
    match step:
        case Accepted():
            return [{"type": "message_start", "message": message}]
        case Opened(part):
            return [{"type": "content_block_start", "index": part.index, "content_block": _block(part, "")}]
        case Grew(part, text):
            return [_delta(part, *_DELTAS[part.kind], text)]
        case Closed(part):
            signed = [_delta(part, "signature_delta", "signature", _SIGNATURE)] if part.kind == "reasoning" else []
            return [*signed, {"type": "content_block_stop", "index": part.index}]
        case Finished():
            last = {"type": "message_delta", "delta": _ending(body, step), "usage": _usage(body, step)}
            return [last, {"type": "message_stop"}]


def _delta(part: Part, kind: str, field: str, text: str) -> Json:
    return {"type": "content_block_delta", "index": part.index, "delta": {"type": kind, field: text}}


def _block(part: Part, signature: str) -> Json:
    if part.kind == "call":  # One that was cut short keeps the arguments that are whole.
        given = pydantic_core.from_json(part.text.strip() or "{}", allow_partial=True)
        return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": given}
    if part.kind == "reasoning":
        return {"type": "thinking", "thinking": part.text, "signature": signature}
    return {"type": "text", "text": part.text}


def _ending(body: MessageBody, end: Finished) -> Json:
    if body.max_tokens == 0:
        return {"stop_reason": "max_tokens", "stop_sequence": None}
    if end.stop_index is not None:
        return {"stop_reason": "stop_sequence", "stop_sequence": body.stop_sequences[end.stop_index]}
    limit = "max_tokens" if end.completion.tokens_out >= body.max_tokens else "model_context_window_exceeded"
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": limit}
    return {"stop_reason": reasons[end.completion.finish_reason], "stop_sequence": None}


def _usage(body: MessageBody, end: Finished) -> Json:
    """Unlike OpenAI's, this count of the input leaves out what was cached."""
    completion = end.completion
    return {
        "input_tokens": completion.tokens_in - completion.tokens_cached,
        "cache_read_input_tokens": completion.tokens_cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": min(completion.tokens_out, body.max_tokens),
        "output_tokens_details": {"thinking_tokens": completion.tokens_reasoning},
    }
