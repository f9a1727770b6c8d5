"""Measure what a JSON schema costs, check every finished reply against it, and print a Markdown table.

    python benchmarks/guidance.py MODEL [MODEL ...]

Each guided reply is followed by an unguided one of the same length, and each figure is the median over those pairs.
With fast-forwarding, the tokens that the schema dictates share a forward pass, as they do in `Pipeline` and the server.
The prefill and compiling the grammar are left out. Exits with 1 if a finished reply does not match the schema.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import jsonschema

import ortgen as og
from suite.decoding import Reply, chat_prompt, compare, generate
from suite.report import table

MAX_TOKENS = 256
QUESTION = "Describe an imaginary book as JSON, with its title, author, year, genre, summary, tags and availability."
PROPERTIES = {
    "title": {"type": "string"},
    "author": {"type": "string", "maxLength": 40},
    "year": {"type": "integer", "minimum": 1500, "maximum": 2100},
    "genre": {"enum": ["fiction", "history", "poetry", "science"]},
    "summary": {"type": "string"},
    "tags": {"type": "array", "items": {"type": "string", "pattern": "^[a-z ]{2,20}$"}, "maxItems": 4},
    "available": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES), "additionalProperties": False}


def sampling(model: og.Model, seed: int, **options: Any) -> og.GeneratorParams:
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=True, temperature=0.8, top_k=50, random_seed=seed, **options)
    return params


def pair(model: og.Model, prompt: list[int], seed: int, fast_forward: bool) -> tuple[Reply, Reply]:
    params = sampling(model, seed, max_new_tokens=MAX_TOKENS)
    params.set_guidance("json_schema", SCHEMA, enable_ff_tokens=fast_forward)
    guided = generate(model, params, prompt)
    length = len(guided.tokens)
    return generate(model, sampling(model, seed, max_new_tokens=length, min_new_tokens=length), prompt), guided


def is_valid(text: str) -> bool:
    try:
        jsonschema.validate(json.loads(text), SCHEMA)
    except (json.JSONDecodeError, jsonschema.ValidationError):
        return False
    return True


def measure(model: og.Model, runs: int, fast_forward: bool) -> str:
    tokenizer = og.Tokenizer(model)
    pairs = [pair(model, chat_prompt(tokenizer, QUESTION), seed, fast_forward) for seed in range(runs)]
    plain, guided, ratio = compare(pairs)
    finished = [tokenizer.decode(reply.tokens) for _, reply in pairs if len(reply.tokens) < MAX_TOKENS]
    if not finished or not all(map(is_valid, finished)):
        raise SystemExit(f"no reply finished, or one does not match the schema: {finished}")
    print(f"{plain:.0f} tokens/s plain, {guided:.0f} guided; {len(finished)} of {runs} finished", file=sys.stderr)
    return f"{ratio - 1:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--precision", help="for a model that has to be converted")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    rows = []
    for spec in args.models:
        model = og.Model(spec, precision=args.precision, threads=args.threads)
        rows.append([Path(spec).name, *(measure(model, args.runs, fast_forward) for fast_forward in (False, True))])
    print(table(["model", "token by token", "with fast-forwarding"], rows))


if __name__ == "__main__":
    main()
