"""Completing many requests, each a JSON object, with a failure in one leaving the others alone."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ortgen.sources.outputs import valid_json
from ortgen.tasks.batch.fields import Request, parse_request, read_fields
from ortgen.tasks.text.batcher import PreparedJob
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.job import Update
from ortgen.tasks.text.pipeline import Pipeline, batcher_of, make_job

Key = TypeVar("Key")

RESULT_FIELDS = ("text", "finish_reason", "tokens_in", "tokens_out")
_COPIED_FIELDS = ("id", "metadata")


def complete_all(
    pipeline: Pipeline, requests: Iterable[tuple[Key, Request]], defaults: Mapping[str, Any]
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Yield each request's key and result as it finishes. A result has RESULT_FIELDS, or an "error"."""
    batcher = batcher_of(pipeline)  # a model that does not load is no request's fault
    search_options = dict(batcher.model.new_params().search())
    # Enough to keep the engine's batch full, few enough that a kill loses little.
    in_flight = 2 * batcher.engine.max_batch_size()
    group = batcher.new_group()  # nobody waits for a single token, so passes may be large
    finished: collections.deque[tuple[Key, dict[str, Any]]] = collections.deque()
    running: dict[Key, PreparedJob] = {}

    def report(key: Key, copied: dict[str, Any], outcome: Update | Exception) -> None:
        if isinstance(outcome, Exception):
            finished.append((key, copied | {"error": str(outcome)}))
        elif outcome.completion:
            finished.append((key, copied | _result(outcome.completion)))

    def start(key: Key, request: Request) -> None:
        copied: dict[str, Any] = {}
        try:
            fields = parse_request(request)
            copied = {name: valid_json(fields.pop(name)) for name in _COPIED_FIELDS if name in fields}
            options = {**defaults, **read_fields(fields, search_options)}
            prompt = options.pop("prompt" if "prompt" in options else "messages")
            running[key] = batcher.prepare(make_job(batcher, prompt, **options))
            batcher.submit(running[key], functools.partial(report, key, copied), group)
        except (RuntimeError, TypeError, ValueError) as error:
            report(key, copied, error)

    def drain(keep: int) -> Iterator[tuple[Key, dict[str, Any]]]:
        while finished or len(running) > keep:
            batcher.step_until(lambda: finished)
            running.pop(finished[0][0], None)
            yield finished.popleft()

    try:
        for key, request in requests:
            start(key, request)
            yield from drain(keep=in_flight - 1)
        yield from drain(keep=0)
    finally:
        for prepared in running.values():
            prepared.cancelled = True


def _result(completion: Completion) -> dict[str, Any]:
    calls = [dataclasses.asdict(call) for call in completion.tool_calls]
    extras = {name: value for name, value in [("reasoning", completion.reasoning), ("tool_calls", calls)] if value}
    return {name: getattr(completion, name) for name in RESULT_FIELDS} | extras
