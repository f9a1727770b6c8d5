"""Measure a real `ortgen serve` process over loopback: concurrent clients, and a shared prefix.

    python benchmarks/serving.py MODEL [MODEL ...]

Lookup speculation is off and the end token is banned, so no figure depends on what the model says. Each figure is the
median of alternating runs. The clients share the machine with the server. Exits with 1 if sharing changes a reply.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from suite.report import table

TOPICS = ["the sea", "volcanoes", "bread", "chess", "the moon", "honey bees", "bridges", "old maps"]
REPLY_TOKENS = 128
PREFIX_TOKENS = 1000
SUFFIX_TOKENS = 16


@contextlib.contextmanager
def serving(model: str, options: list[str]) -> Iterator[int]:
    """Yields the port of a server for the model."""
    command = [sys.executable, "-m", "ortgen", "serve", model, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or []:
                if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    yield int(address[1])
                    return
                print(line, end="", file=sys.stderr)
            raise SystemExit(f"the server for {model} did not start")
        finally:
            server.terminate()


def stream(port: int, body: dict[str, Any]) -> list[dict[str, Any]]:
    """The chunks of one streamed completion; the last has the usage."""
    body = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0} | body
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        response = connection.getresponse()
        data = response.read()
    if response.status != 200:
        raise SystemExit(f"the server answered {response.status}: {data.decode()}")
    return [json.loads(line.removeprefix(b"data: ")) for line in data.splitlines() if line.startswith(b"data: {")]


def total_rate(port: int, clients: int) -> tuple[float, list[str]]:
    """Tokens a second over one reply for each topic, and the replies."""

    def ask(topic: str) -> list[dict[str, Any]]:
        prompt = f"Here is what I know about {topic}."
        return stream(port, {"prompt": prompt, "max_tokens": REPLY_TOKENS, "min_tokens": REPLY_TOKENS})

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(ask, TOPICS))
    rate = sum(chunks[-1]["usage"]["completion_tokens"] for chunks in replies) / (time.perf_counter() - start)
    return rate, ["".join(chunk["choices"][0]["text"] for chunk in chunks[:-1]) for chunks in replies]


def first_token_ms(port: int, prompt: list[int]) -> float:
    """The time to a reply of one token."""
    start = time.perf_counter()
    stream(port, {"prompt": prompt, "max_tokens": 1})
    return 1000 * (time.perf_counter() - start)


def measure(port: int, runs: int) -> list[float]:
    """The rates of one client and of eight, and the first token's milliseconds without a cached prefix and with one."""
    rng = random.Random(0)
    total_rate(port, len(TOPICS))  # to warm up
    figures: dict[str, list[float]] = {"alone": [], "together": [], "cold_ms": [], "warm_ms": []}
    for _ in range(runs):
        (rate_alone, texts_alone), (rate_together, texts) = total_rate(port, 1), total_rate(port, len(TOPICS))
        figures["alone"].append(rate_alone)
        figures["together"].append(rate_together)
        if texts != texts_alone:
            raise SystemExit("clients got other texts together than alone")
        prefix = rng.choices(range(100, 20_000), k=PREFIX_TOKENS)
        for times in (figures["cold_ms"], figures["warm_ms"]):
            times.append(first_token_ms(port, prefix + rng.choices(range(100, 20_000), k=SUFFIX_TOKENS)))
    return [statistics.median(values) for values in figures.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--precision", help="for a model that has to be converted")
    parser.add_argument("--threads")
    args = parser.parse_args()
    options = [f"--{name}={value}" for name in ("precision", "threads") if (value := getattr(args, name))]

    rows = []
    for model in args.models:
        with serving(model, ["--no-lookup", *options]) as port:
            alone, together, cold, warm = measure(port, args.runs)
        rates = [f"{alone:,.0f}", f"{together:,.0f}", f"{together / alone:.1f}x"]
        rows.append([Path(model).name, *rates, f"{cold:,.0f}", f"{warm:,.0f}", f"{cold / warm:.0f}x"])
    print(table(["model", "1 client", "8 clients", "gain", "first token, ms", "with the prefix cached", "gain"], rows))


if __name__ == "__main__":
    main()
