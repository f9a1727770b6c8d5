"""POST /v1/completions."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncGenerator, Iterator, Sequence

from fastapi import APIRouter, Request, Response

from ortgen.model.engine import TokenLogprobs
from ortgen.server.bodies import read_body
from ortgen.server.completions.choices import Choice, ReplyKind, Usage, reply
from ortgen.server.completions.plain_body import CompletionBody
from ortgen.server.json_reply import Json
from ortgen.server.logprobs import CompletionLogprobs
from ortgen.server.service import TextService
from ortgen.tasks.text.job import Job, Update

_ECHOED_TOKENS_PER_CHUNK = 256  # so that no event of a stream takes long to write


@dataclasses.dataclass
class _Prompt:
    """What the choices of one prompt share."""

    index: int
    text: str
    tokens: Sequence[int]
    scores: asyncio.Future[Json] = dataclasses.field(default_factory=asyncio.Future)
    """For `echo` with `logprobs`. Only the first choice scores the prompt, and the others take its cache."""


def create_router(service: TextService) -> APIRouter:
    """The route, answered by `service`."""
    router = APIRouter()
    decode = functools.partial(service.tokenizer.vocabulary.decode, skip_special_tokens=False)

    @router.post("/v1/completions")
    async def complete(request: Request) -> Response:
        body = await read_body(request, CompletionBody)
        model, share = service.resolve(body.model), service.new_share(len(body.prompt) * body.n)
        own_defaults = service.model.spec.source is not None  # A translation or a summary should come out whole.
        usage, choices = Usage(), []
        for prompt_index, given in enumerate(body.prompt):
            raw, jobs = await service.raw_prompt(given), []
            for index in range(body.n):
                scores_prompt = body.echo and body.logprobs is not None and index == 0
                search = body.search_options(index, own_defaults=own_defaults)
                job = Job(raw, search, body.stop, body.guidance(), body.logprobs, scores_prompt)
                jobs.append(await service.prepare(job, model))
            text = given if isinstance(given, str) else await service.offload(decode, raw.tokens)
            prompt = _Prompt(prompt_index, text, raw.tokens)
            choices += [
                _choice(service, body, prompt, service.generate(job, share), usage, is_first=job is jobs[0])
                for job in jobs
            ]
        return await reply(ReplyKind("cmpl", "text_completion", "text_completion", _join), body, model, choices, usage)

    return router


async def _choice(
    service: TextService,
    body: CompletionBody,
    prompt: _Prompt,
    updates: AsyncGenerator[Update, None],
    usage: Usage,
    *,
    is_first: bool,
) -> Choice:
    vocabulary, starts_text = service.tokenizer.vocabulary, service.tokenizer.for_sources
    logprobs = None if body.logprobs is None else CompletionLogprobs(vocabulary, prompt.text, starts_text=starts_text)
    to_echo = logprobs if body.echo else None
    async with contextlib.aclosing(updates):
        await anext(updates)
        yield _chunk(prompt.text if body.echo else "")
        async for update in updates:
            if to_echo:
                if is_first:
                    scored: Sequence[TokenLogprobs] = update.prompt_logprobs or []
                    lists = await service.offload(functools.partial(to_echo.of_prompt, prompt.tokens), scored)
                    prompt.scores.set_result(lists)
                for chunk in _echo_chunks(await asyncio.shield(prompt.scores)):
                    yield chunk
                to_echo = None
            if body.max_tokens == 0 and update.completion:
                update = Update(completion=dataclasses.replace(update.completion, tokens_out=0, finish_reason="length"))
            if update.completion:
                usage.add(update.completion, prompt.index)
            if update.text or update.logprobs or update.completion:
                reason = update.completion.finish_reason if update.completion else None
                yield _chunk(update.text, logprobs.of_generated(update.logprobs) if logprobs else None, reason)


def _echo_chunks(lists: Json) -> Iterator[Json]:
    for start in range(0, len(lists["tokens"]), _ECHOED_TOKENS_PER_CHUNK):
        yield _chunk("", {name: values[start : start + _ECHOED_TOKENS_PER_CHUNK] for name, values in lists.items()})


def _chunk(text: str, logprobs: Json | None = None, finish_reason: str | None = None) -> Json:
    return {"text": text, "logprobs": logprobs, "finish_reason": finish_reason}


def _join(chunks: list[Json]) -> Json:
    logprobs: Json = {}
    for chunk in chunks:
        for name, values in (chunk["logprobs"] or {}).items():
            logprobs.setdefault(name, []).extend(values)
    return _chunk("".join(chunk["text"] for chunk in chunks), logprobs or None, chunks[-1]["finish_reason"])
