"""What OpenAI's two kinds of completion share: several choices at once, usage, and the envelope."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field

from fastapi import Response
from pydantic import Field

from ortgen.server import limits, sse
from ortgen.server.fields import Constraints, OpenAILabels, Sampling, StreamOptions
from ortgen.server.json_reply import Json, json_reply
from ortgen.tasks.text.completion import Completion

Choice = AsyncGenerator[Json, None]
"""Yields one choice as its chunks in a stream would have it, without the index."""


class OpenAIBody(Sampling, Constraints, OpenAILabels):
    """The fields of both kinds."""

    n: int = Field(1, ge=1, le=limits.MAX_CHOICES)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    store: bool = False  # for OpenAI's dashboard; nothing is kept


@dataclass
class Usage:
    """The tokens of a request. The choices of one prompt count it once."""

    prompts: dict[int, tuple[int, int]] = field(default_factory=dict)  # index -> (tokens, cached)
    completion_tokens: int = 0
    reasoning_tokens: int = 0

    def add(self, completion: Completion, prompt_index: int = 0) -> None:
        """Count a generation. Of one prompt's, the least cached one says what was there before this request."""
        counts = (completion.tokens_in, completion.tokens_cached)
        self.prompts[prompt_index] = min(self.prompts.get(prompt_index, counts), counts)
        self.completion_tokens += completion.tokens_out
        self.reasoning_tokens += completion.tokens_reasoning

    def to_json(self) -> Json:
        """OpenAI's "usage"."""
        prompt_tokens = sum(tokens for tokens, _ in self.prompts.values())
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(cached for _, cached in self.prompts.values())},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
        }


@dataclass(frozen=True)
class ReplyKind:
    """How one route names its replies, and how it joins a choice's chunks when they are not streamed."""

    id_prefix: str
    whole_object: str
    chunk_object: str
    join: Callable[[list[Json]], Json]


async def reply(kind: ReplyKind, body: OpenAIBody, model: str, choices: Sequence[Choice], usage: Usage) -> Response:
    """Run the choices together, and answer with a stream or with one object."""
    envelope = {"id": f"{kind.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
    if body.stream:
        envelope["object"] = kind.chunk_object
        return sse.EventStream(_events(envelope, choices, usage if body.stream_options.include_usage else None))
    chunks: list[list[Json]] = [[] for _ in choices]
    async for index, chunk in _interleave(choices):
        chunks[index].append(chunk)
    joined = [{"index": index, **kind.join(own)} for index, own in enumerate(chunks)]
    whole = envelope | {"object": kind.whole_object, "choices": joined, "usage": usage.to_json()}
    return await json_reply(whole)


async def _events(envelope: Json, choices: Sequence[Choice], usage: Usage | None) -> AsyncGenerator[str, None]:
    if usage:
        envelope = envelope | {"usage": None}
    async with contextlib.aclosing(_interleave(choices)) as chunks:
        async for index, chunk in chunks:
            yield sse.event(envelope | {"choices": [{"index": index, **chunk}]})
    if usage:
        yield sse.event(envelope | {"choices": [], "usage": usage.to_json()})
    yield sse.DONE


async def _interleave(choices: Sequence[Choice]) -> AsyncGenerator[tuple[int, Json], None]:
    """Chunks as they come, each with its choice's index. When one choice fails, all stop."""
    arrivals: asyncio.Queue[tuple[int, Json] | Exception | None] = asyncio.Queue()

    async def forward(index: int, choice: Choice) -> None:
        try:
            async for chunk in choice:
                arrivals.put_nowait((index, chunk))
            arrivals.put_nowait(None)
        except Exception as error:
            arrivals.put_nowait(error)

    tasks = [asyncio.create_task(forward(index, choice)) for index, choice in enumerate(choices)]
    try:
        for _ in tasks:
            while arrival := await arrivals.get():
                if isinstance(arrival, Exception):
                    raise arrival
                yield arrival
    finally:
        for task in tasks:
            task.cancel()
