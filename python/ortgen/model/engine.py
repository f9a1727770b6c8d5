"""The core's Engine: its default limits, and what it reports."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from ortgen import _core
from ortgen._arguments import count
from ortgen.model.loaded import LoadedModel

_PASS_BUDGET = 32  # about six decode steps of one row
# A layer's products take 12 * hidden_size**2 multiplications a token, and its attention 2 * hidden_size a position,
# in floats, at about half the speed.
_POSITIONS_PER_UNIT_OF_WIDTH = 3


class EngineLimits(NamedTuple):
    max_batch_size: int
    max_scheduled_tokens: int
    kv_cache_bytes: int
    pass_budget: int


def default_limits(model: LoadedModel) -> EngineLimits:
    """On a GPU, a step of 64 rows takes little longer than a step of one. Only our own kernels suit small passes."""
    rows, cache_bytes = (64, 4 << 30) if model.pages_on_device else (16, 2 << 30)
    tokens = model.core.pass_tokens
    return EngineLimits(rows, tokens, cache_bytes, _PASS_BUDGET if model.is_exact else tokens)


def choose_limits(defaults: EngineLimits, **given: int | None) -> EngineLimits:
    """`defaults`, with those of the limits that a caller gave."""
    least = {"kv_cache_bytes": 0}  # enough for a graph that has no cache
    return defaults._replace(
        **{name: count(name, value, least.get(name, 1)) for name, value in given.items() if value is not None}
    )


def create_engine(model: LoadedModel, limits: EngineLimits, *, prefix_cache: bool) -> _core.Engine:
    """The core's Engine. It is told what attention costs only where our own kernels do it."""
    width = model.spec.hidden_size or model.spec.kv_heads * model.spec.head_size
    positions = _POSITIONS_PER_UNIT_OF_WIDTH * width if model.is_exact else 0
    return _core.Engine(model.core, *limits, positions_per_unit=positions, prefix_cache=prefix_cache)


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
