"""Compare `ortgen.Encoder` with a plain onnxruntime + tokenizers loop, on texts of mixed length.

    python benchmarks/encoders.py

The plain loop takes batches of 32 in the order given, each padded to its longest text. Both sides run the same graph on
the same number of threads and cut texts at the same length. Each rate is the median of alternating runs, and includes
tokenizing and pooling. Exits with status 1 if the two disagree.
"""

import argparse
import os
import random
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import tokenizers

import ortgen
from ortgen.loading.locate import find_encoder
from ortgen.runtime.cores import default_threads
from ortgen.tasks.encoding.encoder import runner_of

PLAIN_BATCH = 32
Embed = Callable[[list[str]], Any]


def make_texts(count: int) -> list[str]:
    """Passages of Python's own documentation, of 4 to 200 words, with as many of 4 to 8 as of 100 to 200."""
    words = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))
    chance = random.Random(0)
    starts_and_sizes = ((chance.randrange(len(words) - 200), round(4 * 50 ** chance.random())) for _ in range(count))
    return [" ".join(words[start : start + size]) for start, size in starts_and_sizes]


def plain_loop(folder: Path, graph: Path, threads: int, max_length: int) -> Embed:
    """Mean pooling at unit length, as it is usually written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(max_length)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def embed_batch(texts: list[str]) -> Any:
        rows = tokenizer.encode_batch(texts)
        feed = {i.name: np.array([getattr(row, fields[i.name]) for row in rows]) for i in session.get_inputs()}
        mask = feed["attention_mask"][:, :, None].astype(np.float32)
        sums = (session.run(None, feed)[0] * mask).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return lambda texts: np.vstack([embed_batch(texts[i : i + PLAIN_BATCH]) for i in range(0, len(texts), PLAIN_BATCH)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="Xenova/all-MiniLM-L6-v2", help="a model that pools by the mean")
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=default_threads())
    args = parser.parse_args()

    texts = make_texts(args.texts)
    encoder = ortgen.Encoder(args.model, threads=args.threads)
    folder, graph = find_encoder(args.model, None, ["tokenizer.json"])
    sides: dict[str, Embed] = {
        "plain loop": plain_loop(folder.path, folder.file(graph), args.threads, encoder.max_length),
        "ortgen": encoder.embed,
    }
    lengths = [len(row) for row in runner_of(encoder).tokenize(texts)]
    print(
        f"{args.model}, {args.threads} threads, {len(texts)} texts of {min(lengths)} to {max(lengths)} tokens", end=""
    )
    print(f" (mean {statistics.mean(lengths):.0f})")

    rates: dict[str, list[float]] = {name: [] for name in sides}
    results = {name: embed(texts[:PLAIN_BATCH]) for name, embed in sides.items()}  # warms both up
    for _ in range(args.runs):
        for name, embed in sides.items():
            start = time.perf_counter()
            results[name] = embed(texts)
            rates[name].append(len(texts) / (time.perf_counter() - start))
    for name, runs in rates.items():
        print(f"{name:10}  {statistics.median(runs):7.1f} texts/s  (runs: {', '.join(f'{r:.1f}' for r in runs)})")
    cosine = (results["ortgen"] * results["plain loop"]).sum(axis=1).min()
    ratio = statistics.median(rates["ortgen"]) / statistics.median(rates["plain loop"])
    print(f"ratio {ratio:.2f}; least cosine between the two {cosine:.6f}")
    if not cosine >= 0.9999:
        raise SystemExit("the embeddings differ")


if __name__ == "__main__":
    main()
