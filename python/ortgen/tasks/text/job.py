"""What to generate, and the news of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.model.engine import TokenLogprobs
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.prompts import Prompt
from ortgen.text.grammar import KINDS

Guidance = tuple[str, str | Mapping[str, Any]]
"""The arguments of `set_guidance`."""


@dataclass(frozen=True)
class Job:
    """One generation."""

    prompt: Prompt
    search: Mapping[str, Any]  # for set_search_options
    stop: str | Sequence[str] = ()
    guidance: Guidance | None = None
    top_logprobs: int | None = None  # how many alternatives each token reports; None reports nothing
    prompt_logprobs: bool = False


@dataclass(frozen=True)
class Update:
    """News of a job. The first is empty and says that the job was accepted; the last has the completion."""

    text: str = ""
    logprobs: TokenLogprobs | None = None
    prompt_logprobs: Sequence[TokenLogprobs] | None = None
    completion: Completion | None = None
    stop_index: int | None = None


def pop_guidance(options: dict[str, Any]) -> Guidance | None:
    """Take the one constraint, if any, out of a call's options."""
    given = {kind: value for kind in KINDS if (value := options.pop(kind, None)) is not None}
    if len(given) > 1:
        raise ArgumentError(f"give one of {' and '.join(given)}, not both")
    return given.popitem() if given else None
