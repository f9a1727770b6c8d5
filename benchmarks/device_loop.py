"""Time one library on one model folder on a GPU, and print a line of JSON for each figure.

    python benchmarks/device_loop.py ortgen FOLDER --device cuda --rows decode engine

ortgen and onnxruntime_genai go through the same calls. Prompts are random tokens and EOS is banned. Every step reads
its tokens back, as a program would, so that no work is still queued on the device when the clock stops.
"""

import argparse
import importlib
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from suite.cases import Case
from suite.device_cases import ROWS

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_UNTIMED_STEPS = 4  # A library may be recording a graph in these.

Tokens = Callable[..., npt.NDArray[np.int32]]


def load(library: str, folder: Path, device: str) -> tuple[Any, Any]:
    """The module and the model. onnxruntime-genai takes its device and its options from the folder."""
    og = importlib.import_module(library)
    if library == "ortgen":
        return og, og.Model(folder, device=device)
    if device == "cuda":
        importlib.import_module("onnxruntime").preload_dlls()
    else:
        plugin = importlib.import_module("onnxruntime_ep_webgpu")
        og.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return og, og.Model(str(folder))


def generator_rate(og: Any, model: Any, case: Case, tokens: Tokens) -> float:
    params = og.GeneratorParams(model)
    limit = case.prompt + _UNTIMED_STEPS + case.steps + 2
    sampling = {"do_sample": True, "top_k": 0, "top_p": 0.9, "temperature": 0.8} if case.sampled else {}
    params.set_search_options(batch_size=case.batch, min_length=limit, max_length=limit, **sampling)
    generator = og.Generator(model, params)
    prompt = tokens(case.batch, case.prompt)

    def step(count: int) -> None:
        for _ in range(count):
            generator.generate_next_token()
            generator.get_next_tokens()

    started = time.perf_counter()
    generator.append_tokens(prompt)
    step(1)
    if case.steps:
        step(_UNTIMED_STEPS)
        started = time.perf_counter()
        step(case.steps)
    return case.batch * (case.steps or case.prompt) / (time.perf_counter() - started)


def engine_rate(og: Any, engine: Any, case: Case, tokens: Tokens) -> float:
    """Twice `case.batch` requests, of which a new one begins whenever one ends. Their prompts' time counts."""
    least, most = [case.prompt // 16 + 1, case.steps // 8 + 1], [case.prompt, case.steps]
    waiting = np.random.default_rng(0).integers(least, most, (2 * case.batch, 2), endpoint=True).tolist()
    expected = sum(steps for _, steps in waiting)
    requests, generated, buffer = [], 0, engine.create_event_buffer(4 * case.batch)

    def begin() -> None:
        prompt, steps = waiting.pop()
        requests.append(request := engine.create_request())
        options = og.TurnOptions(request)
        options.set_min_generated_tokens(steps)
        options.set_max_generated_tokens(steps)
        request.begin_turn(tokens(prompt), options)

    started = time.perf_counter()
    for _ in range(case.batch):
        begin()
    token, finished = int(og.EngineEventFlags.TOKEN), int(og.EngineEventFlags.TURN_FINISHED)
    while engine.has_pending_requests():
        events = [(int(event.flags), event.request) for event in engine.run(buffer)]
        for flags, request in events:
            generated += bool(flags & token)
            if flags & finished:
                request.close()
                if waiting:
                    begin()
    seconds = time.perf_counter() - started
    if generated != expected:
        raise RuntimeError(f"the engine made {generated} tokens of {expected}")
    return generated / seconds


def emit(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", choices=["ortgen", "onnxruntime_genai"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=["cuda", "webgpu"], default="cuda")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), required=True)
    parser.add_argument("--tiny", action="store_true", help="a few tokens, once")
    args = parser.parse_args()

    og, model = load(args.library, args.folder, args.device)
    if args.library == "ortgen":
        emit(note=f"{'tuned' if model.info.tuned else 'not tuned'} on {model.info.device}: {model.info.reason}")
    vocab_size = json.loads((args.folder / "genai_config.json").read_text())["model"]["vocab_size"]
    random, engine = np.random.default_rng(0), cache(lambda: og.Engine(model))

    def tokens(*shape: int) -> npt.NDArray[np.int32]:
        """New ones each time, so that no prefix is ever in a cache."""
        return random.integers(2, vocab_size, shape, np.int32)

    for name in args.rows:
        row = ROWS[name].shrunk() if args.tiny else ROWS[name]
        try:
            rates = [
                engine_rate(og, engine(), row.case, tokens)
                if row.engine
                else generator_rate(og, model, row.case, tokens)
                for _ in range(1 if args.tiny else 4)
            ]
        except RuntimeError as error:
            emit(row=name, error=str(error))
            continue
        emit(row=name, rate=statistics.median(rates[-3:]))  # The first of four warms up.
        if row.engine and args.library == "ortgen":
            emit(note=f"its Engine takes {engine().get_capabilities().configured_max_batch_size} requests a step")


if __name__ == "__main__":
    main()
