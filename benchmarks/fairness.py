"""Measure how much one client of a real `ortgen serve` process slows another, over loopback.

    python benchmarks/fairness.py MODEL [--prompt-tokens 8000] [--runs 5] [SERVE OPTION ...]

Prompts are random, lookup speculation is off and the end token is banned, so no figure depends on a cache or on what
the model says. Exits with 1 if a ratio is over its limit.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from serving import serving, stream
from soak import becomes_idle
from suite.report import table

SHORT_TOKENS = 20  # of the short request's prompt, and of its reply
ENDLESS = 4000
USUAL_GAPS = 64

_random = random.Random(0)


class Figure(NamedTuple):
    name: str
    alone: float  # seconds
    beside: float
    limit: float  # of the ratio

    @property
    def ratio(self) -> float:
        return self.beside / self.alone


def prompt(length: int) -> list[int]:
    return _random.choices(range(100, 20_000), k=length)


def seconds_for(port: int, prompt_tokens: int, reply_tokens: int) -> float:
    start = time.perf_counter()
    stream(port, {"prompt": prompt(prompt_tokens), "max_tokens": reply_tokens, "min_tokens": reply_tokens})
    return time.perf_counter() - start


@contextlib.contextmanager
def running(port: int, fields: dict[str, Any]) -> Iterator[http.client.HTTPResponse]:
    """A streamed completion that goes on until the block ends."""
    body = {"stream": True, "max_tokens": ENDLESS, "min_tokens": ENDLESS, "seed": 0} | fields
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        with connection.getresponse() as response:
            if response.status != 200:
                raise SystemExit(f"the server answered {response.status}: {response.read().decode()}")
            yield response
    if not becomes_idle(port):
        raise SystemExit("a request is still running with no client")


def short_requests(port: int, runs: int) -> list[Figure]:
    """The slowest of several in a row, from when the large request is still reading its prompts."""
    alone = statistics.median(seconds_for(port, SHORT_TOKENS, SHORT_TOKENS) for _ in range(runs + 1))
    others: dict[str, dict[str, Any]] = {
        "n=16": {"prompt": prompt(SHORT_TOKENS), "n": 16},
        "a list of 64 prompts": {"prompt": [prompt(SHORT_TOKENS) for _ in range(64)]},
    }
    figures = []
    for name, fields in others.items():
        with running(port, fields):
            slowest = max(seconds_for(port, SHORT_TOKENS, SHORT_TOKENS) for _ in range(runs))
        figures.append(Figure(f"A short request, beside {name}", alone, slowest, 10))
    return figures


def long_prompt(port: int, tokens: int) -> list[Figure]:
    """A stream's gaps while a long prompt is read, and what the stream costs that prompt."""
    alone = seconds_for(port, tokens, 1)
    # With logprobs, a token is an event even if it is only part of a character.
    with running(port, {"prompt": prompt(SHORT_TOKENS), "logprobs": 0}) as response, ThreadPoolExecutor(1) as pool:
        arrivals = (time.perf_counter() for line in response if line.startswith(b"data: {"))
        gaps = (later - earlier for earlier, later in itertools.pairwise(arrivals))
        usual = statistics.median(itertools.islice(gaps, USUAL_GAPS))
        reading, longest = pool.submit(seconds_for, port, tokens, 1), 0.0
        while not reading.done():
            longest = max(longest, next(gaps))
    return [
        Figure(f"A stream's usual gap, and its longest beside a prompt of {tokens:,} tokens", usual, longest, 25),
        Figure("That prompt, beside the stream", alone, reading.result(), 1.5),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--prompt-tokens", type=int, default=8000)
    parser.add_argument("--runs", type=int, default=5, help="of each case; a long prompt's median is shown")
    arguments, serve_options = parser.parse_known_args()
    with serving(arguments.model, ["--no-lookup", *serve_options]) as port:
        figures = short_requests(port, arguments.runs)
        rounds = [long_prompt(port, arguments.prompt_tokens) for _ in range(arguments.runs)]
    figures += [sorted(runs, key=lambda figure: figure.ratio)[len(runs) // 2] for runs in zip(*rounds, strict=True)]
    rows = [
        [name, f"{1000 * alone:,.1f} ms", f"{1000 * beside:,.1f} ms", f"{beside / alone:.2f}x", f"{limit}x"]
        for name, alone, beside, limit in figures
    ]
    print(table(["case", "alone", "together", "ratio", "limit"], rows))
    raise SystemExit(0 if all(figure.ratio <= figure.limit for figure in figures) else 1)


if __name__ == "__main__":
    main()
