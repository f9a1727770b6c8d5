"""What `embed` and `rerank` have in common: their model's options, and reading their texts."""

import argparse
import sys

from ortgen._errors import ArgumentError
from ortgen.cli import options
from ortgen.cli.inputs import read_lines
from ortgen.tasks.encoding.encoder import Encoder

TEXTS_AT_ONCE = 512
"""Enough to find texts of like length, and few enough for steady progress."""


def add_arguments(parser: argparse.ArgumentParser, text: str, row: str) -> None:
    """After the model and any query. `text` names the texts in the help, and `row` what the model reads at once."""
    add = parser.add_argument
    add("texts", metavar=text.upper(), nargs="*", help="default: each line of --file, or of standard input")
    add("-f", "--file", metavar="FILE", help=f"a {text} on each line; blank lines are skipped")
    add(
        "--max-length", type=options.whole_number(1), metavar="N", help=f"tokens read of a {row} (default: the model's)"
    )
    add("--precision", help="a variant of the export; for a checkpoint, int8 (the CPU's default), fp32 or fp16")
    add("--device", help=options.DEVICE_HELP)
    add("--threads", type=options.whole_number(1), metavar="N", help="default: the physical cores available")


def load(args: argparse.Namespace) -> Encoder:
    return Encoder(
        args.model, threads=args.threads, max_length=args.max_length, precision=args.precision, device=args.device
    )


def read_texts(args: argparse.Namespace, verb: str) -> list[str]:
    if args.texts and args.file:
        raise ArgumentError("give texts or --file, not both")
    if args.texts and args.texts != ["-"]:
        return list(args.texts)
    if not args.texts and not args.file and sys.stdin.isatty():
        raise ArgumentError(f"there is nothing to {verb}: give texts or --file, or pipe lines in")
    return read_lines(args.file or "-")
