"""Print an embedding for each text, or for each line of a file."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ortgen._errors import ArgumentError
from ortgen.cli import encoders, terminal
from ortgen.cli.progress import progress_bar
from ortgen.sources.outputs import replacing
from ortgen.tasks.encoding.encoder import runner_of
from ortgen.tasks.encoding.pooling import Floats

_SUFFIXES = (".jsonl", ".npy")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an embedding model: a hub name, a folder or an .onnx file")
    encoders.add_arguments(parser, "text", "text")
    add(
        "-o", "--output", type=Path, metavar="FILE", help="a .npy array or a .jsonl file (default: JSON Lines, printed)"
    )
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt-name", metavar="NAME", help="put this one of the model's prompts before each text")
    prompts.add_argument("--prompt", metavar="TEXT", help="put this before each text, such as 'query: '")


def main(args: argparse.Namespace) -> None:
    if args.output and args.output.suffix not in _SUFFIXES:
        raise ArgumentError(f"--output must end in {' or '.join(_SUFFIXES)}, but is {args.output}")
    if args.output and not args.output.parent.is_dir():
        raise ArgumentError(f"cannot write {args.output}: there is no folder {args.output.parent}")
    texts = encoders.read_texts(args, "embed")
    if args.file and args.output and args.output.exists() and args.file != "-" and args.output.samefile(args.file):
        raise ArgumentError(f"--output would overwrite {args.file}, which holds the texts")
    encoder = encoders.load(args)
    vectors = np.empty((len(texts), runner_of(encoder).require_embeddings()), np.float32)
    with progress_bar("Embedding", len(texts)) as advance:
        for start in range(0, len(texts), encoders.TEXTS_AT_ONCE):
            some = texts[start : start + encoders.TEXTS_AT_ONCE]
            vectors[start : start + len(some)] = encoder.embed(some, prompt_name=args.prompt_name, prompt=args.prompt)
            advance(len(some))

    if broken := np.count_nonzero(~np.isfinite(vectors).all(axis=1)):
        terminal.note(f"ortgen: warning: the model gave NaN or infinity for {broken} of {len(texts)} texts")
    if args.output is None:
        sys.stdout.writelines(_json_lines(texts, vectors))
        return
    with replacing(args.output) as file:
        if args.output.suffix == ".npy":  # Not np.save, whose error for a failed write does not give the cause.
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(vectors))
            file.write(vectors.data)
        else:
            file.writelines(line.encode() for line in _json_lines(texts, vectors))
    terminal.note(f"Wrote {len(texts)} embeddings of {vectors.shape[1]} dimensions to {args.output}")


def _json_lines(texts: list[str], vectors: Floats) -> Iterator[str]:
    for text, vector in zip(texts, vectors, strict=True):
        embedding = vector.tolist() if np.isfinite(vector).all() else None  # JSON has no NaN.
        yield json.dumps({"text": text, "embedding": embedding}) + "\n"
