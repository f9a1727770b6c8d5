"""Compare ortgen with onnxruntime-genai in another Python, such as a Windows one under Wine, which has both installed.

    .ci/platforms windows speed

The libraries take turns on the builder's int4 SmolLM2-135M. It fails if ortgen's lead is under LEAST_LEADS.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from suite.cases import Figures
from suite.contenders import MODULES, take_turns
from suite.report import lead, rate_table
from suite.workspace import Workspace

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

    def measure(module: str) -> Figures:
        result = subprocess.run([*loop, module, *options], input=b"", capture_output=True, check=False)
        if result.returncode:
            sys.exit(result.stderr.decode(errors="replace"))
        return dict(json.loads(result.stdout))

    runs = take_turns({name: partial(measure, module) for name, module in MODULES.items()}, args.rounds)
    print(rate_table("library", runs, list(LEAST_LEADS)))
    for case, least in LEAST_LEADS.items():
        if lead(runs["ortgen"], runs["onnxruntime-genai"], case) < least:
            sys.exit(f"ortgen's lead in {case} is under {least}x")


if __name__ == "__main__":
    main()
