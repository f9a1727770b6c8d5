"""Time and memory at the usual size of each job, and at ten times that size.

    python benchmarks/scaling.py MODEL [--speech WHISPER AUDIO]

Each figure comes from a new process with one thread, after loading and a small warm-up: CPU seconds, and how far peak
resident memory rose. A ratio near 10 is linear; attention adds a quadratic part to a prompt's time. Needs Linux.
"""

import argparse
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import ortgen as og
from ortgen.media.audio import SAMPLE_RATE, open_audio
from suite.report import table

Work = Callable[[int], object]


def prompt(arguments: argparse.Namespace) -> Work:
    model = og.Model(arguments.model, threads=1)

    def work(tokens: int) -> None:
        generator = og.Generator(model, og.GeneratorParams(model))
        generator.append_tokens(np.arange(tokens) % 300 + 3)
        generator.generate_next_token()

    return work


def text(arguments: argparse.Namespace) -> Work:
    tokenizer = og.Tokenizer(arguments.model)

    def work(words: int) -> str:
        stream = tokenizer.create_stream()
        return "".join(map(stream.decode, tokenizer.encode("café 😀 and tea " * (words // 4)).tolist()))

    return work


def batch(arguments: argparse.Namespace) -> Work:
    model = og.Model(arguments.model, threads=1)

    def work(rows: int) -> object:
        params = og.GeneratorParams(model)
        params.set_search_options(batch_size=rows, max_length=32, min_length=32)
        params.input_ids = np.arange(rows * 16).reshape(rows, 16) % 300 + 3
        return model.generate(params)

    return work


def audio(arguments: argparse.Namespace) -> Work:
    transcriber = og.Transcriber(arguments.speech[0], threads=1)
    with open_audio(arguments.speech[1]) as stream:
        samples = np.concatenate(list(stream.chunks))
    return lambda seconds: transcriber.transcribe(np.resize(samples, seconds * SAMPLE_RATE))


JOBS = {
    prompt: ("Prefill a prompt", 400, "tokens"),
    text: ("Tokenize a text and stream it back", 20_000, "words"),
    batch: ("Generate a batch", 8, "sequences"),
    audio: ("Transcribe", 30, "seconds"),
}


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(job: Callable[[argparse.Namespace], Work], arguments: argparse.Namespace, size: int) -> tuple[float, float]:
    work = job(arguments)
    work(4)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets this process's peak so far.
    before, start = peak_mib(), time.process_time()
    work(size)
    return time.process_time() - start, peak_mib() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--speech", nargs=2, metavar=("WHISPER", "AUDIO"), help="the audio is repeated to length")
    arguments = parser.parse_args()
    rows = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for job, (title, size, unit) in JOBS.items():
            if job is not audio or arguments.speech:
                (short, small), (long, large) = (
                    pool.submit(measure, job, arguments, n).result() for n in (size, 10 * size)
                )
                times = [f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"]
                rows.append([title, f"{size:,} {unit}", *times, f"{small:.0f}", f"{large:.0f}"])
    print(table(["job", "usual size", "CPU s", "at ten times", "ratio", "MiB", "at ten times"], rows))


if __name__ == "__main__":
    main()
