"""Server-sent events."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from ortgen.server.errors import FAULT, ApiError, to_api_error
from ortgen.server.json_reply import Json, to_json

KEEP_ALIVE_SECONDS = 5.0
KEEP_ALIVE = ": keep-alive\n\n"
DONE = "data: [DONE]\n\n"

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx holds the events back
]


def event(data: Any, name: str | None = None) -> str:
    """One event. JSON keeps a newline in the model's text from ending it."""
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


async def large_event(data: Json, name: str) -> str:
    """The same, for data that may hold a whole reply's log-probabilities."""
    return f"event: {name}\ndata: {(await to_json(data)).decode()}\n\n"


def _openai_error(error: ApiError) -> str:
    return event(error.for_openai())


class EventStream(Response):
    """Sends events, with a keep-alive comment in every silence.

    The headers wait for the first event, so that an error before it still gets its own status. A later error becomes
    the last event, as `report` writes it.
    """

    def __init__(
        self,
        events: AsyncGenerator[str, None],
        report: Callable[[ApiError], str] = _openai_error,
        keep_alive_seconds: float = KEEP_ALIVE_SECONDS,
    ) -> None:
        super().__init__()
        self._events, self._report = events, report
        self._interval = keep_alive_seconds
        self._last_write = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str) -> None:
            self._last_write = time.monotonic()
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            # Only the loop can notice that the client has left, and asyncio logs each further write until it does.
            await asyncio.sleep(0)

        async with contextlib.aclosing(self._events):
            first = await anext(self._events)
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            await write(first)
            keeping_alive = asyncio.create_task(self._keep_alive(write))
            try:
                async for text in self._events:
                    await write(text)
            except Exception as error:
                fault = to_api_error(error)
                scope[FAULT] = f"{fault.status} within the stream"
                await write(self._report(fault))
            finally:
                keeping_alive.cancel()
            await send({"type": "http.response.body", "body": b""})

    async def _keep_alive(self, write: Callable[[str], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(self._last_write + self._interval - time.monotonic())
            if time.monotonic() >= self._last_write + self._interval:
                await write(KEEP_ALIVE)
