"""Print OpenVINO GenAI's figures as JSON: python -m suite.openvino_loop FOLDER THREADS CASE...

It runs in OpenVINO's own environment, which has no ortgen.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import openvino
import openvino_genai

from suite.cases import CASES, Case


def tokens_per_second(pipeline: Any, case: Case, random: np.random.Generator) -> float:
    """The first step takes all the prompts, and each later one gives every row a token."""
    config = openvino_genai.GenerationConfig(max_new_tokens=case.steps + 1, ignore_eos=True)
    if case.sampled:
        config.do_sample, config.top_p, config.temperature = True, 0.9, 0.8
    prompts = random.integers(100, 20_000, (case.batch, 1, case.prompt))
    rows = [pipeline.add_request(row, openvino.Tensor(prompt), config) for row, prompt in enumerate(prompts)]
    times = [time.perf_counter()]
    while pipeline.has_non_finished_requests():
        pipeline.step()
        times.append(time.perf_counter())
    counts = {len(row.read_all()[0].generated_ids) for row in rows}
    if counts != {case.steps + 1} or len(times) != case.steps + 2:
        sys.exit(f"{case.title} gave {counts} tokens in {len(times) - 1} steps")
    return case.batch * (case.steps / (times[-1] - times[1]) if case.steps else case.prompt / (times[1] - times[0]))


def main(folder: str, threads: str, *cases: str) -> None:
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching, scheduler.max_num_batched_tokens = False, 1 << 16
    started = time.perf_counter()
    pipeline = openvino_genai.ContinuousBatchingPipeline(
        folder, scheduler, "CPU", {"INFERENCE_NUM_THREADS": int(threads)}
    )
    figures = {"load_s": time.perf_counter() - started}

    random = np.random.default_rng(0)
    for case in (Case("warm-up", 1, 8, 8), Case("warm-up", 1, 300, 0)):  # It compiles long products on first use.
        tokens_per_second(pipeline, case, random)
    figures |= {name: tokens_per_second(pipeline, CASES[name], random) for name in cases}
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
