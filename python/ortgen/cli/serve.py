"""Serve a model over HTTP, with OpenAI's API and a chat page."""

import argparse
import os

from ortgen.cli import options, terminal
from ortgen.server.limits import DEFAULT_MAX_REQUESTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, required=False)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=options.whole_number(0, 65535), default=7216, help="0 takes a free one (default: %(default)s)")
    add("--api-key", metavar="KEY", help="require `Authorization: Bearer KEY` (default: $ORTGEN_API_KEY)")
    add(
        "--max-requests",
        type=options.whole_number(1),
        default=DEFAULT_MAX_REQUESTS,
        metavar="N",
        help="generations running or queued before requests get 429 (default: %(default)s)",
    )
    add(
        "--drain-seconds",
        type=options.whole_number(0),
        default=30,
        metavar="N",
        help="how long requests may run on after SIGTERM (default: %(default)s)",
    )
    options.add_engine_arguments(parser)


def main(args: argparse.Namespace) -> None:
    options.require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    from ortgen.server import process
    from ortgen.server.app import Application

    api_key = os.environ.get("ORTGEN_API_KEY") if args.api_key is None else args.api_key
    with process.bind(args.host, args.port) as listener:
        pipeline = options.open_pipeline(args)
        application = Application(pipeline, api_key=api_key, max_requests=args.max_requests)
        if api_key is None and not process.is_loopback(listener):
            terminal.note(f"ortgen: warning: without --api-key, anyone who can reach {args.host} can use this server")
        url = process.url_of(listener)
        greeting = f"Serving {pipeline.id} at {url} (OpenAI's API at {url}/v1). Ctrl-C stops."
        process.Server(application, args.drain_seconds, on_ready=lambda: terminal.note(greeting)).run([listener])
