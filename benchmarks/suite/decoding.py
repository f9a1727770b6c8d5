"""Timing two ways of generating the same reply, in turns."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import ortgen as og


@dataclass(frozen=True)
class Reply:
    tokens: list[int]
    rate: float  # tokens a second, after the first
    stats: dict[str, float]


def chat_prompt(tokenizer: og.Tokenizer, question: str, reply_start: str = "") -> list[int]:
    text = tokenizer.apply_chat_template([{"role": "user", "content": question}])
    return list(tokenizer.encode(text + reply_start))


def generate(model: og.Model, params: og.GeneratorParams, prompt: list[int]) -> Reply:
    generator = og.Generator(model, params)
    generator.append_tokens(prompt)
    generator.generate_next_token()
    start, steps = time.perf_counter(), 0
    while not generator.is_done():
        generator.generate_next_token()
        steps += 1
    rate = steps / (time.perf_counter() - start)
    return Reply(generator.get_sequence(0)[len(prompt) :].tolist(), rate, generator.get_speculative_stats())


def compare(pairs: Sequence[tuple[Reply, Reply]]) -> tuple[float, float, float]:
    """The median rate of each side, and the median of the second's rate over the first's."""
    return (
        statistics.median(first.rate for first, _ in pairs),
        statistics.median(second.rate for _, second in pairs),
        statistics.median(second.rate / first.rate for first, second in pairs),
    )
