"""What `kv_precision="int8"` gains deep in a context, and what it costs in accuracy.

    python benchmarks/long_context.py MODEL [--truth FLOAT32_MODEL] [--depth 4096]

The two caches take turns at decoding. KL is the mean divergence from the float32 model over 1,024 tokens.
"""

import argparse
import statistics
import time

import numpy as np

import ortgen as og
from suite.quality import divergence, log_probabilities

_ROUNDS, _STEPS = 9, 16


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--truth", metavar="FLOAT32_MODEL")
    parser.add_argument("--depth", type=int, default=4096)
    args = parser.parse_args()

    models = {name: og.Model(args.model, kv_precision=name) for name in ("int16", "int8")}
    generators = [prompted(model, args.depth) for model in models.values()]
    rounds = [[decode_rate(generator, args.depth) for generator in generators] for _ in range(_ROUNDS)]
    truth = log_probabilities(og.Model(args.truth)) if args.truth else None
    for (name, model), rates in zip(models.items(), zip(*rounds, strict=True), strict=True):
        accuracy = "" if truth is None else f", KL {divergence(truth, model):.4f}"
        print(f"{name}: {statistics.median(rates):.1f} tokens/s at {args.depth:,}{accuracy}")


if __name__ == "__main__":
    main()
