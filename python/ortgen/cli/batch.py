"""Complete every line of a JSON Lines file. Run it again to resume."""

import argparse
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.cli import options, terminal
from ortgen.cli.progress import progress_bar
from ortgen.tasks.batch.files import open_results, read_requests
from ortgen.tasks.batch.requests import complete_all
from ortgen.tasks.ray_data import complete_on_ray
from ortgen.tasks.text.pipeline import batcher_of

Results = Iterator[tuple[int, dict[str, Any]]]

_SHOWN_FAILURES = 20
_RAY_THREADS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    add = parser.add_argument
    add("input", metavar="INPUT", type=Path, help='one object a line, with "prompt" or "messages" and any options')
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="one result a line")
    add("--overwrite", action="store_true", help="discard what the output already holds")
    add(
        "--ray", action="store_true", help="spread the work over a running Ray cluster ($RAY_ADDRESS, or the local one)"
    )
    options.add_generation_arguments(parser)
    options.add_engine_arguments(parser)


def main(args: argparse.Namespace) -> int:
    requests = read_requests(args.input)
    if not requests:
        raise ArgumentError(f"{args.input} holds no requests")
    if args.output.exists() and args.output.samefile(args.input):
        raise ArgumentError(f"the output would overwrite the input, {args.input}")
    defaults = options.generation_options(args)
    pipeline = options.open_pipeline(args)
    settings = {"model": _absolute(pipeline.id), "precision": args.precision, **defaults}
    if args.ray:
        _join_cluster()
    else:
        batcher_of(pipeline)  # before the output is touched

    failures = 0
    with open_results(args.output, requests, settings, overwrite=args.overwrite) as output:
        remaining = output.remaining()
        if done := len(requests) - len(remaining):
            terminal.note(f"Resuming: {done} of {len(requests)} are already in {args.output}.")
        results = _on_ray(args, remaining, defaults) if args.ray else complete_all(pipeline, remaining, defaults)
        with progress_bar("Completing", len(requests), done) as advance:
            for line, result in results:
                output.add(line, result)
                advance(1)
                if "error" in result and (failures := failures + 1) <= _SHOWN_FAILURES:
                    terminal.note(f"{args.input}: line {line}: {result['error']}")
    terminal.note(f"{len(requests) - failures} completed, {failures} failed: {args.output}")
    return 1 if failures else 0


def _absolute(spec: str) -> str:
    return str(Path(spec).resolve()) if Path(spec).exists() else spec


def _join_cluster() -> None:
    """It never starts one: a new Ray instance asks cloud metadata services where it runs."""
    options.require_extra("ray", "ray", "pyarrow")
    import ray

    try:
        ray.init(address=os.environ.get("RAY_ADDRESS", "auto"), logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError:
        raise ArgumentError("found no Ray cluster: start one with `ray start --head`, or set RAY_ADDRESS") from None


def _on_ray(args: argparse.Namespace, requests: list[tuple[int, str]], defaults: dict[str, Any]) -> Results:
    settings = options.pipeline_options(args)
    settings["threads"] = args.threads or _RAY_THREADS
    settings |= {name: _absolute(settings[name]) for name in ("tokenizer", "draft") if settings[name]}
    if requests:
        yield from complete_on_ray(_absolute(options.open_pipeline(args).id), settings, requests, defaults)
