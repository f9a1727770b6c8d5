"""Show versions and devices, and for a model its kind, precision, size and shape, and whether it is tuned."""

import argparse
import dataclasses
import json
import os
import platform
from typing import Any

from ortgen._errors import ArgumentError
from ortgen._version import __version__
from ortgen.api.devices import available_devices
from ortgen.api.handle import unwrap
from ortgen.cli import options, terminal
from ortgen.config.settings import Settings
from ortgen.config.spec import DECODER
from ortgen.loading.encoders import find_encoder, is_encoder
from ortgen.loading.locate import check_device
from ortgen.loading.weights import describe_weights
from ortgen.model.encoders import COMPANIONS
from ortgen.runtime.cores import default_threads
from ortgen.runtime.library import load_runtime
from ortgen.runtime.providers import cuda_problem
from ortgen.tasks.encoding.encoder import Encoder, runner_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, required=False)
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> None:
    system = {
        "ortgen": __version__,
        "onnxruntime": load_runtime(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "devices": available_devices(),
        "default_threads": default_threads(),
    }
    if problem := cuda_problem():
        system["cuda_problem"] = problem
    model = None
    if name := args.model or os.environ.get("ORTGEN_MODEL"):
        check_device(name, args.device)
        encodes = is_encoder(name, args.precision, COMPANIONS, args.device)
        model = _encoder(name, args) if encodes else _generative_model(args)
    if args.json:
        print(json.dumps(system | {"model": model}, default=str))
        return
    rows = _rows(system)
    if model:
        path = f"{'tuned' if model.pop('tuned') else 'stock'}: {model.pop('reason')}"
        head = {"model": model.pop("id"), "kind": model.pop("kind"), "precision": model.pop("precision")}
        head["size"] = f"{model.pop('size_bytes') / 2**20:,.1f} MiB"
        rows += [("", ""), *_rows(head | model | {"path": path.removesuffix(": ")})]
    terminal.print_table(rows)


def _generative_model(args: argparse.Namespace) -> dict[str, Any]:
    model = options.load_model(args)
    loaded = unwrap(model)
    weights = describe_weights(loaded.folder, [loaded.spec.graphs[DECODER], *loaded.spec.graph_files])
    kind = "text" if loaded.mels is None else "speech"
    return (
        dataclasses.asdict(model.info)
        | {"kind": kind, "takes_images": bool(loaded.images)}
        | ({"max_source_length": loaded.spec.source.source_limit} if loaded.spec.source else {})
        | dataclasses.asdict(weights)
    )


def _encoder(name: str, args: argparse.Namespace) -> dict[str, Any]:
    if args.tokenizer:
        raise ArgumentError(f"{name} is an encoder, which comes with its own tokenizer")
    encoder = Encoder(name, threads=args.threads, precision=args.precision, device=args.device)
    folder, graph = find_encoder(name, args.precision, COMPANIONS, args.device)
    return {
        "id": name,
        "kind": "classifier" if encoder.classes else "embedding",
        **dataclasses.asdict(describe_weights(folder, [graph])),
        "folder": folder.path,
        "graph": folder.path / graph,
        "type": Settings.read(folder, "config.json", optional=True).word("model_type", "encoder"),
        "context_length": encoder.max_length,
        **({"classes": list(encoder.classes)} if encoder.classes else {"dimensions": encoder.dimensions}),
        "device": encoder.device_type,
        "threads": args.threads or default_threads(),
        "tuned": runner_of(encoder).model.is_tuned,
        "reason": runner_of(encoder).model.tuning_reason,
    }


def _rows(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    return [
        (name.replace("_", " "), ", ".join(fact) if isinstance(fact, list) else fact)
        for name, fact in facts.items()
        if fact != []
    ]
