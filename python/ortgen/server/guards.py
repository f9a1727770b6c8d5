"""ASGI middleware that stands before every route."""

import asyncio
import hmac
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ortgen.server import limits
from ortgen.server.errors import ApiError, route_path


class RequireApiKey:
    """Refuses requests without `Authorization: Bearer KEY` or `x-api-key: KEY`, except to the open paths."""

    def __init__(self, app: ASGIApp, key: str, open_paths: Collection[str]) -> None:
        self._app = app
        self._key = key.encode()
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._admits(scope):
            message = "missing or wrong API key: send the header `Authorization: Bearer KEY` or `x-api-key: KEY`"
            refusal = ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
            await refusal.response(scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        if route_path(scope) in self._open_paths:
            return True
        headers = Headers(scope=scope)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        keys = (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        return any(hmac.compare_digest(key.encode("latin-1").strip(), self._key) for key in keys)


class WatchClient:
    """Reads the body, within limits, and then cancels the route if the client leaves before the reply is complete."""

    def __init__(self, app: ASGIApp, read_seconds: float, takes_images: bool = False) -> None:
        self._app = app
        self._read_seconds = read_seconds
        with_images = dict.fromkeys(
            limits.CONVERSATION_PATHS if takes_images else (), limits.MAX_BODY_BYTES_WITH_IMAGES
        )
        self._body_limits = limits.BODY_BYTES_BY_PATH | with_images

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            body = await self._read(scope, receive)
        except ApiError as error:
            return await error.response(scope)(scope, receive, send)
        return None if body is None else await self._answer(scope, body, receive, send)

    async def _read(self, scope: Scope, receive: Receive) -> bytes | None:
        """The body, or None if the client has left. Neither a pause nor a trickle may last for ever."""
        limit = self._body_limits.get(route_path(scope), limits.MAX_BODY_BYTES)
        declared = int(Headers(scope=scope).get("content-length", 0))
        now = asyncio.get_running_loop().time
        body, start = bytearray(), now()
        while max(declared, len(body)) <= limit:
            due = start + len(body) / limits.LEAST_BYTES_PER_SECOND
            try:
                async with asyncio.timeout_at(min(now(), due) + self._read_seconds):
                    message = await receive()
            except TimeoutError:
                problem = f"the request body came too slowly: {len(body)} bytes in {now() - start:.0f} s"
                raise ApiError(408, problem, headers={"Connection": "close"}) from None
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= limit:
                return bytes(body)
        raise ApiError(413, f"the request body is over the limit of {limit} bytes")

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        route = asyncio.ensure_future(self._app(scope, messages.get, send))
        departure = asyncio.ensure_future(receive())  # after the body, only a disconnection can come
        try:
            await asyncio.wait([route, departure], return_when=asyncio.FIRST_COMPLETED)
            if route.done():
                route.result()
        finally:
            route.cancel()
            departure.cancel()
            await asyncio.gather(route, departure, return_exceptions=True)
