"""Continuous batching: many requests share each pass of one model."""

import collections
import functools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import count, instance
from ortgen._locks import ForkAwareLock
from ortgen.api.events import EngineEvent, EngineEventBuffer, FinishReason, event_from_core
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.model import Model
from ortgen.api.tokenizer import Tokenizer
from ortgen.api.turn_options import RequestOptions, TurnOptions


@dataclass(frozen=True)
class EngineCapabilities:
    """An engine's limits."""

    configured_max_batch_size: int
    max_scheduled_tokens: int
    max_request_length: int  # the model's context length, or less if the KV budget holds less


@dataclass(frozen=True)
class EngineStats:
    """An engine's queue and memory now, and its totals since it was made."""

    running: int
    waiting: int
    kv_bytes_used: int  # by the running turns
    kv_bytes_cached: int  # by the prefix cache
    kv_bytes_budget: int
    prompt_tokens: int
    cached_prompt_tokens: int
    generated_tokens: int
    preemptions: int


class Engine:
    """Runs the turns of many requests together. Call `run` in a loop; other threads may add and cancel meanwhile."""

    def __init__(
        self,
        model: Model,
        *,
        max_batch_size: int = 16,
        max_scheduled_tokens: int = 256,
        kv_cache_bytes: int = 2 << 30,
        prefix_cache: bool = True,
    ) -> None:
        self._model = instance("model", model, Model)
        batch = count("max_batch_size", max_batch_size, 1)
        tokens = count("max_scheduled_tokens", max_scheduled_tokens, 1)
        self._core = _core.Engine(model, batch, tokens, count("kv_cache_bytes", kv_cache_bytes), bool(prefix_cache))
        self._capabilities = EngineCapabilities(batch, tokens, self._core.max_request_length())
        self._speculation = GeneratorParams(model)
        # Keeps a request alive until the last event of its last turn is out.
        self._unfinished: dict[int, Request] = {}
        self._unfinished_lock = ForkAwareLock()
        # The garbage collector may run inside a step, so a request that it finds is only noted, and closed later.
        self._abandoned: collections.deque[int] = collections.deque()

    def create_request(self, *, options: RequestOptions | None = None) -> "Request":
        """A new conversation."""
        self._close_abandoned()
        max_tokens = 0 if options is None else instance("options", options, RequestOptions)._max_session_tokens
        return Request(self, self._core.open_request(max_tokens))

    def create_event_buffer(self, capacity: int) -> EngineEventBuffer:
        """A buffer for `run` to fill with up to `capacity` events."""
        return EngineEventBuffer(capacity)

    def run(self, buffer: EngineEventBuffer) -> EngineEventBuffer:
        """Takes one step, unless events are left over from the last, and returns `buffer` filled. It may be empty."""
        instance("buffer", buffer, EngineEventBuffer)
        self._close_abandoned()
        # Two calls: a Ctrl-C that came during the step is raised between them, while the core still has the events.
        self._core.step()
        buffer._events = self._take_events(buffer._capacity)
        return buffer

    def has_pending_requests(self) -> bool:
        """Whether `run` has a turn to advance or an event to return."""
        return self._core.has_pending_requests()

    def get_capabilities(self) -> EngineCapabilities:
        """The limits that this engine works to."""
        return self._capabilities

    def get_stats(self) -> EngineStats:
        """The queue, the memory in use and the token totals."""
        return EngineStats(**self._core.stats())

    def set_speculative_options(self, **options: Any) -> None:
        """As on `GeneratorParams`, for the turns that begin from now on."""
        self._speculation.set_speculative_options(**options)
        self._core.set_speculation(self._speculation)

    def get_speculative_stats(self) -> dict[str, float]:
        """Counts of the tokens that were drafted and accepted."""
        return self._core.speculative_stats()

    def max_draft_tokens_per_proposal(self) -> int:
        """The most tokens that `Request.set_draft_tokens` takes."""
        return _core.MAX_DRAFT_TOKENS

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._model)

    def _take_events(self, capacity: int) -> list[EngineEvent]:
        events = []
        with self._unfinished_lock:
            for fields in self._core.take_events(capacity):
                if request := self._unfinished.get(fields["request"]):  # A finaliser may have closed it just now.
                    events.append(event := event_from_core(request, fields))
                    if event.finish_reason is not FinishReason.NONE and event.turn_id == request._last_turn:
                        self._unfinished.pop(request._number, None)
        return events

    def _close_abandoned(self) -> None:
        with self._unfinished_lock:
            while self._abandoned:
                self._core.close_request(self._abandoned.popleft())


class Request:
    """A conversation in an `Engine`. Each turn adds a prompt to it and generates a reply."""

    def __init__(self, engine: Engine, number: int) -> None:
        self._engine = engine
        self._number = number
        self._last_turn = 0
        weakref.finalize(self, engine._abandoned.append, number)

    def begin_turn(self, tokens: npt.ArrayLike, turn_options: TurnOptions | None = None) -> int:
        """Queues a turn and returns its id. The turn before it must have ended."""
        options = TurnOptions(self) if turn_options is None else instance("turn_options", turn_options, TurnOptions)
        with self._engine._unfinished_lock:
            turn_id = self._engine._core.begin_turn(
                self._number,
                tokens,
                options._params,
                options._stop_stream,
                options._top_logprobs,
                options._prompt_logprobs,
            )
            self._last_turn = turn_id
            self._engine._unfinished[self._number] = self
        return turn_id

    def cancel_turn(self, turn_id: int) -> bool:
        """Ends the turn with a `CANCELLED` event, if it is under way. Returns whether it was."""
        return self._engine._core.cancel_turn(self._number, count("turn_id", turn_id))

    def rewind_to_start_of_turn(self, turn_id: int) -> None:
        """Forgets that turn, prompt included, and those after it."""
        self._engine._core.rewind_to_start_of_turn(self._number, count("turn_id", turn_id))

    def set_draft_tokens(self, tokens: npt.ArrayLike) -> None:
        """Offers a guess at the next tokens, to be checked in one pass. The output is the same with or without it."""
        self._engine._core.offer_draft(self._number, tokens)

    def close(self) -> None:
        """Ends any turn at once, and drops the events that `run` has yet to return for it."""
        with self._engine._unfinished_lock:
            self._engine._core.close_request(self._number)
            self._engine._unfinished.pop(self._number, None)
