"""Compare ortgen with onnxruntime-genai on a GPU, on a random model of Llama 3.2 1B's shape, and print Markdown tables.

    pip install . torch transformers tqdm
    pip uninstall -y onnxruntime onnxruntime-gpu onnxruntime-genai
    pip install "onnxruntime-gpu[cuda,cudnn]" onnxruntime-genai-cuda==0.18.0
    python benchmarks/gpu.py

ortgen runs the builder's default folders with its default options. onnxruntime-genai runs each row at every setting
that might help it, and its best counts. They take turns, each in a new process. The first run also makes the models.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from suite.device_cases import ROWS, SHAPE_1B, SHAPE_TINY
from suite.device_report import ORTGEN, Results
from suite.workspace import Workspace


@dataclass(frozen=True)
class Setting:
    library: str
    builder_options: tuple[str, ...]
    rows: tuple[str, ...]
    """In order: after a failure on the device, a process's later figures cannot be trusted."""


def settings(device: str) -> dict[str, Setting]:
    peer, last_logits = "onnxruntime_genai", "prune_lm_head=true"
    return {
        ORTGEN: Setting("ortgen", (), tuple(ROWS)),
        "default": Setting(peer, (), tuple(name for name, row in ROWS.items() if not row.engine)),
        "captured": Setting(peer, (f"enable_{device}_graph=true",), ("decode", "decode_int4", "top_p", "batch_8")),
        "last logits only": Setting(peer, (last_logits,), ("prefill_512", "prefill_4096")),
        # With no num_blocks it takes 60% of the device's memory, which for a software driver is the machine's.
        "paged": Setting(peer, ("use_paged_attention=true", "num_blocks=256", last_logits), ("engine",)),
    }


def measure(results: Results, name: str, command: list[str], rows: list[str], precision: str) -> None:
    """One run of device_loop.py. A row that fails, or that a crash cuts off, is recorded as such."""
    run = subprocess.run([*command, "--rows", *rows], capture_output=True, text=True, check=False)
    lines = [json.loads(line) for line in run.stdout.splitlines() if line.startswith('{"')]
    results.notes |= {f"{name}, {precision}: {line['note']}": None for line in lines if "note" in line}
    reported = {line["row"]: line for line in lines if "row" in line}
    crash = f"{run.stderr[-1000:]} (exit status {run.returncode})"
    for row in rows:
        line = reported.get(row, {"error": crash})
        print(name, row, line.get("rate") or line["error"], file=sys.stderr)
        if "rate" in line:
            results.rates[row, name].append(line["rate"])
        else:
            results.failures[row, name] = line["error"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "webgpu"], default="cuda")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True, help="run onnxruntime-genai")
    parser.add_argument("--tiny", action="store_true", help="a tiny model and a few tokens, to check that all runs")
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    args = parser.parse_args()

    workspace = Workspace(args.workspace)
    checkpoint = workspace.random_model(*(("tiny", SHAPE_TINY) if args.tiny else ("1B", SHAPE_1B)))
    loop = [sys.executable, str(Path(__file__).with_name("device_loop.py")), f"--device={args.device}"]
    loop += ["--tiny"] if args.tiny else []
    chosen = {name: setting for name, setting in settings(args.device).items() if args.peer or name == ORTGEN}
    runs = []
    for precision in ("fp16", "int4"):
        for name, setting in chosen.items():
            if rows := [row for row in setting.rows if row in args.rows and ROWS[row].precision == precision]:
                folder = workspace.built(checkpoint, precision, args.device, *setting.builder_options)
                runs.append((name, [*loop, setting.library, str(folder)], rows, precision))

    results = Results(args.rows, list(chosen))
    for run in runs * args.rounds:
        measure(results, *run)
    print(results.tables(judged=args.device == "cuda" and not args.tiny))
    return int(any(name == ORTGEN for _, name in results.failures))


if __name__ == "__main__":
    sys.exit(main())
