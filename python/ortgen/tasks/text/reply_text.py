"""The text of a job as its tokens arrive. Nothing here knows of threads or of the engine."""

import dataclasses
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ortgen._arguments import check_texts
from ortgen.chat.events import Arguments, CallBegun, Event, Reasoning, Text, ToolCall
from ortgen.tasks.text.completion import Completion, Finish
from ortgen.tasks.text.job import Job
from ortgen.text.tokenizer import LoadedTokenizer


@dataclass
class ReplyText:
    """Turns a job's tokens into events, and at the end into a Completion."""

    job: Job
    tokenizer: LoadedTokenizer
    model_stop: Sequence[str] = ()  # the model's own stop strings, which count after the job's
    tokens_cached: int = 0
    limit: int = 0  # on `tokens_out`, where the engine does not keep it; 0 for none
    _tokens: list[int] = field(default_factory=list)
    _events: list[Event] = field(default_factory=list)
    _tokens_out: int = 0
    _tokens_reasoning: int = 0
    _first_token_at: float | None = None

    def __post_init__(self) -> None:
        context = () if self.job.prompt.is_chat else self.job.prompt.tokens
        self._stop = check_texts([self.job.stop] if isinstance(self.job.stop, str) else self.job.stop, "stop")
        stop = [*self._stop, *self.model_stop]
        self._parser = self.job.new_parser(stop) if self.job.new_parser else None
        self._stream = self.tokenizer.create_stream(stop=() if self._parser else stop, context=context)
        self.start_clock()

    def start_clock(self, spent: float = 0) -> None:
        """Count latency from now, on top of the seconds that are `spent`."""
        self._started_at = time.perf_counter() - spent

    @property
    def may_call(self) -> bool:
        """Whether the reply may have calls. The markup around their arguments does not count as `tokens_out`."""
        return self._parser is not None and self._parser.may_call

    @property
    def is_calling(self) -> bool:
        """Whether nothing but calls can follow."""
        return self._parser is not None and self._parser.is_calling

    @property
    def stopped(self) -> bool:
        """Whether the reply has ended, though the engine would go on."""
        return (
            self._has_stop_string or bool(self._parser and self._parser.is_over) or 0 < self.limit <= self._tokens_out
        )

    @property
    def _has_stop_string(self) -> bool:
        return (self._parser or self._stream).stop_index is not None

    @property
    def _is_in_arguments(self) -> bool:
        return self._parser is not None and self._parser.is_in_arguments

    @property
    def stop_index(self) -> int | None:
        """The index of the job's stop string that has appeared, if one has."""
        index = (self._parser or self._stream).stop_index
        return index if index is not None and index < len(self._stop) else None

    def add(self, token: int) -> list[Event]:
        """Record a token and return the events that it releases."""
        self._first_token_at = self._first_token_at or time.perf_counter()
        self._tokens.append(token)
        was_thinking = self._parser is not None and self._parser.is_thinking
        was_in_markup = self.is_calling and not self._is_in_arguments
        events = self._read(self._stream.decode(token), token)
        if not was_in_markup or any(isinstance(event, Arguments) for event in events):
            self._tokens_out += 1
        if was_thinking or (self._parser and self._parser.is_thinking):
            self._tokens_reasoning = self._tokens_out  # Reasoning comes first.
        self._events += events
        return events

    def joined_events(self) -> list[Event]:
        """The events so far, with each run of pieces as one."""
        joined: list[Event] = []
        for _, run in itertools.groupby(self._events, lambda event: (type(event), getattr(event, "index", 0))):
            first, *_ = pieces = list(run)
            text = "".join(getattr(piece, "text", "") for piece in pieces)
            joined.append(first if isinstance(first, CallBegun) else dataclasses.replace(first, text=text))
        return joined

    def _read(self, text: str, token: int | None = None) -> list[Event]:
        if self._parser:
            return self._parser.feed(text, token)
        return [Text(text)] if text else []

    def finish(self, *, at_end_token: bool) -> tuple[list[Event], Completion]:
        """The events that were still held back, and the whole result."""
        now = time.perf_counter()
        rest = self._read(self._stream.flush()) + (self._parser.finish() if self._parser else [])
        self._events += rest
        events = self.joined_events()
        arguments = {event.index: event.text for event in events if isinstance(event, Arguments)}
        calls = [ToolCall(e.id, e.name, arguments.get(e.index, "")) for e in events if isinstance(e, CallBegun)]
        reason: Finish = "stop" if at_end_token or self._has_stop_string else "length"
        if calls and not self._is_in_arguments:
            reason = "tool_calls"
        return rest, Completion(
            text="".join(event.text for event in events if isinstance(event, Text)),
            finish_reason=reason,
            tokens_in=len(self.job.prompt.tokens),
            tokens_out=self._tokens_out,
            tokens_per_s=self._tokens_out / (now - self._started_at),
            latency_ms=1000 * (now - self._started_at),
            first_token_ms=1000 * ((self._first_token_at or now) - self._started_at),
            tokens_cached=self.tokens_cached,
            tokens=(*self.job.prompt.tokens, *self._tokens),
            reasoning="".join(event.text for event in events if isinstance(event, Reasoning)),
            tool_calls=tuple(calls),
            tokens_reasoning=self._tokens_reasoning,
        )
