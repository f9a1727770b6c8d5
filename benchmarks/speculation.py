"""Measure speculative decoding against plain decoding, and print a Markdown table.

    python benchmarks/speculation.py MODEL [MODEL ...]    # lookup
    python benchmarks/speculation.py MODEL --draft SMALLER_MODEL

Each figure is the median of alternating runs, and leaves out the prefill. The prose is sampled, with a new seed each
run: a small model's greedy prose soon repeats itself, which would flatter lookup. Exits with 1 if a text differs.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ortgen as og
from suite.decoding import Reply, chat_prompt, compare, generate
from suite.report import table

REPLY_TOKENS = 128

NOTICE = """\
The harbour office will close at noon on Friday so that the floors can be repaired. Boats that arrive after that time \
should tie up at the north quay and leave their papers in the green box beside the crane. Fuel will still be sold \
until six, but only for cash. The ferry to the islands keeps its winter timetable for two more weeks, and passengers \
with bicycles are asked to come twenty minutes early. Dogs must be kept on a lead near the fish market. Anyone who has \
lost a blue rucksack, a ring of keys or a child's yellow coat may collect it from the lighthouse keeper on Monday \
morning. We are sorry for the trouble, and we thank you for your patience."""

CODE = """\
def summarise(orders, rate):
    total = 0
    late = []
    for order in orders:
        if order["status"] == "cancelled":
            continue
        price = order["quantity"] * order["unit_price"]
        if order["country"] != "FR":
            price += order["shipping"]
        total += price * (1 + rate)
        if order["delivered"] > order["promised"]:
            late.append(order["number"])
    average = total / max(len(orders), 1)
    print(f"{len(orders)} orders, {len(late)} late")
    return {"total": total, "average": average, "late": late}"""


@dataclass(frozen=True)
class Task:
    name: str
    question: str
    reply_start: str  # commits a small model to the task
    sampled: bool


TASKS = [
    Task("copy a text", f"Repeat this notice word for word.\n\n{NOTICE}", "The harbour office will", False),
    Task(
        "edit code",
        f"Rename `rate` to `tax`.\n\n```python\n{CODE}\n```",
        "```python\ndef summarise(orders, tax):",
        False,
    ),
    Task("free prose", "Write a story about a lighthouse keeper.", "", True),
]


def reply(model: og.Model, prompt: list[int], task: Task, seed: int, speculation: dict[str, Any]) -> Reply:
    params = og.GeneratorParams(model)
    params.set_search_options(max_new_tokens=REPLY_TOKENS, min_new_tokens=REPLY_TOKENS)
    params.set_search_options(do_sample=task.sampled, temperature=0.8, top_k=50, random_seed=seed)
    params.set_speculative_options(**speculation)
    return generate(model, params, prompt)


def measure(model: og.Model, task: Task, speculation: dict[str, Any], runs: int) -> str:
    prompt = chat_prompt(og.Tokenizer(model), task.question, task.reply_start)
    pairs = [(reply(model, prompt, task, run, {}), reply(model, prompt, task, run, speculation)) for run in range(runs)]
    plain, drafted, gain = compare(pairs)
    accepted, proposed = (
        sum(second.stats[f"draft_tokens_{what}"] for _, second in pairs) / runs for what in ("accepted", "proposed")
    )
    if any(first.tokens != second.tokens for first, second in pairs):
        raise SystemExit(f"{task.name}: speculation changed the text")
    rates = f"{plain:.0f} tokens/s plain, {drafted:.0f} drafted"
    print(f"{task.name}: {rates}; {accepted:.0f} of {proposed:.0f} drafted tokens accepted", file=sys.stderr)
    return f"{gain:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--draft", metavar="MODEL", help="draft with this model in place of lookup")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--precision", help="for a model that has to be converted")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    def load(spec: str) -> og.Model:
        return og.Model(spec, precision=args.precision, threads=args.threads)

    speculation: dict[str, Any] = {"draft_model": load(args.draft)} if args.draft else {"ngram_size": 2}
    rows = []
    for spec in args.models:
        model = load(spec)
        rows.append([Path(spec).name, *(measure(model, task, speculation, args.runs) for task in TASKS)])
    print(table(["model", *(task.name for task in TASKS)], rows))


if __name__ == "__main__":
    main()
