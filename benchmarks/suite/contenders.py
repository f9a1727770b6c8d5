"""Timing each library, in a process of its own."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from suite.cases import CASES, Figures
from suite.workspace import Workspace, run

_HERE = Path(__file__).parent


def contenders(
    workspace: Workspace, size: str, precision: str, cases: list[str], threads: int
) -> dict[str, Callable[[], Figures]]:
    """Those that can run this model, by name. Each call of one is one run."""

    def token_loop(library: str) -> Figures:
        folder = workspace.builder_output(size, precision)
        options = ["--threads", threads, "--repeats", 1, "--cases", *cases]
        return dict(json.loads(run(sys.executable, _HERE.parent / "token_loop.py", library, folder, *options)))

    def ctranslate2() -> Figures:
        model = workspace.ctranslate2(size)
        return {"prefill": float(run(sys.executable, _HERE / "ctranslate2_prefill.py", model, threads))}

    found = {"ortgen": lambda: token_loop("ortgen"), "onnxruntime-genai": lambda: token_loop("onnxruntime_genai")}
    if precision != "fp32":
        found["llama.cpp"] = lambda: _llama_cpp(workspace, workspace.gguf(size, precision), cases, threads)
    if precision == "int4" and "prefill" in cases:
        found["CTranslate2 int8"] = ctranslate2
    return found


def _llama_cpp(workspace: Workspace, model: Path, cases: list[str], threads: int) -> Figures:
    """Its benchmark programs do no sampling, so they have no top-p figure."""
    programs, figures = workspace.llama_cpp() / "build/bin", {}
    for name in cases:
        case = CASES[name]
        if case.batch > 1:
            shape = ["-c", 2048, "-npp", case.prompt, "-ntg", case.steps, "-npl", case.batch]
            printed = run(
                programs / "llama-batched-bench", "-m", model, "-t", threads, *shape, "--output-format", "jsonl"
            )
            figures[name] = json.loads(printed[printed.index("{") :])["speed_tg"]
        elif not case.sampled:
            shape = ["-p", 0, "-d", case.prompt, "-n", case.steps] if case.steps else ["-p", case.prompt, "-n", 0]
            printed = run(programs / "llama-bench", "-m", model, "-t", threads, *shape, "-r", 1, "-o", "jsonl")
            figures[name] = json.loads(printed)["avg_ts"]
    return figures
