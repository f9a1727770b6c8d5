"""One line in the log for each request, with none of its text."""

import logging
import time
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ortgen.server.errors import FAULT

_log = logging.getLogger("ortgen.server.access")
_MAX_FIELD_LENGTH = 200


class AccessLog:
    """ASGI middleware. The query is left out, since some clients put a key there."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _log.isEnabledFor(logging.INFO):
            return await self._app(scope, receive, send)
        start, status, note = time.perf_counter(), "-", "the client left"

        async def watch(message: Message) -> None:
            nonlocal status, note
            if message["type"] == "http.response.start":
                status = str(message["status"])
            elif not message.get("more_body"):
                note = ""
            await send(message)

        try:
            return await self._app(scope, receive, watch)
        except Exception:
            status, note = "500", ""
            raise
        finally:
            client = scope["client"][0] if scope.get("client") else "-"
            fields = [_safe(client), scope["method"], _safe(scope["path"]), status]
            fields.append(f"{1000 * (time.perf_counter() - start):.0f} ms")
            if note := scope.get(FAULT) or note:
                fields.append(f"({_safe(note, ' ')})")
            _log.info("%s", " ".join(fields))


def _safe(text: str, also: str = "") -> str:
    """A client's words can neither end the line nor steer a terminal."""
    return quote(text[:_MAX_FIELD_LENGTH], "/:[]" + also, errors="replace")
