"""What to generate, and the news of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat.events import Event
from ortgen.chat.parser import ReplyParser
from ortgen.chat.prompter import ChatPrompt
from ortgen.chat.request import Guidance
from ortgen.model.engine import TokenLogprobs
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.prompts import Prompt
from ortgen.text.grammar import KINDS


@dataclass(frozen=True)
class Job:
    """One generation."""

    prompt: Prompt
    search: Mapping[str, Any]  # for set_search_options
    stop: str | Sequence[str] = ()
    guidance: Guidance | None = None
    top_logprobs: int | None = None  # how many alternatives each token reports; None reports nothing
    prompt_logprobs: bool = False
    new_parser: Callable[[Sequence[str]], ReplyParser] | None = None  # None if the reply is only text
    adapter: str | None = None  # one of the Batcher's


@dataclass(frozen=True)
class Update:
    """News of a job. The first is empty and says that the job was accepted; the last has the completion."""

    text: str = ""
    logprobs: TokenLogprobs | None = None
    prompt_logprobs: Sequence[TokenLogprobs] | None = None
    completion: Completion | None = None
    stop_index: int | None = None
    events: Sequence[Event] = ()  # `text` is their Text pieces, joined


def chat_job(
    prompt: ChatPrompt, search: Mapping[str, Any], stop: str | Sequence[str] = (), top_logprobs: int | None = None
) -> Job:
    """One reply to a prepared conversation. The stop strings end its answer, but not its reasoning or its calls."""
    tokens = Prompt(prompt.tokens, is_chat=prompt.has_template, images=prompt.images)
    return Job(tokens, search, stop, prompt.guidance, top_logprobs, new_parser=prompt.new_parser)


def for_source(job: Job) -> Job:
    """A text-to-text model's job. Its reply is a text of its own, and its defaults give way to what the job needs."""
    if job.prompt_logprobs:
        raise ArgumentError("a text-to-text model gives no log-probabilities for its source")
    samples = job.search.get("do_sample") and job.search.get("temperature") != 0
    search = {"num_beams": 1} if samples or job.guidance or job.top_logprobs is not None else {}
    search |= {"no_repeat_ngram_size": 0} if job.guidance else {}  # A grammar may have to repeat itself.
    return replace(job, prompt=replace(job.prompt, is_chat=True), search={**search, **job.search})


def pop_guidance(options: dict[str, Any]) -> Guidance | None:
    """Take the one constraint, if any, out of a call's options."""
    given = {kind: value for kind in KINDS if (value := options.pop(kind, None)) is not None}
    if len(given) > 1:
        raise ArgumentError(f"give one of {' and '.join(given)}, not both")
    return given.popitem() if given else None
