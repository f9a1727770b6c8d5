"""Show versions and devices, and for a model its shape and whether it takes the tuned path."""

import argparse
import dataclasses
import json
import os
import platform
from typing import Any

from ortgen._version import __version__
from ortgen.api.devices import available_devices
from ortgen.cli import options, terminal
from ortgen.runtime.library import default_threads, load_runtime
from ortgen.runtime.providers import cuda_problem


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
    model = dataclasses.asdict(options.load_model(args).info) if args.model or os.environ.get("ORTGEN_MODEL") else None
    if args.json:
        print(json.dumps(system | {"model": model}, default=str))
        return
    rows = _rows(system)
    if model:
        path = f"{'tuned' if model.pop('tuned') else 'stock'}: {model.pop('reason')}"
        rows += [("", ""), *_rows({"model": model.pop("id"), **model, "path": path.removesuffix(": ")})]
    terminal.print_table(rows)


def _rows(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    return [
        (name.replace("_", " "), ", ".join(fact) if isinstance(fact, list) else fact) for name, fact in facts.items()
    ]
