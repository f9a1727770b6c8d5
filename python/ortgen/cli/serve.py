"""Serve text, embedding, rerank and speech models over HTTP, with OpenAI's and Anthropic's APIs and a chat page."""

import argparse
import os
import re

from ortgen._errors import ArgumentError
from ortgen.cli import options, speech_options, terminal
from ortgen.server.limits import DEFAULT_MAX_REQUESTS, DEFAULT_READ_SECONDS, DEFAULT_STORE_MIB
from ortgen.tasks.encoding.encoder import Encoder
from ortgen.tasks.speech.transcriber import Transcriber
from ortgen.tasks.text.pipeline import Pipeline

_TEXT_OPTIONS = (
    "precision",
    "device",
    "tokenizer",
    "chat_template",
    "parse_special",
    "stock",
    "kv_precision",
    "draft",
    "lookup",
    "kv_cache_mib",
    "max_batch_size",
    "pass_budget",
    "truncate",
    "adapter",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, required=False)
    add = parser.add_argument
    add(
        "--adapter",
        type=_named_adapter,
        action="append",
        metavar="NAME=FOLDER",
        help="serve a PEFT adapter of MODEL to the requests whose model is NAME; may be repeated",
    )
    add("--embedding-model", metavar="MODEL", help="serve /v1/embeddings, with or without a text model")
    add("--rerank-model", metavar="MODEL", help="serve /v1/rerank with a cross-encoder, likewise")
    add("--encoder-precision", metavar="PRECISION", help="--precision, for the embedding and rerank models")
    add("--speech-model", metavar="MODEL", help="serve /v1/audio/transcriptions and translations with Whisper")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=options.whole_number(0, 65535), default=7216, help="0 takes a free one (default: %(default)s)")
    add("--api-key", metavar="KEY", help="require this key of clients (default: $ORTGEN_API_KEY)")
    add(
        "--max-requests",
        type=options.whole_number(1),
        default=DEFAULT_MAX_REQUESTS,
        metavar="N",
        help="each model's generations or requests, running or queued, before more get 429 (default: %(default)s)",
    )
    add(
        "--drain-seconds",
        type=options.whole_number(0),
        default=30,
        metavar="N",
        help="how long requests may run on after SIGTERM (default: %(default)s)",
    )
    add(
        "--read-seconds",
        type=options.whole_number(1),
        default=DEFAULT_READ_SECONDS,
        metavar="N",
        help="how long a client may stall while it sends a request (default: %(default)s)",
    )
    add(
        "--cors-origin",
        type=_origin,
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let pages from this origin, or from any with '*', call the server; may be repeated",
    )
    add(
        "--store-mib",
        type=options.whole_number(0),
        default=DEFAULT_STORE_MIB,
        metavar="N",
        help="the memory for responses that previous_response_id may name (default: %(default)s)",
    )
    add("--truncate", action="store_true", default=None, help="drop the oldest turns of a chat that is too long")
    add("--no-access-log", action="store_true", help="do not print a line for each request")
    options.add_engine_arguments(parser)
    speech_options.add_vad_arguments(parser)


def _named_adapter(text: str) -> tuple[str, str]:
    name, _, folder = text.partition("=")
    if not (name and name.isprintable() and folder):
        raise argparse.ArgumentTypeError(f"expected a name and a folder, as in sql=./sql-lora, not {text!r}")
    return name, folder


def _origin(text: str) -> str:
    """As a browser sends it, which is how it is compared."""
    if text != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+/?", text.lower()):
        raise argparse.ArgumentTypeError(f"expected an origin such as http://localhost:3000, or '*', not {text!r}")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", text.lower().removesuffix("/"))


def main(args: argparse.Namespace) -> None:
    options.require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    if args.speech_model:
        options.require_extra("audio,serve", "av", "python_multipart")
    from ortgen.server import process
    from ortgen.server.app import Application
    from ortgen.server.log_output import printing_logs

    if args.encoder_precision is not None and not (args.embedding_model or args.rerank_model):
        raise ArgumentError("--encoder-precision applies to --embedding-model and --rerank-model, and none was given")
    api_key = os.environ.get("ORTGEN_API_KEY") if args.api_key is None else args.api_key
    with process.bind(args.host, args.port) as listener:
        pipeline = _text_model(args, alone=not (args.embedding_model or args.rerank_model or args.speech_model))
        encoder, reranker = (
            Encoder(name, threads=args.threads, precision=args.encoder_precision, device=args.device) if name else None
            for name in (args.embedding_model, args.rerank_model)
        )
        transcriber, vad = _speech_model(args)
        application = Application(
            pipeline,
            encoder=encoder,
            reranker=reranker,
            transcriber=transcriber,
            vad=vad,
            api_key=api_key,
            max_requests=args.max_requests,
            truncate=bool(args.truncate),
            cors_origins=args.cors_origin,
            read_seconds=args.read_seconds,
            store_mib=args.store_mib,
        )
        if api_key is None and not process.is_loopback(listener):
            terminal.note(f"ortgen: warning: without --api-key, anyone who can reach {args.host} can use this server")
        url = process.url_of(listener)
        greeting = f"Serving {', '.join(application.models)} at {url} (OpenAI's API at {url}/v1). Ctrl-C stops."
        greeting += f" {speech_options.NO_DETECTOR}" if transcriber and not vad and args.vad is None else ""
        with printing_logs(access=not args.no_access_log):
            process.Server(application, args.drain_seconds, on_ready=lambda: terminal.note(greeting)).run([listener])


def _speech_model(args: argparse.Namespace) -> tuple[Transcriber | None, bool]:
    """And whether it uses the voice detector."""
    if args.speech_model:
        return speech_options.open_transcriber(args.speech_model, args, threads=args.threads)
    if args.vad or args.vad_model is not None:
        raise ArgumentError("--vad and --vad-model apply to --speech-model, and none was given")
    return None, False


def _text_model(args: argparse.Namespace, *, alone: bool) -> Pipeline | None:
    """MODEL may be left out beside a model of another kind; $ORTGEN_MODEL then counts for nothing."""
    if args.model or alone:
        names = [name for name, _ in args.adapter or ()]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ArgumentError(f"--adapter names {repeated[0]!r} twice")
        return Pipeline(args.model, adapters=dict(args.adapter or ()), **options.pipeline_options(args))
    used = ["device"] if args.embedding_model or args.rerank_model else []
    if given := [name for name in _TEXT_OPTIONS if name not in used and getattr(args, name) is not None]:
        option = "no-lookup" if getattr(args, given[0]) is False else given[0].replace("_", "-")
        advice = ": use --encoder-precision" if used and option == "precision" else ""
        raise ArgumentError(f"--{option} applies to the text model, and none was given{advice}")
    return None
