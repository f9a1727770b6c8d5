"""Convert a Hugging Face checkpoint into a standard ONNX model folder."""

import argparse
from pathlib import Path

from ortgen.cli import options, terminal
from ortgen.convert import PRECISIONS, convert
from ortgen.loading.locate import find_checkpoint
from ortgen.loading.variant import Variant


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a hub name, or a folder with config.json and safetensors weights")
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


def main(args: argparse.Namespace) -> None:
    precision = Variant.parse(args.precision, args.device).for_checkpoint().precision
    convert(find_checkpoint(args.checkpoint), args.output, precision=precision, device=args.device, fast=args.fast)
    size = sum(file.stat().st_size for file in args.output.iterdir())
    terminal.note(f"Wrote {args.output} ({precision}, {size / 2**20:,.1f} MiB).")
