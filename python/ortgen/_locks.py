"""A lock that a forked process cannot wait on for ever."""

import os
import threading

from ortgen._errors import ArgumentError

IN_USE_AT_FORK = "another thread was using this object when the process was forked: make a new one"


class ForkAwareLock:
    """Re-entrant. If its holder stayed with the parent process, entering it raises ArgumentError."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process = os.getpid()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=self._process == os.getpid()):
            raise ArgumentError(IN_USE_AT_FORK)
        self._process = os.getpid()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
