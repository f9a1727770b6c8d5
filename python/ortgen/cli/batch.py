"""Complete every line of a JSON Lines file. Run it again to resume."""

import argparse
import logging
import os
from pathlib import Path
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.cli import options, terminal
from ortgen.cli.progress import progress_bar
from ortgen.tasks.batch.files import Batch, open_results, read_requests
from ortgen.tasks.batch.fingerprint import fingerprint
from ortgen.tasks.batch.requests import complete_all
from ortgen.tasks.ray_data import complete_on_ray, fingerprint_on_ray
from ortgen.tasks.text.pipeline import batcher_of

_SHOWN_FAILURES = 20
_RAY_THREADS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    add = parser.add_argument
    add("input", metavar="INPUT", type=Path, help='one object a line, with "prompt" or "messages" and any options')
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="one result a line")
    add("--overwrite", action="store_true", help="replace what the output already holds, once the batch is complete")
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
    if args.ray:
        _join_cluster()
        model = fingerprint_on_ray(_absolute(pipeline.id), _ray_options(args))
    else:
        model = fingerprint(batcher_of(pipeline).model)
    settings = defaults | options.conversation_options(args)
    batch = Batch(requests, settings, model, {"model": _absolute(pipeline.id), "precision": args.precision})

    failures = 0
    with open_results(args.output, batch, overwrite=args.overwrite) as output:
        remaining = output.remaining()
        if done := len(requests) - len(remaining):
            terminal.note(f"Resuming: {done} of {len(requests)} are already done.")
        if args.ray and remaining:
            results = complete_on_ray(_absolute(pipeline.id), _ray_options(args), remaining, defaults)
        else:
            results = complete_all(pipeline, remaining, defaults) if remaining else iter(())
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


def _ray_options(args: argparse.Namespace) -> dict[str, Any]:
    settings = options.pipeline_options(args)
    settings["threads"] = args.threads or _RAY_THREADS
    return settings | {name: _absolute(settings[name]) for name in ("tokenizer", "draft") if settings[name]}
