"""Measure how fast a model reads a prompt and generates, on random tokens."""

import argparse
import json
import statistics
import time

import numpy as np
import numpy.typing as npt

from ortgen._errors import ArgumentError
from ortgen.api.generator import Generator
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.handle import unwrap
from ortgen.api.model import Model
from ortgen.cli import options, terminal
from ortgen.cli.progress import progress_bar

_SHORT_PROMPT = 16  # decoding is timed after this many tokens, so that attention costs little


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, required=False)
    count = options.whole_number(1)
    parser.add_argument("--prompt-tokens", type=count, default=512, metavar="N", help="default: %(default)s")
    parser.add_argument("--new-tokens", type=count, default=128, metavar="N", help="default: %(default)s")
    parser.add_argument("--batch-size", type=count, default=1, metavar="N", help="default: %(default)s")
    parser.add_argument("--runs", type=count, default=3, metavar="N", help="report their median (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> None:
    model = options.load_model(args, ["text"])
    needed = max(_length(model, args.prompt_tokens, 0), _length(model, _SHORT_PROMPT, args.new_tokens))
    if needed > model.context_length:
        message = f"this needs {needed} tokens of context and the model has {model.context_length}"
        raise ArgumentError(f"{message}: lower --prompt-tokens or --new-tokens")
    # A pad id at the end of a row would be taken for padding.
    usable = np.setdiff1d(np.arange(model.vocab_size, dtype=np.int32), [model.pad_token_id])
    rng = np.random.default_rng(0)

    def seconds(prompt_tokens: int, steps: int) -> tuple[float, float]:
        return _time(model, rng.choice(usable, (args.batch_size, prompt_tokens)), steps)

    seconds(_SHORT_PROMPT, 1)  # the first pass allocates
    prefill, decode = [], []
    with progress_bar("Measuring", args.runs) as advance:
        for _ in range(args.runs):
            prefill.append(args.batch_size * args.prompt_tokens / seconds(args.prompt_tokens, 0)[0])
            decode.append(args.batch_size * args.new_tokens / seconds(_SHORT_PROMPT, args.new_tokens)[1])
            advance(1)
    _print(args, model, statistics.median(prefill), statistics.median(decode))


def _length(model: Model, prompt_tokens: int, steps: int) -> int:
    """A max_length that those steps do not reach. Where the prompt is a source, a start token takes its place."""
    return (1 if unwrap(model).spec.source else prompt_tokens) + steps + 2


def _time(model: Model, prompts: npt.NDArray[np.int32], steps: int) -> tuple[float, float]:
    """The seconds to the first token, and for `steps` more. The end token is banned."""
    length = _length(model, prompts.shape[1], steps)
    params = GeneratorParams(model)
    params.set_search_options(max_length=length, min_length=length, do_sample=False, num_beams=1)
    generator = Generator(model, params)
    start = time.perf_counter()
    generator.append_tokens(prompts)
    generator.generate_next_token()
    first = time.perf_counter()
    for _ in range(steps):
        generator.generate_next_token()
    return first - start, time.perf_counter() - first


def _print(args: argparse.Namespace, model: Model, prefill: float, decode: float) -> None:
    info = model.info
    if args.json:
        setup = {name: getattr(args, name) for name in ("prompt_tokens", "new_tokens", "batch_size", "runs")}
        setup |= {"model": info.id, "device": info.device, "threads": info.threads, "tuned": info.tuned}
        print(json.dumps(setup | {"prefill_tokens_per_s": prefill, "decode_tokens_per_s": decode}))
        return
    path = "tuned" if info.tuned else "stock"
    terminal.print_table(
        [
            ("model", f"{info.id} ({path}, {info.device}, threads: {info.threads}, batch: {args.batch_size})"),
            ("prefill", f"{prefill:.1f} tokens/s over {args.prompt_tokens} tokens"),
            ("decode", f"{decode:.1f} tokens/s over {args.new_tokens} tokens"),
        ]
    )
