"""Time one library's token loop on one model folder, and print the figures as JSON.

    python benchmarks/token_loop.py ortgen FOLDER --cases decode prefill

ortgen and onnxruntime_genai go through the same calls. Prompts are random tokens and EOS is banned, so no figure
depends on what the model says.
"""

import argparse
import importlib
import json
import os
import statistics
import time
from typing import Any

import numpy as np

from suite.cases import CASES, Case

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def tokens_per_second(
    og: Any, model: Any, case: Case, random: np.random.Generator, adapter: tuple[Any, str] | None = None
) -> float:
    params = og.GeneratorParams(model)
    limit = case.prompt + case.steps + 2
    sampling = {"do_sample": True, "top_k": 0, "top_p": 0.9, "temperature": 0.8} if case.sampled else {}
    params.set_search_options(batch_size=case.batch, min_length=limit, max_length=limit, **sampling)
    generator = og.Generator(model, params)
    if adapter:
        generator.set_active_adapter(*adapter)
    prompt = random.integers(100, 20_000, (case.batch, case.prompt), np.int32)

    started = time.perf_counter()
    generator.append_tokens(prompt)
    generator.generate_next_token()
    if case.steps:
        started = time.perf_counter()
        for _ in range(case.steps):
            generator.generate_next_token()
    return case.batch * (case.steps or case.prompt) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", choices=["ortgen", "onnxruntime_genai"])
    parser.add_argument("folder")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    og = importlib.import_module(args.library)
    started = time.perf_counter()
    config = og.Config(args.folder)
    config.clear_providers()  # A folder that was made for a GPU runs on the CPU too.
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": args.threads}}}}))
    model = og.Model(config)
    figures = {"load_s": time.perf_counter() - started}

    random = np.random.default_rng(0)
    tokens_per_second(og, model, Case("warm-up", 1, 8, 8), random)
    for name in args.cases:
        rates = [tokens_per_second(og, model, CASES[name], random) for _ in range(args.repeats)]
        figures[name] = statistics.median(rates)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
