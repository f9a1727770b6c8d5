"""Clients that leave or dawdle, a full queue, and shutting down."""

import asyncio
import contextlib
import json
import re
import socket

import anthropic
import openai
import pytest
import uvicorn

from ortgen.cli import main
from ortgen.server.process import bind
from ortgen.server.sse import KEEP_ALIVE, EventStream
from support.server import USER, serve, wait_until
from support.system import interrupt, terminate, windows_only

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, of plain completions

ENDLESS = {"prompt": "Hello", "max_tokens": 60_000, "min_tokens": 60_000}
CANCELLED = 'generations_total{outcome="cancelled"}'


def in_flight(server):
    return server.metric("generations_running") + server.metric("generations_waiting")


@pytest.mark.parametrize(
    "path, fields", [("/generate", {}), ("/v1/completions", {}), ("/v1/completions", {"stream": True, "n": 2})]
)
def test_a_client_that_leaves_frees_its_work(server, path, fields):
    cancelled, count = server.metric(CANCELLED), fields.get("n", 1)
    connection = server.send("POST", path, ENDLESS | fields)
    wait_until(lambda: server.metric("generations_running") == count)
    connection.close()
    wait_until(lambda: in_flight(server) == 0)
    assert server.metric(CANCELLED) == cancelled + count


def test_a_full_queue_is_a_429_until_queued_clients_leave(server):
    connections = [server.send("POST", "/v1/completions", ENDLESS | {"n": 12}) for _ in range(2)]
    wait_until(lambda: in_flight(server) == 24)
    assert server.metric("generations_waiting") > 0
    with pytest.raises(openai.RateLimitError, match="24 of 24"):
        server.client.completions.create(model="any", prompt="Hello", stream=True)
    for connection in connections:
        connection.close()
    wait_until(lambda: in_flight(server) == 0)
    assert server.client.completions.create(model="any", prompt="Hello").choices


def test_a_reader_that_reads_nothing_stalls_nobody(server):
    # Megabytes, which is more than the sockets hold.
    unread = {"prompt": "Hello", "max_tokens": 1000, "min_tokens": 1000, "logprobs": 20, "n": 8, "stream": True}
    finished = server.metric("time_to_first_token_seconds_count")
    connection = server.send("POST", "/v1/completions", unread)
    wait_until(lambda: server.metric("time_to_first_token_seconds_count") == finished + 8)
    assert server.client.completions.create(model="any", prompt="Hello").choices
    assert connection.getresponse().read().count(b'"finish_reason":"length"') == 8
    connection.close()


def test_sigterm_lets_requests_finish_and_sigint_ends_the_rest(served_model):
    with serve(served_model) as server:
        endless = server.send("POST", "/generate", ENDLESS).getresponse()
        short = server.send("POST", "/generate", ENDLESS | {"max_tokens": 2000, "min_tokens": 2000}).getresponse()
        terminate(server.process)
        assert b'"tokens_out":2000' in short.read()
        interrupt(server.process)
        last_event = endless.read().decode().rpartition("data: ")[2]
        assert json.loads(last_event)["error"]["message"] == "the server is shutting down"
        assert server.process.wait(60) == 0


def test_each_client_raises_an_error_that_ends_its_stream(served_model):
    endless = {"model": "any", "stream": True, "extra_body": {"min_tokens": 60_000}}
    with serve(served_model) as server:
        streams = [
            server.client.chat.completions.create(messages=[USER], **endless),
            server.client.responses.create(input=[USER], **endless),
            server.anthropic.messages.create(messages=[USER], max_tokens=60_000, **endless),
        ]
        interrupt(server.process)
        for stream in streams:
            with pytest.raises((openai.APIError, anthropic.APIStatusError), match="the server is shutting down"):
                list(stream)
        assert server.process.wait(60) == 0


@windows_only
def test_more_connections_than_select_takes_are_turned_away(served_model):
    with serve(served_model) as server:
        with contextlib.ExitStack() as stack:
            clients = [
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)) for _ in range(530)
            ]
            assert clients[-1].recv(1) == b""
            clients[0].sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert clients[0].recv(12) == b"HTTP/1.1 200"

        def answers():
            with contextlib.suppress(ConnectionError):
                return server.fetch("GET", "/health")[0] == 200

        wait_until(answers)


def test_a_port_in_use_and_an_empty_key_are_one_line_each(server, served_model, capsys):
    assert main(["serve", str(served_model), "--port", str(server.port)]) == 1
    assert main(["serve", str(served_model), "--port", "0", "--api-key", ""]) == 1
    port_error, key_error = capsys.readouterr().err.splitlines()
    assert re.search(f"port {server.port}: (Address already in use|Only one usage|Windows Error 0x2740)", port_error)
    assert "API key is empty" in key_error


def test_silence_is_filled_with_keep_alives():
    written = []

    async def events():
        yield "first"
        while KEEP_ALIVE not in written:
            await asyncio.sleep(0.001)
        yield "last"

    async def send(message):
        written.append(message.get("body", b"").decode())

    asyncio.run(asyncio.wait_for(EventStream(events(), keep_alive_seconds=0.01)({}, None, send), 60))
    assert "".join(written).replace(KEEP_ALIVE, "") == "firstlast"


def test_a_burst_of_events_for_a_client_that_has_left_logs_nothing(caplog):
    listener = bind("127.0.0.1", 0)
    listener.listen()
    client = socket.create_connection(listener.getsockname())
    client.sendall(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")

    async def events():
        yield "first"
        client.close()  # with the reply unread, which resets the connection
        for _ in range(50):
            yield "more"
        server.should_exit = True

    server = uvicorn.Server(uvicorn.Config(EventStream(events()), loop="asyncio", lifespan="off", log_config=None))
    server.run([listener])
    assert caplog.messages == []
