"""The text of a job as its tokens arrive. Nothing here knows of threads or of the engine."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ortgen._arguments import check_texts
from ortgen.tasks.text.completion import Completion, Finish
from ortgen.tasks.text.job import Job
from ortgen.text.tokenizer import LoadedTokenizer


@dataclass
class ReplyText:
    """Turns a job's tokens into text, and at the end into a Completion."""

    job: Job
    tokenizer: LoadedTokenizer
    model_stop: Sequence[str] = ()  # the model's own stop strings, which count after the job's
    tokens_cached: int = 0
    _tokens: list[int] = field(default_factory=list)
    _pieces: list[str] = field(default_factory=list)
    _first_token_at: float | None = None

    def __post_init__(self) -> None:
        context = () if self.job.prompt.is_chat else self.job.prompt.tokens
        self._stop = check_texts([self.job.stop] if isinstance(self.job.stop, str) else self.job.stop, "stop")
        self._stream = self.tokenizer.create_stream(stop=[*self._stop, *self.model_stop], context=context)
        self.start_clock()

    def start_clock(self) -> None:
        """Count latency from now."""
        self._started_at = time.perf_counter()

    @property
    def stopped(self) -> bool:
        """Whether a stop string has appeared."""
        return self._stream.stop_index is not None

    @property
    def stop_index(self) -> int | None:
        """The index of the job's stop string that has appeared, if one has."""
        index = self._stream.stop_index
        return index if index is not None and index < len(self._stop) else None

    def add(self, token: int) -> str:
        """Record a token and return the text that it releases."""
        self._first_token_at = self._first_token_at or time.perf_counter()
        self._tokens.append(token)
        self._pieces.append(self._stream.decode(token))
        return self._pieces[-1]

    def finish(self, *, at_end_token: bool) -> tuple[str, Completion]:
        """The text that was still held back, and the whole result."""
        now = time.perf_counter()
        rest = self._stream.flush()
        reason: Finish = "stop" if at_end_token or self.stopped else "length"
        return rest, Completion(
            text="".join(self._pieces) + rest,
            finish_reason=reason,
            tokens_in=len(self.job.prompt.tokens),
            tokens_out=len(self._tokens),
            tokens_per_s=len(self._tokens) / (now - self._started_at),
            latency_ms=1000 * (now - self._started_at),
            first_token_ms=1000 * ((self._first_token_at or now) - self._started_at),
            tokens_cached=self.tokens_cached,
            tokens=(*self.job.prompt.tokens, *self._tokens),
        )
