"""Compare ortgen with CTranslate2 on a text-to-text model at int8, one source at a time and in batches of 16.

    python benchmarks/text_to_text.py

Both sides get the same tokens and threads, and write the same number of tokens for each source. Each rate is the median
of alternating runs. With --quality, it tells instead how often each side's likeliest token is that of float32.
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

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import ctranslate2
import numpy as np
import tokenizers
from huggingface_hub import snapshot_download

import ortgen
from ortgen.runtime.cores import default_threads
from suite.report import table
from suite.workspace import Workspace

BATCH = 16
# The prefix, the least and the most words of a source, and the tokens of its reply.
TASKS = {"sentences": ("translate English to German:", 8, 40, 32), "passages": ("summarize:", 100, 300, 48)}
Rows = list[list[int]]
Side = Callable[[Rows, int], Rows]


def make_sources(tokenizer: tokenizers.Tokenizer, task: str) -> Rows:
    """Pieces of Python's own documentation."""
    (prefix, least, most, _), chance = TASKS[task], random.Random(0)
    words = re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values()))
    starts = [chance.randrange(len(words) - most) for _ in range(BATCH)]
    return [tokenizer.encode(" ".join([prefix, *words[at : at + chance.randint(least, most)]])).ids for at in starts]


def ortgen_side(model: ortgen.Model, beams: int) -> Side:
    def generate(sources: Rows, length: int) -> Rows:
        params = ortgen.GeneratorParams(model)
        params.set_search_options(min_new_tokens=length, max_new_tokens=length, num_beams=beams)
        generator = ortgen.Generator(model, params)
        generator.append_tokens(sources)
        while not generator.is_done():
            generator.generate_next_token()
        return [generator.get_sequence(row)[1:].tolist() for row in range(len(sources))]

    return generate


def ctranslate2_side(translator: ctranslate2.Translator, tokenizer: tokenizers.Tokenizer, beams: int) -> Side:
    vocabulary = tokenizer.get_vocab()

    def generate(sources: Rows, length: int) -> Rows:
        pieces = [list(map(tokenizer.id_to_token, source)) for source in sources]
        results = translator.translate_batch(
            pieces, beam_size=beams, min_decoding_length=length, max_decoding_length=length
        )
        return [[vocabulary[piece] for piece in result.hypotheses[0]] for result in results]

    return generate


def compare_speed(sides: dict[str, Side], sources: Rows, length: int, size: int, runs: int) -> list[str]:
    rates: dict[str, list[float]] = {name: [] for name in sides}
    batches = [sources] if size > 1 else [[source] for source in sources[:4]]
    for side in sides.values():
        side(batches[0][:2], 4)  # warms it up
    for _ in range(runs):
        for name, side in sides.items():
            start = time.perf_counter()
            written = [len(reply) for batch in batches for reply in side(batch, length)]
            rates[name].append(sum(written) / (time.perf_counter() - start))
            if set(written) != {length}:
                raise SystemExit(f"{name} wrote {written} tokens, not {length} for each source")
    ours, theirs = (statistics.median(rates[name]) for name in sides)
    return [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}x"]


def compare_quality(sides: dict[str, Side], exact: Side, sources: Rows, length: int) -> None:
    expected = np.array(exact(sources, length))
    for name, side in sides.items():
        same = np.cumprod(np.array(side(sources, length)) == expected, axis=1)
        choices = same.sum() + (same[:, -1] == 0).sum()  # Up to each reply's first difference.
        print(
            f"  {name}: {same.sum() / choices:.1%} of {choices} tokens, and {same[:, -1].sum()} of {len(same)} replies"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="google/flan-t5-base")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--beams", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--quality", action="store_true")
    parser.add_argument("--workspace", type=Path, default=Path("build/benchmarks"), help="where models are kept")
    args = parser.parse_args()

    checkpoint = Path(snapshot_download(args.model, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"]))
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    converted = Workspace(args.workspace).ctranslate2_of(checkpoint, args.model.rpartition("/")[2])
    translator = ctranslate2.Translator(str(converted), compute_type="int8", intra_threads=args.threads)
    sides = {
        "ortgen": ortgen_side(ortgen.Model(args.model, precision="int8", threads=args.threads), args.beams),
        "CTranslate2": ctranslate2_side(translator, tokenizer, args.beams),
    }
    exact = (
        ortgen_side(ortgen.Model(args.model, precision="fp32", threads=args.threads), args.beams)
        if args.quality
        else None
    )
    rows = []
    for task in args.tasks:
        sources, length = make_sources(tokenizer, task), TASKS[task][-1]
        if exact:
            print(task)
            compare_quality(sides, exact, sources, length)
            continue
        sizes = [f"{min(map(len, sources))} to {max(map(len, sources))}", str(length)]
        rows += [[*sizes, str(size), *compare_speed(sides, sources, length, size, args.runs)] for size in (1, BATCH)]
    if rows:
        print(table(["source, tokens", "reply", "batch", *sides, "speed"], rows))


if __name__ == "__main__":
    main()
