"""What `kv_precision="int8"` gains deep in a context, and what it costs in accuracy.

    python benchmarks/long_context.py MODEL [MODEL ...] [--truth FLOAT32_MODEL] [--depth 4096]

The two caches take turns at decoding. KL is the mean divergence from the float32 model over 1,024 tokens.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ortgen as og
from suite.quality import divergence, log_probabilities
from suite.report import table

_ROUNDS, _STEPS = 9, 16
_PRECISIONS = ("int16", "int8")


def prompted(model: og.Model, depth: int) -> og.Generator:
    params, limit = og.GeneratorParams(model), depth + _STEPS + 2
    params.set_search_options(min_length=limit, max_length=limit)
    generator = og.Generator(model, params)
    generator.append_tokens(np.random.default_rng(0).integers(100, 20_000, depth, np.int32))
    generator.generate_next_token()
    return generator


def decode_rate(generator: og.Generator, depth: int) -> float:
    generator.rewind_to(depth)
    started = time.perf_counter()
    for _ in range(_STEPS):
        generator.generate_next_token()
    return _STEPS / (time.perf_counter() - started)


def measure(spec: str, depth: int, truth: NDArray[np.float64] | None) -> list[str]:
    models = [og.Model(spec, kv_precision=name) for name in _PRECISIONS]
    generators = [prompted(model, depth) for model in models]
    rounds = [[decode_rate(generator, depth) for generator in generators] for _ in range(_ROUNDS)]
    rates = [f"{rate:.1f}" for rate in np.median(rounds, axis=0)]
    return rates + ["" if truth is None else f"{divergence(truth, model):.4f}" for model in models]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--truth", metavar="FLOAT32_MODEL")
    parser.add_argument("--depth", type=int, default=4096)
    args = parser.parse_args()

    truth = log_probabilities(og.Model(args.truth)) if args.truth else None
    rows = [[Path(spec).name, *measure(spec, args.depth, truth)] for spec in args.models]
    print(table(["model", *(f"{what}, `{name}`" for what in ("decode", "KL") for name in _PRECISIONS)], rows))


if __name__ == "__main__":
    main()
