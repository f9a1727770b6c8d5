"""A server with a short context and the options that are off by default, beside one without them."""

import contextlib
import json
import re
import socket

import openai
import pytest

from ortgen.cli import main
from support.server import ASSISTANT, SYSTEM, USER, chat_reply, make_served_model, serve, wait_until
from support.system import terminate

CONTEXT = 256
ORIGIN = "http://localhost:3000"
LONG_CHAT = [SYSTEM, *[USER, ASSISTANT] * 40, USER]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    options = ["--truncate", "--cors-origin", ORIGIN + "/", "--read-seconds", "1", "--store-mib", "1"]
    options += ["--max-batch-size", "2", "--pass-budget", "8"]
    with serve(make_served_model(tmp_path_factory.mktemp("small"), CONTEXT), *options, key="secret") as endpoint:
        yield endpoint


def test_the_models_have_their_context_length(small):
    [model] = small.client.models.list()
    assert model.context_length == model.max_model_len == CONTEXT


def test_the_oldest_turns_are_dropped_in_every_protocol(small):
    reply = chat_reply(small, LONG_CHAT)
    text, tokens = reply.choices[0].message.content, reply.usage.prompt_tokens
    tails = ([SYSTEM, *LONG_CHAT[-count:]] for count in range(1, len(LONG_CHAT), 2))
    kept = next(
        tail for tail in tails if small.anthropic.messages.count_tokens(model="", messages=tail).input_tokens >= tokens
    )
    assert len(kept) > 2 and tokens <= CONTEXT - 20
    assert chat_reply(small, kept, extra_body={"truncation": "disabled"}).choices == reply.choices
    response = small.client.responses.create(model="any", input=LONG_CHAT, max_output_tokens=20, temperature=0)
    message = small.anthropic.messages.create(
        model="", messages=LONG_CHAT, max_tokens=20, extra_body={"temperature": 0}
    )
    assert (response.output_text, response.truncation, message.content[0].text) == (text, "auto", text)


def test_a_request_may_choose_whether_turns_are_dropped(small, server):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat_reply(small, LONG_CHAT, extra_body={"truncation": "disabled"})
    assert refusal.value.code == "context_length_exceeded"
    messages = [USER | {"content": "x " * 70_000}, ASSISTANT, USER]
    with pytest.raises(openai.BadRequestError):
        chat_reply(server, messages)
    assert chat_reply(server, messages, extra_body={"truncation": "auto"}).choices == chat_reply(server, [USER]).choices


def test_anthropics_clients_are_told_that_the_context_ran_out(small):
    message = small.anthropic.messages.create(model="", messages=[USER], max_tokens=999, extra_body={"min_tokens": 999})
    assert message.stop_reason == "model_context_window_exceeded"


@pytest.mark.parametrize("path", ["/v1/completions", "/generate", "/v1/chat/completions"])
def test_a_huge_prompt_is_refused_without_being_counted(small, path):
    text = "word " * 400_000
    body = {"messages": [USER | {"content": text}]} if "chat" in path else {"prompt": text}
    status, reply = small.fetch("POST", path, body)
    error = json.loads(reply)["error"]
    assert (status, error["code"]) == (400, "context_length_exceeded")
    assert not re.search(r"\d{6}", error["message"])


def test_stored_responses_stay_within_their_memory(small):
    def respond(**options):
        return small.client.responses.create(model="any", input="Hello", max_output_tokens=1, **options)

    first, *_, last = (respond(metadata={"filler": "x" * 300_000}) for _ in range(4))
    assert 900_000 < small.metric("stored_responses_bytes") <= 1 << 20
    assert respond(metadata={"filler": "x" * (1 << 20)}).store is False
    assert respond(previous_response_id=last.id).store is True
    with pytest.raises(openai.BadRequestError, match="latest 1 MiB"):
        respond(previous_response_id=first.id)


def test_the_batch_size_is_a_setting(served_model):
    # Each prompt soon gives up its place, but the whole list outlasts the test.
    prompts = {"prompt": ["a"] * 200, "max_tokens": 4000, "min_tokens": 4000}
    with (
        serve(served_model, "--max-batch-size", "2") as server,
        contextlib.closing(server.send("POST", "/v1/completions", prompts)),
    ):
        assert wait_until(lambda: server.metric("generations_running")) <= 2
        assert chat_reply(server, [USER]).choices
        assert server.metric("generations_waiting") > 0  # So that reply did not wait for the list.


def test_only_a_named_origin_may_call_from_a_browser(small, server):
    def allowed(endpoint, method, origin, **headers):
        with contextlib.closing(
            endpoint.send(method, "/v1/messages", None, {"Origin": origin} | headers)
        ) as connection:
            response = connection.getresponse()
            return response.status, response.headers["Access-Control-Allow-Origin"]

    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    assert allowed(small, "OPTIONS", ORIGIN, **preflight) == (200, ORIGIN)
    assert allowed(small, "POST", ORIGIN) == (401, ORIGIN)
    assert allowed(small, "OPTIONS", "http://localhost:3001", **preflight) == (400, None)
    assert allowed(server, "OPTIONS", ORIGIN, **preflight) == (401, None)


def test_an_origin_with_a_path_is_refused(capsys):
    with contextlib.suppress(SystemExit):
        main(["serve", "--cors-origin", ORIGIN + "/app"])
    assert "expected an origin" in capsys.readouterr().err


def test_requests_that_never_finish_are_ended(small):
    head = b"POST /generate HTTP/1.1\r\nHost: here\r\n"
    body = b"Content-Length: 1000\r\n\r\n{"
    starts = {b"": b"", head: b"", head + b"x-api-key: secret\r\n" + body: b"408", head + body: b"401"}
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", small.port), 60)) for _ in starts]
        for client, start in zip(clients, starts, strict=True):
            client.sendall(start)
        replies = [stack.enter_context(client.makefile("rb")).read() for client in clients]  # until it is closed
    assert [reply[9:12] for reply in replies] == list(starts.values())


def test_each_request_is_logged_without_its_text(small):
    before = small.log.stat().st_size
    small.fetch("POST", "/generate?key=private", {"prompt": "private", "max_tokens": 1})
    small.fetch("POST", "/v1/chat/completions", {"messages": [USER], "temperature": "private"})
    small.fetch("GET", "/no%0Athing%1B")
    endings = [
        r"POST /generate 200 \d+ ms",
        r"completions 400 \d+ ms \(temperature\)",
        r"GET /no%0Athing%1B 404 \d+ ms",
    ]
    log = wait_until(
        lambda: "404" in (text := small.log.read_text(encoding="utf-8")[before:]) and "%1B" in text and text
    )
    assert all(re.search(f"{ending}$", log, re.M) for ending in endings) and "private" not in log


def test_the_access_log_can_be_turned_off(served_model):
    with serve(served_model, "--no-access-log") as quiet, quiet.log.open() as log:
        assert quiet.fetch("GET", "/v1/models")[0] == 200
        terminate(quiet.process)  # It writes every waiting line before it ends.
        assert (quiet.process.wait(60), log.read()) == (0, "")
