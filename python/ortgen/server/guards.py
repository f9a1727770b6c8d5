"""ASGI middleware that stands before every route."""

import asyncio
import hmac
from collections.abc import Collection, Mapping

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ortgen.server.errors import ApiError


def _route_path(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


class RequireApiKey:
    """Refuses requests without `Authorization: Bearer KEY`, except to the open paths."""

    def __init__(self, app: ASGIApp, key: str, open_paths: Collection[str]) -> None:
        self._app = app
        self._key = key.encode()
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not self._admits(scope):
            message = "missing or wrong API key: send the header `Authorization: Bearer KEY`"
            refusal = ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
            await refusal.response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        if _route_path(scope) in self._open_paths:
            return True
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(key.strip().encode("latin-1"), self._key)


class WatchClient:
    """Reads the body, up to a limit, and then cancels the route if the client leaves before the reply is complete."""

    def __init__(self, app: ASGIApp, max_body_bytes: int, by_path: Mapping[str, int]) -> None:
        self._app = app
        self._usual_bytes = max_body_bytes
        self._bytes_by_path = by_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limit = self._bytes_by_path.get(_route_path(scope), self._usual_bytes)
        body = bytearray()
        declared = int(Headers(scope=scope).get("content-length", 0))
        while max(declared, len(body)) <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= limit:
                return await self._answer(scope, bytes(body), receive, send)
        too_large = ApiError(413, f"the request body is over the limit of {limit} bytes")
        return await too_large.response()(scope, receive, send)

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
