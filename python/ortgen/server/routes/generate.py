"""POST /generate: the simplest way to stream text."""

import contextlib
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from ortgen.chat.request import ChatRequest
from ortgen.server import sse
from ortgen.server.bodies import read_body
from ortgen.server.conversation import ReplyRequest, prepare_replies
from ortgen.server.fields import Constraints, Sampling
from ortgen.server.service import TextService
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.prompts import Prompt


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
        start = _continue_text if body.system is None else _answer
        return sse.EventStream(_events(await start(service, body)))

    return router


async def _continue_text(service: TextService, body: GenerateBody) -> AsyncGenerator[Update, None]:
    share, search = service.new_share(1), body.search(body.max_tokens)
    if body.prompt is None:
        bos = service.tokenizer.bos_token_id
        prompt = Prompt([service.model.spec.tokens.eos[0] if bos is None else bos])
    else:
        prompt = await service.raw_prompt(body.prompt)
    if not body.model_fields_set:
        search["min_new_tokens"] = body.max_tokens  # a chat model would often end at once
    job = Job(prompt, search, body.stop, body.guidance())
    return service.generate(await service.prepare(job, service.resolve(body.model)), share)


async def _answer(service: TextService, body: GenerateBody) -> AsyncGenerator[Update, None]:
    messages = [{"role": "system", "content": body.system or ""}, {"role": "user", "content": body.prompt or ""}]
    chat = ChatRequest(messages, guidance=body.guidance(), max_new_tokens=body.max_tokens)
    return (await prepare_replies(service, ReplyRequest(body.model, chat, body, body.stop))).choices[0]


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
