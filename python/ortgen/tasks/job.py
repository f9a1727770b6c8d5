"""What to generate, and the news of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ortgen.api.events import TokenLogprobs
from ortgen.tasks.completion import Completion
from ortgen.tasks.prompts import Prompt


@dataclass(frozen=True)
class Job:
    """One generation."""

    prompt: Prompt
    search: Mapping[str, Any]  # for set_search_options
    stop: str | Sequence[str] = ()
    guidance: tuple[str, str] | None = None  # for set_guidance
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
