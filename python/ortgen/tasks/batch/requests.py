"""Completing many requests, each a JSON object, with a failure in one leaving the others alone."""

import collections
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ortgen._arguments import check_text
from ortgen._errors import ArgumentError
from ortgen.tasks.text.batcher import Batcher, PreparedJob
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.pipeline import Pipeline, batcher_of, make_job

Key = TypeVar("Key")
Request = str | Mapping[str, Any]
"""A "prompt" or "messages" with any keywords of `Pipeline.stream`; as a dict, or as JSON."""

RESULT_FIELDS = ("text", "finish_reason", "tokens_in", "tokens_out")
_COPIED_FIELDS = ("id", "metadata")
_IN_FLIGHT = 32  # enough to keep the engine's batch full, few enough that a kill loses little


def complete_all(
    pipeline: Pipeline, requests: Iterable[tuple[Key, Request]], defaults: Mapping[str, Any]
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Yield each request's key and result as it finishes. A result has RESULT_FIELDS, or an "error"."""
    batcher = batcher_of(pipeline)  # a model that does not load is no request's fault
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
            fields = _parse(request)
            copied = {name: fields.pop(name) for name in _COPIED_FIELDS if name in fields}
            running[key] = batcher.prepare(_make_job(batcher, {**defaults, **fields}))
            batcher.submit(running[key], functools.partial(report, key, copied))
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
            yield from drain(keep=_IN_FLIGHT - 1)
        yield from drain(keep=0)
    finally:
        for prepared in running.values():
            prepared.cancelled = True


def _parse(request: Request) -> dict[str, Any]:
    if not isinstance(request, str):
        return dict(request)
    try:
        fields = json.loads(check_text(request, "the line"))
    except ArgumentError:
        raise ArgumentError("not UTF-8 text: save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ArgumentError(f"not valid JSON: {error.msg} (column {error.colno})") from None
    if not isinstance(fields, dict):
        raise ArgumentError(f'expected an object such as {{"prompt": "..."}}, not {request:.40}')
    return fields


def _make_job(batcher: Batcher, fields: dict[str, Any]) -> Job:
    if isinstance(fields.get("messages"), str):
        raise ArgumentError('"messages" must be a list of messages; for plain text, use "prompt"')
    if isinstance(bias := fields.get("logit_bias"), Mapping):  # JSON's keys are always text
        fields["logit_bias"] = {int(token) if str(token).isdecimal() else token: bias[token] for token in bias}
    prompts = [prompt for name in ("prompt", "messages") if (prompt := fields.pop(name, None)) is not None]
    if len(prompts) != 1:
        raise ArgumentError(f'a request needs a "prompt" or "messages"{", not both" if prompts else ""}')
    return make_job(batcher, prompts[0], **fields)


def _result(completion: Completion) -> dict[str, Any]:
    return {name: getattr(completion, name) for name in RESULT_FIELDS}
