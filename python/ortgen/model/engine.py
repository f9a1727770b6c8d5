"""The core's Engine: its default limits, and what it reports."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from ortgen import _core
from ortgen.model.loaded import LoadedModel


class EngineLimits(NamedTuple):
    max_batch_size: int
    max_scheduled_tokens: int
    kv_cache_bytes: int


def default_limits(model: LoadedModel) -> EngineLimits:
    """On a GPU, a step of 64 rows takes little longer than a step of one."""
    rows, cache_bytes = (64, 4 << 30) if model.pages_on_device else (16, 2 << 30)
    return EngineLimits(rows, model.core.pass_tokens, cache_bytes)


class FinishReason(enum.IntEnum):
    """Why a turn ended."""

    NONE = 0
    EOS = 1
    STOP_STRING = 2
    MAX_GENERATED_TOKENS = 3
    MAX_SESSION_TOKENS = 4
    CANCELLED = 5
    FAILED = 6

    __str__ = enum.Enum.__str__


class TokenLogprobs(NamedTuple):
    """The model's own log-probabilities at one position, before penalties, guidance and temperature."""

    token: int
    logprob: float
    top: list[tuple[int, float]]  # (token, logprob), likeliest first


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


def logprobs_of(event: _core.EngineEvent) -> tuple[TokenLogprobs | None, list[TokenLogprobs] | None]:
    """Those of the event's token and those of its prompt, as far as it has them."""
    token, prompt = event.logprobs, event.prompt_logprobs
    return token and TokenLogprobs(*token), prompt and [TokenLogprobs(*entry) for entry in prompt]


def failure_of(event: _core.EngineEvent) -> Exception:
    """What ended a turn that failed. Ctrl-C went to whoever took the step, so the turn has only its message."""
    return event.exception or RuntimeError(event.error.decode(errors="replace"))
