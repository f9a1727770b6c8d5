"""Measure what a LoRA adapter on every projection costs, and print a Markdown table.

    python benchmarks/adapters.py MODEL

The adapter is random. It and the base share one loaded model and take turns, and each figure is a median.
"""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import ortgen as og
from ortgen.graph.graph_file import read_graph
from ortgen.graph.modules import find_modules
from ortgen.sources.folder import ModelFolder
from suite.cases import CASES, Case, Figures
from suite.report import rate_table
from token_loop import tokens_per_second

TARGETS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


def write_adapter(folder: Path, info: og.ModelInfo, rank: int) -> None:
    """For a model that has Llama's modules."""
    graph = read_graph(ModelFolder(info.folder), info.graph.name).graph
    random, tensors = np.random.default_rng(0), {}
    for module, (placement, *_) in find_modules(graph, info.kv_heads * info.head_size).items():
        if module.rpartition(".")[2] in TARGETS:
            for factor, shape in {"A": (rank, placement.product.inputs), "B": (placement.rows.total, rank)}.items():
                tensors[f"{module}.lora_{factor}.weight"] = 0.02 * random.standard_normal(shape, np.float32)
    if len(tensors) != 2 * len(TARGETS) * info.layers:
        sys.exit(f"{info.id} does not have {', '.join(TARGETS)} in every layer")
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--precision")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=["decode", "prefill"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    model = og.Model(args.model, precision=args.precision, threads=args.threads)
    adapters = og.Adapters(model)
    with tempfile.TemporaryDirectory() as folder:
        write_adapter(Path(folder), model.info, args.rank)
        adapters.load(folder, "random")

    choices = {f"rank {args.rank}": (adapters, "random"), "none": None}
    runs: dict[str, list[Figures]] = {name: [{} for _ in range(args.rounds)] for name in choices}
    for adapter in choices.values():
        tokens_per_second(og, model, Case("warm-up", 1, 8, 8), np.random.default_rng(0), adapter)
    for case, turn, name in itertools.product(args.cases, range(args.rounds), choices):
        runs[name][turn][case] = tokens_per_second(og, model, CASES[case], np.random.default_rng(0), choices[name])
    print(rate_table("adapter", runs, args.cases))


if __name__ == "__main__":
    main()
