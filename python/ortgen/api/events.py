"""What an `Engine` reports. The names and values are onnxruntime-genai's."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from ortgen._arguments import count

if TYPE_CHECKING:
    from ortgen.api.engine import Request


class EngineEventFlags(enum.IntFlag):
    """What an event carries. A turn that has to wait just waits, so the two flags for retrying are never set."""

    NONE = 0
    TOKEN = 1
    TURN_FINISHED = 2
    CAPACITY_BLOCKED = 4
    FAILED = 8
    RETRYABLE = 16


class FinishReason(enum.IntEnum):
    """Why a turn ended."""

    NONE = 0
    EOS = 1
    STOP_STRING = 2
    MAX_GENERATED_TOKENS = 3
    MAX_SESSION_TOKENS = 4
    CANCELLED = 5
    FAILED = 6


class EngineErrorCode(enum.IntEnum):
    """The kind of a failure. A failed turn is always `REQUEST_UNSERVICEABLE`: the engine itself goes on."""

    NONE = 0
    CAPACITY_DEFERRED = 1
    EXECUTION_CAPACITY_EXCEEDED = 2
    RETRYABLE_EXECUTION = 3
    REQUEST_UNSERVICEABLE = 4
    ENGINE_CONTRACT_FAILURE = 5
    ENGINE_EXECUTION_FAILURE = 6


class TurnUsage(NamedTuple):
    """A turn's token counts so far. EOS is not counted."""

    prompt_tokens: int
    generated_tokens: int
    cached_prompt_tokens: int


class TokenLogprobs(NamedTuple):
    """The model's own log-probabilities at one position, before penalties, guidance and temperature."""

    token: int
    logprob: float
    top: list[tuple[int, float]]  # (token, logprob), likeliest first


@dataclass(frozen=True, slots=True)
class EngineEvent:
    """A token, the end of a turn, or both."""

    request: "Request"
    turn_id: int
    token: int | None  # None at EOS, and for a turn that was cancelled or failed
    finish_reason: FinishReason
    usage: TurnUsage
    matched_stop_string_index: int | None
    error: str | None
    logprobs: TokenLogprobs | None  # of the token, or of the EOS
    prompt_logprobs: list[TokenLogprobs] | None  # on a turn's first event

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


def event_from_core(request: "Request", fields: dict[str, Any]) -> EngineEvent:
    """The event that the core described."""
    return EngineEvent(
        request=request,
        turn_id=fields["turn_id"],
        token=fields["token"],
        finish_reason=FinishReason(fields["finish_reason"]),
        usage=TurnUsage(*fields["usage"]),
        matched_stop_string_index=fields["stop_index"],
        error=fields["error"].decode(errors="replace") if "error" in fields else None,
        logprobs=TokenLogprobs(*fields["logprobs"]) if "logprobs" in fields else None,
        prompt_logprobs=[TokenLogprobs(*entry) for entry in fields["prompt_logprobs"]]
        if "prompt_logprobs" in fields
        else None,
    )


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
