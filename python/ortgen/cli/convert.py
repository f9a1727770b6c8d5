"""Convert a Hugging Face checkpoint or a GGUF file into a standard ONNX model folder."""

import argparse
from pathlib import Path

from ortgen.cli import options, terminal
from ortgen.convert import PRECISIONS, convert
from ortgen.loading.locate import find_checkpoint
from ortgen.loading.variant import Variant
from ortgen.loading.weights import describe_weights
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import GENAI_CONFIG


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "checkpoint", metavar="CHECKPOINT", help="a hub name, a folder with config.json and safetensors, or a GGUF file"
    )
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="a new or empty folder, or an earlier conversion",
    )
    add("--precision", choices=PRECISIONS, help="default: int8, or fp16 for a GPU")
    add("--device", help=options.TARGET_HELP)
    add("--fast", action="store_true", help="skip the calibration of int4, at a cost in quality")
    add("--text-only", action="store_true", help="leave out the part that reads images; on a GPU, text is then quicker")
    add(
        "--as-encoder",
        action=argparse.BooleanOptionalAction,
        help="make a decoder embed texts, not generate them (default: if it was saved as an embedding model)",
    )


def main(args: argparse.Namespace) -> None:
    variant = Variant.parse(args.precision, args.device).for_checkpoint()
    source = find_checkpoint(args.checkpoint, variant, args.output)
    choices = {name: getattr(args, name) for name in ("device", "fast", "text_only", "as_encoder")}
    convert(source, args.output, precision=variant.precision, **choices)
    weights = describe_weights(ModelFolder(args.output), [path.name for path in args.output.glob("*.onnx")])
    terminal.note(f"Wrote {args.output} ({weights}).")
    if args.as_encoder is None and (source / "modules.json").exists() and (args.output / GENAI_CONFIG).exists():
        terminal.note("It generates text. The checkpoint can embed too: for that, convert it with --as-encoder.")
