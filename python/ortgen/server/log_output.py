"""Printing the server's log, so that a reader who is slow or absent never holds up a request."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

_MOST_WAITING_LINES = 4096
_CLOSING_SECONDS = 1.0


class BackgroundHandler(logging.Handler):
    """Writes on a thread of its own, and drops the lines that would overfill its queue."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        # Not through the stream: a write that never ends would hold its lock, which Python needs in order to exit.
        self._descriptor = stream.fileno()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._is_closing = False
        self._thread = threading.Thread(target=self._write_lines, name="ortgen-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= _MOST_WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            self._lines.put(f"({self._dropped} lines were dropped, because the log was not being read)")
            self._dropped = 0
        self._lines.put(self.format(record))

    def close(self) -> None:
        """Waits a moment for the lines that are still to be written."""
        if not self._is_closing:  # logging closes every handler again at exit.
            self._is_closing = True
            self._lines.put(None)
            self._thread.join(_CLOSING_SECONDS)
        super().close()

    def _write_lines(self) -> None:
        while (line := self._lines.get()) is not None:
            data = f"{line}\n".encode(errors="backslashreplace")
            with contextlib.suppress(OSError):  # The reader has gone, or the disk is full.
                while data:
                    data = data[os.write(self._descriptor, data) :]


@contextlib.contextmanager
def printing_logs(*, access: bool) -> Iterator[None]:
    """Warnings go to standard error. With `access`, a line for each request goes to standard output."""
    with contextlib.ExitStack() as stack:

        def attach(log: logging.Logger, stream: TextIO) -> logging.Handler:
            log.addHandler(handler := stack.enter_context(contextlib.closing(BackgroundHandler(stream))))
            stack.callback(log.removeHandler, handler)
            return handler

        attach(logging.getLogger(), sys.stderr).setLevel(logging.WARNING)
        if access:
            log = logging.getLogger("ortgen.server.access")
            log.setLevel(logging.INFO)
            attach(log, sys.stdout).setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        yield
