"""Compare ortgen at int4 with llama.cpp at Q4_0 on Granite 1B-A400M, a mixture of experts, as a Markdown table.

    pip install ".[benchmark]" && python benchmarks/experts.py

The libraries take turns, so that a noisy machine slows them alike. Run nothing else meanwhile. The first run also
downloads and converts the model and builds llama.cpp. With --quality, each precision is compared with transformers
instead, which needs 6 GB of memory.
"""

import argparse
import os
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import ortgen as og
from suite.cases import CASES
from suite.contenders import take_turns, time_llama_cpp, time_token_loop
from suite.report import rate_table, table
from suite.workspace import Workspace

MODEL = "granite-3.1-1b-a400m"


class Reference(NamedTuple):
    """What transformers computes in float32."""

    prose: list[int]
    logits: NDArray[np.float32]
    question: list[int]
    answer: list[int]


def run_transformers(checkpoint: Path) -> Reference:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32).requires_grad_(False)
    prose = tokenizer.encode(" ".join(topics["execmodel"].split()))[:300]
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    question = tokenizer.encode(str(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)))
    answer = model.generate(torch.tensor([question]), max_new_tokens=48, do_sample=False)[0, len(question) :]
    return Reference(prose, model(torch.tensor([prose])).logits[0].numpy(), question, answer.tolist())


def quality(folder: Path, reference: Reference, threads: int) -> list[str]:
    """The KL divergence, the share of equal top tokens, and how far the greedy answers agree."""
    pipeline = og.Pipeline(folder, threads=threads)
    logits = np.stack([reference.logits, og.position_logits(pipeline.model, reference.prose)]).astype(np.float64)
    logits -= logits.max(axis=2, keepdims=True)
    truth, ours = logits - np.log(np.exp(logits).sum(axis=2, keepdims=True))
    answer = pipeline.complete(reference.question, max_new_tokens=len(reference.answer), do_sample=False).tokens
    agreed = np.cumprod([a == b for a, b in zip(answer[len(reference.question) :], reference.answer, strict=False)])
    divergence, same = (np.exp(truth) * (truth - ours)).sum(axis=1).mean(), (truth.argmax(1) == ours.argmax(1)).mean()
    return [f"{divergence:.2g}", f"{same:.1%}", f"{agreed.sum()} of {len(reference.answer)}"]


def speeds(workspace: Workspace, args: argparse.Namespace) -> str:
    folder, gguf = args.folder or workspace.converted(MODEL, "int4"), args.gguf or workspace.gguf(MODEL, "int4")
    llama_cpp = args.llama_cpp or workspace.llama_cpp()
    entrants = {
        "ortgen": lambda: time_token_loop("ortgen", folder, args.cases, args.threads),
        "llama.cpp": lambda: time_llama_cpp(llama_cpp, gguf, args.cases, args.threads),
    }
    return rate_table("library", take_turns(entrants, args.rounds), args.cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--cases", nargs="+", choices=[name for name in CASES if not CASES[name].sampled], default=["decode", "prefill"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--quality", action="store_true", help="measure accuracy, and not speed")
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    parser.add_argument("--folder", type=Path, help="the int4 model, if it is already converted")
    parser.add_argument("--gguf", type=Path, help="the Q4_0 file, likewise")
    parser.add_argument("--llama-cpp", type=Path, help="a folder that has llama.cpp's programs in build/bin")
    args = parser.parse_args()

    workspace = Workspace(args.workspace)
    if not args.quality:
        print(speeds(workspace, args))
        return
    reference = run_transformers(workspace.checkpoint(MODEL))
    rows = [
        [precision, *quality(workspace.converted(MODEL, precision), reference, args.threads)]
        for precision in ("fp32", "int8", "int4")
    ]
    print(table(["precision", "KL", "same top token", "greedy tokens before the first difference"], rows))


if __name__ == "__main__":
    main()
