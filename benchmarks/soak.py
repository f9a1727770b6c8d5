"""Keep a real `ortgen serve` process busy over loopback, and check its replies and its memory.

    python benchmarks/soak.py MODEL [--requests 20000] [--clients 16] [--tokens 4] [SERVE OPTION ...]

The requests mix chat completions, responses and Anthropic's messages with the two plain routes, whole and streamed,
greedy and seeded. Most have a few tokens, so that the run is over in minutes. One in 40 is longer, and has a schema, a
tool call or a previous response. A fifth are dropped midway. Each reply must equal the one that its request got alone.
Exits with 1 if a reply is wrong or lost, if a dropped request keeps running, or if resident memory passes the warm-up's
peak by more than 20 MiB. Needs Linux.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from serving import TOPICS, serving

Json = dict[str, Any]

MAX_GROWTH_MIB = 20
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
SYSTEM = "You answer in plain words, and you never repeat the question. " * 4
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"], "additionalProperties": False}
FORMATS: dict[str, Json] = {
    CHAT: {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    RESPONSES: {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
}
CALLS: dict[str, Json] = {
    CHAT: {"tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}], "tool_choice": "required"},
    RESPONSES: {"tools": [{"type": "function", "name": "f", "parameters": SCHEMA}], "tool_choice": "required"},
    MESSAGES: {"tools": [{"name": "f", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}},
}
TEXT_FIELDS = {"text", "content", "delta", "arguments", "partial_json", "input"}
LAST_EVENTS = (
    b"data: [DONE]",
    b"event: done",
    b"event: message_stop",
    b"event: response.completed",
    b"event: response.incomplete",
)


@dataclass(frozen=True)
class Question:
    path: str
    body: Json
    after: "Question | None" = None  # whose response this one follows


def make_question(rng: random.Random, path: str, stream: bool, tokens: int, fields: Json) -> Question:
    text = " ".join(f"Tell me about {topic}." for topic in rng.sample(TOPICS, rng.randint(1, 6)))
    user = {"role": "user", "content": text}
    bodies: dict[str, Json] = {
        CHAT: {"messages": [{"role": "system", "content": SYSTEM}, user], "max_tokens": tokens, "stream": stream},
        RESPONSES: {"instructions": SYSTEM, "input": text, "max_output_tokens": tokens, "stream": stream},
        MESSAGES: {"system": SYSTEM, "messages": [user], "max_tokens": tokens, "stream": stream},
        "/v1/completions": {"prompt": SYSTEM + text, "logprobs": 2, "max_tokens": tokens, "stream": stream},
        "/generate": {"prompt": text, "max_tokens": tokens},
    }
    return Question(path, bodies[path] | {"temperature": rng.choice([0, 0.8]), "seed": rng.randrange(1000)} | fields)


def make_questions(tokens: int) -> tuple[list[Question], list[Question]]:
    """The common ones, of up to `tokens` tokens, and the rare ones."""
    rng, forms = random.Random(0), (False, True)
    paths = [CHAT, RESPONSES, MESSAGES] * 6 + ["/v1/completions", "/generate"]
    common = [make_question(rng, path, stream, rng.randint(1, tokens), {}) for path in paths for stream in forms]
    extras = [*FORMATS.items(), *CALLS.items(), (CHAT, {}), ("/generate", {"regex": "[a-z ]{60}"})]
    rare = [make_question(rng, path, stream, 24 + tokens, fields) for path, fields in extras for stream in forms]
    for stream in forms:
        first, second = (make_question(rng, RESPONSES, form, 2 * tokens, {}) for form in (False, stream))
        rare.append(Question(RESPONSES, second.body, after=first))
    return common, rare


def text_in(value: Any) -> str:
    """The generated text and arguments in a reply or an event of any route."""
    if isinstance(value, list):
        return "".join(map(text_in, value))
    if not isinstance(value, dict):
        return ""
    if value.get("error"):
        raise http.client.HTTPException(value["error"])
    return "".join(
        str(item) if name in TEXT_FIELDS and (isinstance(item, str) or name == "input") else text_in(item)
        for name, item in value.items()
    )


def ask(port: int, question: Question, drop: bool = False) -> tuple[str, str]:
    """The reply and its id. With `drop`, what came before hanging up: the start of a stream, or nothing."""
    body = question.body | ({"previous_response_id": ask(port, question.after)[1]} if question.after else {})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("POST", question.path, json.dumps(body))
        if drop and question.path != "/generate" and not body["stream"]:
            time.sleep(0.02)
            return "", ""
        with connection.getresponse() as response:
            if response.status != 200:
                raise http.client.HTTPException(f"{response.status}: {response.read().decode()}")
            if "event-stream" in response.headers["Content-Type"]:
                return read_stream(response, drop), ""
            reply = json.load(response)
            return text_in(reply), reply["id"]


def read_stream(response: http.client.HTTPResponse, drop: bool) -> str:
    text, is_complete = "", False
    for line in response:
        is_complete |= line.startswith(LAST_EVENTS)
        text += text_in(json.loads(line.removeprefix(b"data: "))) if line.startswith(b"data: {") else ""
        if drop and text:
            return text
    if not is_complete:
        raise http.client.HTTPException("the stream has no last event")
    return text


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


def soak(port: int, requests: int, clients: int, tokens: int) -> bool:
    """Prints what happened, and returns whether all was well."""
    common, rare = ([(question, ask(port, question)[0]) for question in kind] for kind in make_questions(tokens))
    if silent := [question for question, reply in common + rare if not reply]:
        raise SystemExit(f"this request's reply is empty, so it would check nothing: {silent[0]}")
    resident: list[float] = []

    def attempt(number: int) -> str:
        rng = random.Random(number)
        (question, expected), drop = rng.choice(rare if rng.random() < 1 / 40 else common), number % 5 == 4
        if number % 50 == 0:
            resident.append(metric(port, "process_resident_memory_bytes") / 2**20)
        try:
            reply, _ = ask(port, question, drop)
        except (OSError, KeyError, http.client.HTTPException) as error:
            print(f"request {number} was lost: {error!r}")
            return "lost"
        if expected.startswith(reply) if drop else reply == expected:
            return "dropped" if drop else "right"
        print(f"request {number} got {reply!r}, not {expected!r}")
        return "wrong"

    with ThreadPoolExecutor(clients) as pool:
        outcomes = list(pool.map(attempt, range(-(requests // 20) - 50, 0)))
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
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=4, help="the most in a common reply")
    arguments, serve_options = parser.parse_known_args()
    # A small store of responses, since filling a large one would look like a leak.
    with serving(arguments.model, ["--store-mib", "1", *serve_options]) as port:
        raise SystemExit(0 if soak(port, arguments.requests, arguments.clients, arguments.tokens) else 1)


if __name__ == "__main__":
    main()
