"""Compare ortgen at int8 with llama.cpp at Q8_0 on SmolVLM-256M and one picture of nine tiles, as a Markdown table.

    pip install ".[benchmark]" && python benchmarks/vision.py

Each figure is a whole process, from its start to its first token, so it includes loading the model. The libraries take
turns. Run nothing else meanwhile. The first run also downloads and converts the model and builds llama.cpp.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

import ortgen as og
from suite.report import table
from suite.workspace import Workspace, run

MODEL = "SmolVLM-256M"
QUESTIONS = ("What is in this picture?", "What colour is the circle?")


def draw(path: Path) -> Path:
    picture = PIL.Image.new("RGB", (500, 180), "white")
    pen = PIL.ImageDraw.Draw(picture)
    pen.ellipse((30, 30, 150, 150), fill="red")
    pen.rectangle((300, 40, 420, 140), fill="blue")
    picture.save(path)
    return path


def seconds_of(*command: object) -> float:
    started = time.perf_counter()
    run(*command)
    return time.perf_counter() - started


def conversation(folder: Path, picture: Path, threads: int) -> list[float]:
    """In a loaded pipeline, the seconds to the first token of a question and of its follow-up."""
    pipeline, times = og.Pipeline(folder, threads=threads), []
    pipeline.complete("Hi", max_new_tokens=1)
    parts = [{"type": "image", "image": str(picture)}, {"type": "text", "text": QUESTIONS[0]}]
    chat: list[dict[str, object]] = [{"role": "user", "content": parts}]
    for _ in QUESTIONS:
        started = time.perf_counter()
        with pipeline.stream(chat, max_new_tokens=16) as stream:
            next(iter(stream))
            times.append(time.perf_counter() - started)
            list(stream)
        chat += [stream.completion.message, {"role": "user", "content": QUESTIONS[1]}]
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    args = parser.parse_args()

    workspace = Workspace(args.workspace)
    folder, (text, tower) = workspace.converted(MODEL, "int8"), workspace.gguf_with_tower(MODEL)
    ours = [
        sys.executable,
        "-m",
        "ortgen",
        "run",
        folder,
        QUESTIONS[0],
        "--max-new-tokens",
        1,
        "--threads",
        args.threads,
    ]
    theirs = [workspace.llama_cpp_program("llama-mtmd-cli"), "-m", text, "--mmproj", tower, "-p", QUESTIONS[0], "-n", 1]
    theirs += ["-t", args.threads, "--no-warmup"]
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        picture = draw(Path(scratch, "shapes.png"))
        for _ in range(args.rounds):
            own, peer = (seconds_of(*command, "--image", picture) for command in (ours, theirs))
            first, second = conversation(folder, picture, args.threads)
            rounds.append([own, peer, peer / own, first, second, first / second])
            print(*(f"{figure:.3f}" for figure in rounds[-1]), file=sys.stderr)
    if not rounds:
        return
    own, peer, ratio, first, second, gain = np.median(rounds, axis=0)
    rows = [
        ["a new process, loading included", f"{own:.1f}", f"llama.cpp: {peer:.1f}", f"{ratio:.1f}x"],
        ["a follow-up question on a loaded model", f"{second:.3f}", f"the first question: {first:.1f}", f"{gain:.0f}x"],
    ]
    print(table(["seconds to the first token", "ortgen", "compared with", "speed"], rows))


if __name__ == "__main__":
    main()
