"""Print a Pipeline's memory after loading, at the peak of a burst of long prompts, and once it is idle. Linux only.

python benchmarks/idle_memory.py MODEL
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ortgen as og
from suite.report import table


def mebibytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith(field))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=1000, help="in each prompt")
    args = parser.parse_args()

    pipeline = og.Pipeline(args.model)
    pipeline.complete([5], max_new_tokens=1)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading.
    loaded = mebibytes("VmRSS")
    prompts = np.random.default_rng(0).integers(5, 300, (args.requests, args.tokens)).tolist()
    with ThreadPoolExecutor(args.requests) as threads:
        list(threads.map(lambda prompt: pipeline.complete(prompt, max_new_tokens=8), prompts))
    figures = [loaded, mebibytes("VmHWM"), mebibytes("VmRSS")]
    print(table(["after loading, MiB", "at the peak", "idle again"], [map(str, figures)]))


if __name__ == "__main__":
    main()
