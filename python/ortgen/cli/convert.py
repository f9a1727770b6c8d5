"""Convert a Hugging Face checkpoint into a standard ONNX model folder."""

import argparse
from pathlib import Path

from ortgen.cli import terminal
from ortgen.convert import PRECISIONS, convert
from ortgen.loading.locate import find_checkpoint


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
    add("--precision", choices=PRECISIONS, default="int8", help="default: %(default)s")
    add("--fast", action="store_true", help="skip the calibration of int4, at a cost in quality")


def main(args: argparse.Namespace) -> None:
    convert(find_checkpoint(args.checkpoint), args.output, precision=args.precision, fast=args.fast)
    size = sum(file.stat().st_size for file in args.output.iterdir())
    terminal.note(f"Wrote {args.output} ({args.precision}, {size / 2**20:,.1f} MiB).")
