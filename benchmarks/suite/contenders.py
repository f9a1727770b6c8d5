"""Timing each library, in a process of its own."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from suite.cases import CASES, Figures
from suite.workspace import NO_OPENVINO_TELEMETRY, Workspace, run

_HERE = Path(__file__).parent
MODULES = {"ortgen": "ortgen", "onnxruntime-genai": "onnxruntime_genai"}
"""What token_loop.py imports for each library."""


def take_turns(entrants: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, list[Figures]]:
    """Each one's figures, round by round. In turns, so that a noisy machine slows them alike."""
    runs: dict[str, list[Figures]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, measure in entrants.items():
            runs[name].append(measure())
            print(name, runs[name][-1], file=sys.stderr)
    return runs


def contenders(
    workspace: Workspace, size: str, precision: str, cases: list[str], threads: int
) -> dict[str, Callable[[], Figures]]:
    """Those that can run this model, by name. Each call of one is one run."""

    def token_loop(library: str) -> Figures:
        return time_token_loop(library, workspace.builder_output(size, precision), cases, threads)

    def ctranslate2() -> Figures:
        model = workspace.ctranslate2(size)
        return {"prefill": float(run(sys.executable, _HERE / "ctranslate2_prefill.py", model, threads))}

    def openvino() -> Figures:
        python = [*NO_OPENVINO_TELEMETRY, f"PYTHONPATH={_HERE.parent}", workspace.openvino_programs() / "python"]
        return _measured(*python, "-m", "suite.openvino_loop", workspace.openvino(size, precision), threads, *cases)

    found: dict[str, Callable[[], Figures]] = {name: partial(token_loop, module) for name, module in MODULES.items()}
    if precision != "fp32":
        found["OpenVINO GenAI"] = openvino
        found["llama.cpp"] = lambda: time_llama_cpp(
            workspace.llama_cpp(), workspace.gguf(size, precision), cases, threads
        )
    if precision == "int4" and "prefill" in cases:
        found["CTranslate2 int8"] = ctranslate2
    return found


def _measured(*command: object) -> Figures:
    """The JSON object that the command prints, and its peak memory."""
    printed, peak = run(sys.executable, _HERE / "peak_memory.py", *command).rstrip().rsplit("\n", 1)
    return {**json.loads(printed[printed.index("{") :]), "peak_mib": float(peak)}


def time_token_loop(library: str, folder: Path, cases: list[str], threads: int) -> Figures:
    options = ["--threads", threads, "--repeats", 1, "--cases", *cases]
    return _measured(sys.executable, _HERE.parent / "token_loop.py", library, folder, *options)


def time_llama_cpp(tree: Path, model: Path, cases: list[str], threads: int) -> Figures:
    """Its benchmark programs do no sampling, so they have no top-p figure."""
    programs, common, figures = tree / "build/bin", ["-m", model, "-t", threads], {"peak_mib": 0.0}
    for name in cases:
        case = CASES[name]
        if case.sampled:
            continue
        if case.batch > 1:
            shape = ["-c", 2048, "-npp", case.prompt, "-ntg", case.steps, "-npl", case.batch]
            found = _measured(programs / "llama-batched-bench", *common, *shape, "--output-format", "jsonl")
        else:
            shape = ["-p", 0, "-d", case.prompt, "-n", case.steps] if case.steps else ["-p", case.prompt, "-n", 0]
            found = _measured(programs / "llama-bench", *common, *shape, "-r", 1, "-o", "jsonl")
        figures[name] = found["speed_tg" if case.batch > 1 else "avg_ts"]
        figures["peak_mib"] = max(figures["peak_mib"], found["peak_mib"])
    return figures
