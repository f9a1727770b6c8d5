"""Compare ortgen with onnxruntime-genai, llama.cpp, OpenVINO GenAI and CTranslate2 on SmolLM2, as Markdown tables.

    pip install ".[benchmark]" && python benchmarks/compare.py

The libraries take turns, so that a noisy machine slows them alike. Run nothing else meanwhile. The first run also
downloads and converts the models, installs OpenVINO apart, and builds llama.cpp, which needs CMake and Ninja.
"""

import argparse
import os
import sys
from pathlib import Path

import onnx

from suite import report
from suite.cases import CASES
from suite.contenders import contenders
from suite.quality import divergences
from suite.workspace import Workspace, run

MODELS = ["135M-int4", "360M-int4", "1.7B-int4", "135M-int8", "360M-int8", "135M-fp32"]
PEERS = ["onnxruntime-genai", "llama.cpp", "OpenVINO GenAI", "CTranslate2 int8"]


def weight_bytes(folder: Path) -> int:
    """The bytes of all matrices, with a float16 scale for each quantised block."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    total = 0
    for node in graph.node:
        if node.op_type == "MatMulNBits":
            outputs, blocks, block_bytes = shapes[node.input[1]]
            total += outputs * blocks * (block_bytes + 2)
        elif node.op_type == "MatMul":
            inputs, outputs = shapes[node.input[1]]
            total += inputs * outputs * 4
    return total


def measure(workspace: Workspace, model: str, args: argparse.Namespace) -> report.Result:
    size, precision = model.split("-")
    folder = workspace.builder_output(size, precision)
    result = report.Result(f"{size} {precision}", weight_bytes(folder))
    cases = list(CASES) if model in args.all_cases else ["decode", "prefill"]
    entrants = contenders(workspace, size, precision, args.cases or cases, args.threads)
    for _ in range(args.rounds):
        result.bandwidths.append(float(run(workspace.bandwidth_program(), args.threads)))
        for name in ("ortgen", *args.peers):
            if name in entrants:
                result.runs.setdefault(name, []).append(entrants[name]())
                print(model, name, result.runs[name][-1], file=sys.stderr)
    if args.quality and precision != "fp32" and size != "1.7B":  # Its float32 form takes 7 GB.
        result.divergences = divergences(folder, workspace.builder_output(size, "fp32"))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--all-cases", nargs="*", choices=MODELS, default=MODELS[:2], help="other models run only decode and prefill"
    )
    parser.add_argument("--cases", nargs="+", choices=list(CASES), help="run these on every model instead")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--quality", action=argparse.BooleanOptionalAction, default=True, help="measure KL divergence")
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    parser.add_argument("--chart", type=Path, help="also draw the rates into this image")
    args = parser.parse_args()

    workspace = Workspace(args.workspace)
    results = [measure(workspace, model, args) for model in args.models]
    print(report.tables(results))
    if args.chart:
        report.draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
