"""Print a model's perplexity on a text file."""

import argparse
import json
import math
import sys

from ortgen._errors import ArgumentError
from ortgen.cli import options
from ortgen.cli.inputs import read_input
from ortgen.cli.progress import progress_bar
from ortgen.sources.outputs import valid_json
from ortgen.tasks.text.pipeline import batcher_of
from ortgen.tasks.text.prompts import make_prompt

_DEFAULT_WINDOW = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument("file", metavar="FILE", help="a text file, or - for standard input")
    parser.add_argument(
        "--window",
        type=options.whole_number(2),
        metavar="N",
        help=f"score the text in pieces of N tokens (default: {_DEFAULT_WINDOW}, or the model's context if less)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> None:
    text = read_input(args.file)
    pipeline = options.open_pipeline(args)
    tokens = make_prompt(batcher_of(pipeline).tokenizer, text).tokens
    if len(tokens) < 2:
        raise ArgumentError(f"perplexity needs at least 2 tokens, and {args.file} has {len(tokens)}")
    context = batcher_of(pipeline).model.spec.context_length
    window = args.window or min(_DEFAULT_WINDOW, context)
    if window > context:
        raise ArgumentError(f"--window is {window}, but the model's context is {context} tokens")

    scored, total = len(tokens) - 1, 0.0
    with progress_bar("Scoring", scored) as advance:
        # Each window starts on the last token of the one before, so every token but the first is scored once.
        for start in range(0, scored, window - 1):
            [logprobs] = pipeline.score([tokens[start : start + window]])
            total += math.fsum(logprobs.tolist())
            advance(len(logprobs))
    loss = -total / scored
    perplexity = math.inf if loss > math.log(sys.float_info.max) else math.exp(loss)
    if args.json:
        result = {"perplexity": perplexity, "nats_per_token": loss, "tokens": scored, "window": window}
        print(json.dumps(valid_json(result)))
    else:
        print(f"perplexity {perplexity:.3f} ({loss:.4f} nats a token, over {scored} tokens)")
