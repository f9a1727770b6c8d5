"""Keep a real `ortgen serve` process busy over loopback, and check its replies and its memory.

    python benchmarks/soak.py MODEL [--requests 2000] [--clients 16] [SERVE OPTION ...]

The requests mix the three generating routes, greedy and seeded sampling, constraints and shared prefixes. A fifth are
dropped midway. Each reply must equal the one that its request got alone. Exits with 1 if a reply is wrong or lost, if
a dropped request keeps running, or if resident memory passes the warm-up's peak by more than 20 MiB. Needs Linux.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from serving import TOPICS, serving

KINDS_OF_REQUEST = 60
MAX_GROWTH_MIB = 20
SYSTEM = "You answer in plain words, and you never repeat the question. " * 4
CONSTRAINTS: list[dict[str, Any]] = [{}, {}, {}, {"regex": "[a-z ]{60}"}, {"response_format": {"type": "json_object"}}]


@dataclass(frozen=True)
class Question:
    path: str
    body: dict[str, Any]


def make_question(rng: random.Random) -> Question:
    text = " ".join(f"Tell me about {topic}." for topic in rng.sample(TOPICS, rng.randint(1, 6)))
    body = {"max_tokens": rng.randint(8, 32), "temperature": rng.choice([0, 0.8]), "seed": rng.randrange(1000)}
    body |= rng.choice(CONSTRAINTS)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
    return rng.choice(
        [
            Question("/v1/completions", body | {"prompt": text, "stream": True}),
            Question("/v1/completions", body | {"prompt": SYSTEM + text, "logprobs": 2}),
            Question("/v1/chat/completions", body | {"messages": messages, "stream": True}),
            Question("/v1/chat/completions", body | {"messages": messages[1:]}),
            Question("/generate", body | {"prompt": text}),
        ]
    )


def text_of(data: bytes) -> str:
    """The generated text in a reply or event of the OpenAI routes."""
    choice = json.loads(data)["choices"][0]
    return str(choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content") or "")


def read_pieces(response: http.client.HTTPResponse, path: str) -> Iterator[str]:
    if response.status != 200:
        raise http.client.HTTPException(f"{response.status}: {response.read().decode()}")
    if "event-stream" not in response.headers["Content-Type"]:
        yield text_of(response.read())
        return
    for line in response:
        if line.startswith(b"data: {"):
            data = line.removeprefix(b"data: ")
            yield json.loads(data).get("text", "") if path == "/generate" else text_of(data)


def ask(port: int, question: Question, drop: bool = False) -> str:
    """The reply. With `drop`, what came before hanging up: the start of a stream, or nothing."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("POST", question.path, json.dumps(question.body))
        if drop and question.path != "/generate" and not question.body.get("stream"):
            time.sleep(0.02)
            return ""
        with connection.getresponse() as response:
            return "".join(itertools.islice(read_pieces(response, question.path), 3 if drop else None))


def metric(port: int, name: str) -> float:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("GET", "/metrics")
        return float(re.findall(rf"^{name} (\S+)$", connection.getresponse().read().decode(), re.M)[0])


def becomes_idle(port: int) -> bool:
    for _ in range(100):
        if metric(port, "ortgen_generations_running") + metric(port, "ortgen_generations_waiting") == 0:
            return True
        time.sleep(0.1)
    return False


def soak(port: int, requests: int, clients: int) -> bool:
    """Prints what happened, and returns whether all was well."""
    rng = random.Random(0)
    questions = [make_question(rng) for _ in range(KINDS_OF_REQUEST)]
    answered = [(question, ask(port, question)) for question in questions]
    resident: list[float] = []

    def attempt(number: int) -> str:
        (question, expected), drop = random.Random(number).choice(answered), number % 5 == 4
        if number % 10 == 0:
            resident.append(metric(port, "process_resident_memory_bytes") / 2**20)
        try:
            reply = ask(port, question, drop)
        except (OSError, KeyError, http.client.HTTPException) as error:
            print(f"request {number} was lost: {error!r}")
            return "lost"
        if expected.startswith(reply) if drop else reply == expected:
            return "dropped" if drop else "right"
        print(f"request {number} got {reply!r}, not {expected!r}")
        return "wrong"

    with ThreadPoolExecutor(clients) as pool:
        outcomes = list(pool.map(attempt, range(-(requests // 10) - 10, 0)))
        warm, start = max(resident), time.perf_counter()
        resident.clear()
        measured = list(pool.map(attempt, range(requests)))
    counts = ", ".join(f"{measured.count(kind)} {kind}" for kind in ("right", "dropped", "wrong", "lost"))
    print(f"{requests} requests from {clients} clients in {time.perf_counter() - start:.0f} s: {counts}")
    print(f"resident MiB: peak {warm:.1f} in warm-up, peak {max(resident):.1f} after it, {resident[-1]:.1f} at the end")
    if not (idle := becomes_idle(port)):
        print("requests are still running with no client")
    return idle and {*outcomes, *measured} <= {"right", "dropped"} and max(resident) - warm <= MAX_GROWTH_MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=16)
    arguments, serve_options = parser.parse_known_args()
    with serving(arguments.model, serve_options) as port:
        raise SystemExit(0 if soak(port, arguments.requests, arguments.clients) else 1)


if __name__ == "__main__":
    main()
