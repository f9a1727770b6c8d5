"""POST /generate: the simplest way to stream text."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from ortgen.server import sse
from ortgen.server.bodies import SamplingBody, read_body
from ortgen.server.service import TextService
from ortgen.tasks.text.batcher import PreparedJob
from ortgen.tasks.text.job import Job
from ortgen.tasks.text.prompts import Prompt, make_prompt


class GenerateBody(SamplingBody):
    """Every field is optional."""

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
        service.check_room(1)
        search = body.search(body.max_tokens)
        if body.prompt is None and body.system is None:
            bos = service.tokenizer.bos_token_id
            prompt = Prompt([service.model.spec.tokens.eos[0] if bos is None else bos])
        else:
            prompt = await asyncio.to_thread(make_prompt, service.tokenizer, body.prompt or "", body.system)
        if not body.model_fields_set:
            search["min_new_tokens"] = body.max_tokens  # a chat model would often end at once
        prepared = await service.prepare(Job(prompt, search, body.stop, body.guidance()))
        return sse.EventStream(_events(service, prepared))

    return router


async def _events(service: TextService, prepared: PreparedJob) -> AsyncGenerator[str, None]:
    async with contextlib.aclosing(service.generate(prepared)) as updates:
        await anext(updates)
        yield sse.KEEP_ALIVE  # lets the headers go while the job is queued
        async for update in updates:
            if update.text:
                yield sse.event({"text": update.text})
            if update.completion:
                names = ("finish_reason", "tokens_in", "tokens_out", "tokens_per_s", "latency_ms")
                yield sse.event({name: getattr(update.completion, name) for name in names}, "done")
