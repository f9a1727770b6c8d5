"""Time SmolLM2-135M in ortgen as different exporters write it, and print Markdown tables.

    python benchmarks/exports.py --optimum-cli OTHER_VENV/bin/optimum-cli

Each file is compared with one that the builder makes for the CPU. The files take turns, so that a noisy machine slows
them alike. Optimum needs an older transformers, so install optimum-onnx[onnxruntime] in a virtual environment of its
own. It is run only once, as the files are kept.
"""

import argparse
import os
import statistics
from functools import partial
from pathlib import Path

import ortgen
from suite.cases import CASES
from suite.contenders import take_turns, time_token_loop
from suite.quality import divergence, log_probabilities
from suite.report import lead, table
from suite.workspace import Workspace

SIZE = "135M"
TIMED = ("decode", "prefill", "decode_at_2048")
BASELINES = {
    "builder's int4 for CUDA": "builder's int4",
    "Optimum's fp32": "builder's fp32",
    "Optimum's q4": "builder's fp32",
}


def prepare(workspace: Workspace, optimum_cli: str) -> dict[str, Path]:
    return {
        "builder's int4": workspace.builder_output(SIZE, "int4"),
        "builder's int4 for CUDA": workspace.built(workspace.checkpoint(SIZE), "int4", "cuda"),
        "builder's fp32": workspace.builder_output(SIZE, "fp32"),
        "Optimum's fp32": workspace.optimum_export(SIZE, optimum_cli),
        "Optimum's q4": workspace.optimum_q4(SIZE, optimum_cli),
    }


def speed_table(folders: dict[str, Path], args: argparse.Namespace) -> str:
    loops = {
        name: partial(time_token_loop, "ortgen", folder, args.cases, args.threads) for name, folder in folders.items()
    }
    runs = take_turns(loops, args.rounds)

    def cell(name: str, column: str) -> str:
        median = statistics.median(figures[column] for figures in runs[name])
        if column == "load_s":
            return f"{median:.2f}"
        if name not in BASELINES:
            return f"{median:,.0f}"
        return f"{median:,.0f} ({lead(runs[name], runs[BASELINES[name]], column):.2f}x)"

    rows = [
        [name, BASELINES.get(name, ""), *(cell(name, column) for column in (*args.cases, "load_s"))] for name in runs
    ]
    return table([f"SmolLM2-{SIZE}", "compared with", *(CASES[name].title for name in args.cases), "load, s"], rows)


def quality_table(folders: dict[str, Path]) -> str:
    truth, rows = log_probabilities(ortgen.Model(folders["builder's fp32"], tuned=False)), []
    for name in BASELINES:
        models = (ortgen.Model(folders[name], device="cpu", tuned=tuned) for tuned in (True, False))
        rows.append([name, *(f"{divergence(truth, model):.4f}" for model in models)])
    return table([f"SmolLM2-{SIZE}", "KL, tuned", "KL, stock"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--optimum-cli", default="optimum-cli")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=TIMED)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--quality", action=argparse.BooleanOptionalAction, default=True, help="measure KL divergence")
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    args = parser.parse_args()

    folders = prepare(Workspace(args.workspace), args.optimum_cli)
    if args.rounds:
        print(speed_table(folders, args), end="\n\n")
    if args.quality:
        print(quality_table(folders))


if __name__ == "__main__":
    main()
