"""Running the application in this process, under uvicorn."""

import asyncio
import ipaddress
import socket
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn

from ortgen import _os
from ortgen._errors import ArgumentError
from ortgen.server.app import Application

_GOODBYE_SECONDS = 2  # for clients to read the error that ends their streams
_TICKS_PER_SECOND = 10
_MOST_SELECTED_CONNECTIONS = 500


class _BoundedListener(socket.socket):
    """Turns away the connections that would make `select` fail, and the server with it."""

    def __init__(self, family: int, kind: int, protocol: int) -> None:
        super().__init__(family, kind, protocol)
        self._accepted: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if sum(other.fileno() >= 0 for other in self._accepted) >= _MOST_SELECTED_CONNECTIONS:
            connection.close()
            raise ConnectionAbortedError  # asyncio takes that for a client that has left.
        self._accepted.add(connection)
        return connection, address


def bind(host: str, port: int) -> socket.socket:
    """Claim the address, so that a port in use is reported before a model is loaded for it."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns off Nagle's algorithm only where the protocol is given.
        listener = (_BoundedListener if _os.NEEDS_SELECTOR_LOOP else socket.socket)(family, kind, protocol)
        _os.claim_address(listener)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "that is not a host name")
        raise ArgumentError(f"cannot listen on {host} port {port}: {reason}") from None
    return listener


def is_loopback(listener: socket.socket) -> bool:
    """Whether only this machine can reach a socket."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    """The address that a socket is bound to, as a URL."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """SIGTERM (Ctrl-Break on Windows) lets requests finish, for up to `drain_seconds`. Ctrl-C ends them at once."""

    def __init__(self, application: Application, drain_seconds: float, on_ready: Callable[[], None]) -> None:
        # With no log_config, uvicorn's warnings go to the root logger's handlers.
        config = uvicorn.Config(application.asgi, log_config=None, log_level="warning", lifespan="off", ws="none")
        super().__init__(config)
        self._application = application
        self._drain_seconds = drain_seconds
        self._deadline = float("inf")
        self._on_ready = on_ready
        self._between_requests: dict[tuple[Any, Any], float] = {}  # (connection, its last request) -> since when

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        if _os.NEEDS_SELECTOR_LOOP:
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(self.serve(sockets))
        else:
            super().run(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_SECOND == 0:
            self._close_stalled_connections()
        return await super().on_tick(counter)

    def _close_stalled_connections(self) -> None:
        """uvicorn has no limit on the time for a request's headers, or for the rest of a body that was refused."""
        now, known = time.monotonic(), self._between_requests
        requests = [(connection, getattr(connection, "cycle", None)) for connection in self.server_state.connections]
        self._between_requests = {
            key: known.get(key, now) for key in requests if key[1] is None or key[1].response_complete
        }
        for (connection, _), since in self._between_requests.items():
            if now - since >= self._application.read_seconds:
                connection.transport.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._deadline = min(self._deadline, time.monotonic() + (self._drain_seconds if sig == _os.POLITE_STOP else 0))
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        draining = asyncio.create_task(super().shutdown(sockets))
        while not draining.done() and time.monotonic() < self._deadline:
            await asyncio.wait([draining], timeout=0.1)
        self._application.stop()
        await asyncio.wait([draining], timeout=_GOODBYE_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await draining
        self._application.join()
