"""Compare ortgen with onnxruntime-genai in another Python, such as a Windows one under Wine, which has both installed.

    .ci/platforms windows speed

The libraries take turns on the builder's int4 SmolLM2-135M. It fails if ortgen's lead is under LEAST_LEADS.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from suite.cases import Figures
from suite.report import rate_table
from suite.workspace import Workspace

LIBRARIES = {"ortgen": "ortgen", "onnxruntime-genai": "onnxruntime_genai"}
LEAST_LEADS = {"decode": 1.4, "prefill": 2.5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", nargs="+", help="the command that starts that Python")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    args = parser.parse_args()

    folder = Workspace(args.workspace).builder_output("135M", "int4")
    loop = [*args.python, str(Path(__file__).with_name("token_loop.py"))]
    options = [str(folder), "--threads", str(args.threads), "--repeats", "1", "--cases", *LEAST_LEADS]
    runs: dict[str, list[Figures]] = {name: [] for name in LIBRARIES}
    for _ in range(args.rounds):
        for name, module in LIBRARIES.items():
            result = subprocess.run([*loop, module, *options], input=b"", capture_output=True, check=False)
            if result.returncode:
                sys.exit(result.stderr.decode(errors="replace"))
            runs[name].append(json.loads(result.stdout))
            print(name, runs[name][-1], file=sys.stderr)
    print(rate_table("library", runs, list(LEAST_LEADS)))
    for case, least in LEAST_LEADS.items():
        if statistics.median(ours[case] / theirs[case] for ours, theirs in zip(*runs.values(), strict=True)) < least:
            sys.exit(f"ortgen's lead in {case} is under {least}x")


if __name__ == "__main__":
    main()
