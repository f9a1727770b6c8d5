"""POST /generate: the simplest way to stream text."""

import contextlib
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from ortgen.chat.request import ChatRequest
from ortgen.server import sse
from ortgen.server.bodies import read_body
from ortgen.server.fields import Constraints, Sampling
from ortgen.server.service import TextService
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.prompts import Prompt, as_messages


class GenerateBody(Sampling, Constraints):
    """Every field is optional."""

    model: str = ""
    prompt: str | None = None
    system: str | None = None
    max_tokens: int = Field(50, ge=1, lt=2**31, validation_alias=AliasChoices("max_tokens", "max_new_tokens"))
    top_k: int = Field(50, ge=-1, lt=2**31)


def create_router(service: TextService) -> APIRouter:
    """The route, answered by `service`."""
    router = APIRouter()

    @router.post("/generate")
    async def generate(request: Request) -> Response:
        body = await read_body(request, GenerateBody)
        share, search = service.new_share(1), body.search(body.max_tokens)
        if not body.model_fields_set:
            search["min_new_tokens"] = body.max_tokens  # a chat model would often end at once
        job = Job(await _prompt(service, body), search, body.stop, body.guidance())
        prepared = await service.prepare(job, service.resolve(body.model))
        return sse.EventStream(_events(service.generate(prepared, share)))

    return router


async def _prompt(service: TextService, body: GenerateBody) -> Prompt:
    """Of a conversation, only the tokens: this route has no form for a thought, so the reply is not parsed."""
    if messages := as_messages(body.prompt or "", body.system):
        chat = await service.offload(service.chat.prepare, ChatRequest(messages))
        return Prompt(chat.tokens, is_chat=chat.has_template)
    if body.prompt is not None:
        return await service.raw_prompt(body.prompt)
    bos = service.tokenizer.bos_token_id
    return Prompt([service.model.spec.tokens.eos[0] if bos is None else bos])


async def _events(updates: AsyncGenerator[Update, None]) -> AsyncGenerator[str, None]:
    async with contextlib.aclosing(updates):
        await anext(updates)
        yield sse.KEEP_ALIVE  # lets the headers go while the job is queued
        async for update in updates:
            if update.text:
                yield sse.event({"text": update.text})
            if update.completion:
                names = ("finish_reason", "tokens_in", "tokens_out", "tokens_per_s", "latency_ms")
                yield sse.event({name: getattr(update.completion, name) for name in names}, "done")
