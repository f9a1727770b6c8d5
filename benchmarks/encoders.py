"""Compare `ortgen.Encoder` with a plain onnxruntime + tokenizers loop, on texts of mixed length.

    python benchmarks/encoders.py

The plain loop runs a float32 export. It sorts the texts by their number of tokens and takes batches of 32 or of 8, each
padded to its longest text. ortgen runs the same export, and the model's checkpoint converted to int8. All have the same
number of threads and cut texts at the same length. Each rate is the median of alternating runs, and includes tokenizing
and pooling. Exits with status 1 if the embeddings disagree.
"""

import argparse
import os
import random
import re
import statistics
import sys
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
from ortgen.loading.encoders import find_encoder
from ortgen.model.encoders import COMPANIONS
from ortgen.runtime.cores import default_threads
from ortgen.tasks.encoding.encoder import runner_of
from suite.report import table

EXPORT, CONVERTED = "ortgen, the same export", "ortgen, the checkpoint at int8"
LEAST_COSINES = {EXPORT: 0.9999, CONVERTED: 0.999}
Embed = Callable[[list[str]], Any]


def make_texts(count: int) -> list[str]:
    """Passages of Python's own documentation, of 4 to 200 words, with as many of 4 to 8 as of 100 to 200."""
    words = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))
    chance = random.Random(0)
    starts_and_sizes = ((chance.randrange(len(words) - 200), round(4 * 50 ** chance.random())) for _ in range(count))
    return [" ".join(words[start : start + size]) for start, size in starts_and_sizes]


def plain_loop(folder: Path, graph: Path, threads: int, max_length: int, batch: int) -> Embed:
    """Mean pooling at unit length, as it is usually written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(max_length)
    tokenizer.no_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def embed_batch(rows: list[tokenizers.Encoding]) -> Any:
        for row in rows:
            row.pad(len(rows[0]))
        feed = {i.name: np.array([getattr(row, fields[i.name]) for row in rows]) for i in session.get_inputs()}
        mask = feed["attention_mask"][:, :, None].astype(np.float32)
        sums = (session.run(None, feed)[0] * mask).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def embed(texts: list[str]) -> Any:
        rows = tokenizer.encode_batch(texts)
        order = np.argsort([-len(row) for row in rows])
        batches = ([rows[index] for index in order[start : start + batch]] for start in range(0, len(rows), batch))
        return np.vstack(list(map(embed_batch, batches)))[np.argsort(order)]

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", nargs="?", default="Xenova/all-MiniLM-L6-v2", help="a model that pools by the mean")
    parser.add_argument("checkpoint", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2", help="the same one")
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--batch", type=int, nargs="+", default=[32, 8], help="the plain loop's batch sizes")
    parser.add_argument("--threads", type=int, default=default_threads())
    args = parser.parse_args()

    texts = make_texts(args.texts)
    converted = ortgen.Encoder(args.checkpoint, threads=args.threads, precision="int8")
    folder, graph = find_encoder(args.export, None, COMPANIONS)
    plain = {
        f"plain loop, batches of {size}": plain_loop(
            folder.path, folder.file(graph), args.threads, converted.max_length, size
        )
        for size in args.batch
    }
    export = ortgen.Encoder(args.export, threads=args.threads, max_length=converted.max_length)
    sides: dict[str, Embed] = {**plain, EXPORT: export.embed, CONVERTED: converted.embed}
    lengths = [len(row.tokens) for row in runner_of(converted).tokenize(texts)]
    sizes = f"{min(lengths)} to {max(lengths)} tokens (mean {statistics.mean(lengths):.0f})"
    print(f"{args.checkpoint}, {args.threads} threads, {len(texts)} texts of {sizes}", file=sys.stderr)

    rates: dict[str, list[float]] = {name: [] for name in sides}
    results = {name: embed(texts[:32]) for name, embed in sides.items()}  # warms them up
    for _ in range(args.runs):
        for name, embed in sides.items():
            start = time.perf_counter()
            results[name] = embed(texts)
            rates[name].append(len(texts) / (time.perf_counter() - start))
    cosines = {name: (vectors * results[next(iter(plain))]).sum(axis=1).min() for name, vectors in results.items()}
    medians = {name: statistics.median(runs) for name, runs in rates.items()}
    rows = [[name, f"{medians[name]:.0f}", *[""] * len(plain), ""] for name in plain]
    for name in LEAST_COSINES:
        ratios = [f"{medians[name] / medians[other]:.1f}x" for other in plain]
        rows.append([name, f"{medians[name]:.0f}", *ratios, f"{cosines[name]:.6f}"])
    print(table(["how", "texts a second", *(f"over batches of {size}" for size in args.batch), "least cosine"], rows))
    if not all(cosines[name] >= least for name, least in LEAST_COSINES.items()):
        raise SystemExit("the embeddings differ")


if __name__ == "__main__":
    main()
