"""Compare ortgen with onnxruntime-genai on a Qwen3.5 of 0.55B random weights, as its builder writes it at int4.

    pip install ".[benchmark]" && python benchmarks/hybrids.py

The libraries take turns, so that a noisy machine slows them alike. Run nothing else meanwhile.
"""

import argparse
import os
from functools import partial
from pathlib import Path

from suite.cases import CASES
from suite.contenders import MODULES, take_turns, time_token_loop
from suite.report import rate_table
from suite.workspace import Workspace

# Qwen3.5-0.8B's layers, with SmolLM2's vocabulary.
TEXT = {
    "vocab_size": 49152,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "full_attention_interval": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "max_position_embeddings": 8192,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
# The builder takes only a checkpoint that has an image tower, which it then leaves out.
TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=["decode", "prefill"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    args = parser.parse_args()

    workspace = Workspace(args.workspace)
    shape = {"model_type": "qwen3_5", "text_config": TEXT, "vision_config": TOWER}
    folder = workspace.built(workspace.random_model("qwen3_5", shape), "int4", "cpu")
    loops = {
        name: partial(time_token_loop, module, folder, args.cases, args.threads) for name, module in MODULES.items()
    }
    print(rate_table("library", take_turns(loops, args.rounds), args.cases))


if __name__ == "__main__":
    main()
