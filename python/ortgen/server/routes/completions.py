"""POST /v1/completions."""

import asyncio
import dataclasses
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from ortgen.server import limits
from ortgen.server.bodies import Items, OpenAIBody, TokenCount, as_batch, read_body
from ortgen.server.logprobs import CompletionLogprobs
from ortgen.server.replies import Choice, Json, ReplyKind, Usage, reply
from ortgen.server.service import TextService
from ortgen.tasks.text.batcher import PreparedJob
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.prompts import make_prompt


class CompletionBody(OpenAIBody):
    """A prompt is text or token ids, or a list of either."""

    prompt: Annotated[Items[str | Items[TokenCount]], Field(min_length=1), BeforeValidator(as_batch)]
    max_tokens: TokenCount = 16
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=limits.MAX_TOP_LOGPROBS)
    best_of: Literal[1] = 1
    suffix: Literal[""] = ""


def create_router(service: TextService) -> APIRouter:
    """The route, answered by `service`."""
    router = APIRouter()

    @router.post("/v1/completions")
    async def complete(request: Request) -> Response:
        body = await read_body(request, CompletionBody)
        service.check_room(len(body.prompt) * body.n)
        usage = Usage()
        choices = []
        for prompt_index, given in enumerate(body.prompt):
            prompt = await asyncio.to_thread(make_prompt, service.tokenizer, given)
            for index in range(body.n):
                # The engine always generates; for max_tokens 0 its one token is dropped.
                search = body.search(max(body.max_tokens, 1), index)
                scores_prompt = body.echo and body.logprobs is not None
                prepared = await service.prepare(
                    Job(prompt, search, body.stop, body.guidance(), body.logprobs, scores_prompt)
                )
                choices.append(_choice(service, body, prepared, prompt_index, usage))
        return await reply(
            ReplyKind("cmpl", "text_completion", "text_completion", _join), body, service.id, choices, usage
        )

    return router


async def _choice(
    service: TextService, body: CompletionBody, prepared: PreparedJob, prompt_index: int, usage: Usage
) -> Choice:
    vocabulary = service.tokenizer.vocabulary
    given, tokens = body.prompt[prompt_index], prepared.reply.job.prompt.tokens
    prompt_text = given if isinstance(given, str) else vocabulary.decode(tokens, skip_special_tokens=False)
    logprobs = None if body.logprobs is None else CompletionLogprobs(vocabulary, prompt_text)
    updates = service.generate(prepared)
    await anext(updates)
    yield _chunk(prompt_text if body.echo else "")
    echo_logprobs = logprobs if body.echo else None
    async for update in updates:
        if echo_logprobs:
            yield _chunk("", await asyncio.to_thread(echo_logprobs.of_prompt, tokens, update.prompt_logprobs or []))
            echo_logprobs = None
        if body.max_tokens == 0 and update.completion:
            update = Update(completion=dataclasses.replace(update.completion, tokens_out=0, finish_reason="length"))
        if update.completion:
            usage.add(update.completion, prompt_index)
        if update.text or update.logprobs or update.completion:
            reason = update.completion.finish_reason if update.completion else None
            yield _chunk(update.text, logprobs.of_generated(update.logprobs) if logprobs else None, reason)


def _chunk(text: str, logprobs: Json | None = None, finish_reason: str | None = None) -> Json:
    return {"text": text, "logprobs": logprobs, "finish_reason": finish_reason}


def _join(chunks: list[Json]) -> Json:
    logprobs: Json = {}
    for chunk in chunks:
        for name, values in (chunk["logprobs"] or {}).items():
            logprobs.setdefault(name, []).extend(values)
    return _chunk("".join(chunk["text"] for chunk in chunks), logprobs or None, chunks[-1]["finish_reason"])
