"""What an `Engine` reports. The names and values are onnxruntime-genai's."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, overload

from ortgen import _core
from ortgen._arguments import count
from ortgen.api.engine_state import EngineState
from ortgen.api.request import Request
from ortgen.model.engine import FinishReason, TokenLogprobs, failure_of, logprobs_of


class EngineEventFlags(enum.IntFlag):
    """What an event carries. A turn that has to wait just waits, so the two flags for retrying are never set."""

    NONE = 0
    TOKEN = 1
    TURN_FINISHED = 2
    CAPACITY_BLOCKED = 4
    FAILED = 8
    RETRYABLE = 16

    __str__ = enum.Flag.__str__


class EngineErrorCode(enum.IntEnum):
    """The kind of a failure. A failed turn is always `REQUEST_UNSERVICEABLE`: the engine itself goes on."""

    NONE = 0
    CAPACITY_DEFERRED = 1
    EXECUTION_CAPACITY_EXCEEDED = 2
    RETRYABLE_EXECUTION = 3
    REQUEST_UNSERVICEABLE = 4
    ENGINE_CONTRACT_FAILURE = 5
    ENGINE_EXECUTION_FAILURE = 6

    __str__ = enum.Enum.__str__


class TurnUsage(NamedTuple):
    """A turn's token counts so far. EOS is not counted."""

    prompt_tokens: int
    generated_tokens: int
    cached_prompt_tokens: int


@dataclass(frozen=True, slots=True)
class EngineEvent:
    """A token, the end of a turn, or both."""

    request: Request
    turn_id: int
    token: int | None  # None at EOS, and for a turn that was cancelled or failed
    finish_reason: FinishReason
    usage: TurnUsage
    matched_stop_string_index: int | None
    error: str | None
    logprobs: TokenLogprobs | None  # of the token, or of the EOS
    prompt_logprobs: list[TokenLogprobs] | None  # on a turn's first event
    exception: Exception | None = field(default=None, compare=False)  # what `error` describes

    @property
    def flags(self) -> EngineEventFlags:
        """`TOKEN`, `TURN_FINISHED` and `FAILED`, as they apply."""
        flags = EngineEventFlags.NONE if self.token is None else EngineEventFlags.TOKEN
        if self.finish_reason is not FinishReason.NONE:
            flags |= EngineEventFlags.TURN_FINISHED
        if self.finish_reason is FinishReason.FAILED:
            flags |= EngineEventFlags.FAILED
        return flags

    @property
    def error_code(self) -> EngineErrorCode:
        """`REQUEST_UNSERVICEABLE` if the turn failed; `error` says why."""
        return EngineErrorCode.NONE if self.error is None else EngineErrorCode.REQUEST_UNSERVICEABLE


class EngineEventBuffer(Sequence[EngineEvent]):
    """The events of the last `Engine.run` that was given this buffer. They stay valid after it is filled again."""

    def __init__(self, capacity: int) -> None:
        self._capacity = count("capacity", capacity, 1)
        self._events: list[EngineEvent] = []

    def __len__(self) -> int:
        return len(self._events)

    @overload
    def __getitem__(self, index: int) -> EngineEvent: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[EngineEvent]: ...
    def __getitem__(self, index: int | slice) -> EngineEvent | Sequence[EngineEvent]:
        return self._events[index]


def fill_buffer(buffer: EngineEventBuffer, engine: EngineState) -> None:
    """Replace its events with the engine's oldest."""
    events = []
    with engine.unfinished() as unfinished:
        for event in engine.core.take_events(buffer._capacity):
            if event.request in unfinished:  # A finaliser may have closed it just now.
                request, last_turn = unfinished[event.request]
                events.append(_public_event(request, event))
                if event.finish_reason != FinishReason.NONE and event.turn_id == last_turn:
                    unfinished.pop(event.request, None)
    buffer._events = events


def _public_event(request: Request, event: _core.EngineEvent) -> EngineEvent:
    reason = FinishReason(event.finish_reason)
    failed = reason is FinishReason.FAILED
    return EngineEvent(
        request,
        event.turn_id,
        event.token,
        reason,
        TurnUsage(*event.usage),
        event.stop_index,
        event.error.decode(errors="replace") if failed else None,
        *logprobs_of(event),
        failure_of(event) if failed else None,
    )
