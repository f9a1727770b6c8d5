"""Measure what a JSON schema costs, check every finished reply against it, and print a Markdown table.

    python benchmarks/guidance.py MODEL [MODEL ...]

Each guided reply is followed by an unguided one of the same length, and each figure is the median over those pairs.
The first row of a model takes one pass for each token. In the second, the tokens that the schema dictates share a pass,
as they do in `Pipeline` and the server. The prefill and compiling the grammar are left out.
"""

import argparse
import json
from typing import Any

import jsonschema

import ortgen as og
from suite.decoding import Reply, chat_prompt, compare, generate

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
    valid = sum(map(is_valid, finished))
    return f"{plain:.0f} | {guided:.0f} | {1 - ratio:.1%} | {len(finished)} of {runs} | {valid} of {len(finished)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--precision", help="for a model that has to be converted")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    print("| Model | `enable_ff_tokens` | Plain, tokens/s | With the schema, tokens/s | Cost | Finished | Valid |")
    print("|---|---|---|---|---|---|---|")
    for spec in args.models:
        model = og.Model(spec, precision=args.precision, threads=args.threads)
        for fast_forward in (False, True):
            print(f"| {spec} | {fast_forward} | {measure(model, args.runs, fast_forward)} |", flush=True)


if __name__ == "__main__":
    main()
