"""Print documents in order of how well they answer a query, with their scores."""

import argparse
import json

import numpy as np

from ortgen.cli import encoders, options
from ortgen.cli.progress import progress_bar
from ortgen.tasks.encoding.runner import best_first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a cross-encoder: a hub name, a folder or an .onnx file")
    parser.add_argument("query", metavar="QUERY")
    encoders.add_arguments(parser, "document", "pair")
    parser.add_argument("--top", type=options.whole_number(1), metavar="N", help="print only the best N")


def main(args: argparse.Namespace) -> None:
    documents = encoders.read_texts(args, "rerank")
    encoder, scores = encoders.load(args), np.empty(len(documents), np.float32)
    with progress_bar("Reranking", len(documents)) as advance:
        for start in range(0, len(documents), encoders.TEXTS_AT_ONCE):
            some = documents[start : start + encoders.TEXTS_AT_ONCE]
            scores[start : start + len(some)] = encoder.rerank(args.query, some)
            advance(len(some))
    for index in best_first(scores)[: args.top]:
        score = float(scores[index]) if np.isfinite(scores[index]) else None  # JSON has no NaN.
        print(json.dumps({"index": index, "score": score, "text": documents[index]}))
