"""A reply as a row of parts that open, grow and close: Anthropic's content blocks, and OpenAI's output items."""

import contextlib
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass, field
from typing import Literal

from ortgen.chat.events import Arguments, CallBegun, Reasoning, Text
from ortgen.model.engine import TokenLogprobs
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.job import Update

Kind = Literal["reasoning", "text", "call"]
_KINDS: dict[type, Kind] = {Reasoning: "reasoning", Text: "text", CallBegun: "call", Arguments: "call"}


@dataclass
class Part:
    """The reasoning, the answer, or one tool call, whose text is its arguments."""

    index: int
    kind: Kind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """What has come so far."""
        return "".join(self.pieces)


@dataclass(frozen=True)
class Accepted:
    """The first step: the reply is in the queue."""


@dataclass(frozen=True)
class Opened:
    """A part begins, empty."""

    part: Part


@dataclass(frozen=True)
class Grew:
    """`logprobs` are those of the tokens since the last piece."""

    part: Part
    text: str
    logprobs: list[TokenLogprobs]


@dataclass(frozen=True)
class Closed:
    """A part ends, before the next begins."""

    part: Part
    is_cut: bool = False  # by a token limit


@dataclass(frozen=True)
class Finished:
    """The last step."""

    completion: Completion
    stop_index: int | None


Step = Accepted | Opened | Grew | Closed | Finished


async def in_parts(updates: AsyncGenerator[Update, None], hidden: Collection[Kind] = ()) -> AsyncGenerator[Step, None]:
    """The steps of one reply, without the kinds of part that are `hidden`. Closing the generator cancels it."""
    part: Part | None = None
    scored: list[TokenLogprobs] = []
    async with contextlib.aclosing(updates):
        await anext(updates)
        yield Accepted()
        async for update in updates:
            scored += [update.logprobs] if update.logprobs else []
            for event in update.events:
                if (kind := _KINDS[type(event)]) in hidden:
                    continue
                if part is None or part.kind != kind or isinstance(event, CallBegun):
                    if part:
                        yield Closed(part)
                    call = (event.id, event.name) if isinstance(event, CallBegun) else ("", "")
                    part = Part(part.index + 1 if part else 0, kind, *call)
                    yield Opened(part)
                if not isinstance(event, CallBegun):
                    part.pieces.append(event.text)
                    yield Grew(part, event.text, scored)
                    scored = []
            if completion := update.completion:
                if part:
                    yield Closed(part, completion.finish_reason == "length")
                yield Finished(completion, update.stop_index)
