"""The bridge between the event loop and a model that answers whole requests."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ortgen.server.errors import queue_full, shutting_down

Result = TypeVar("Result")
Check = Callable[[], None]
"""Raises once nobody waits for the result. Long work calls it between its steps."""

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)


class Worker:
    """A queue, and threads of its own that work through it. `kind`, such as "embedding", names its metrics."""

    def __init__(self, kind: str, registry: CollectorRegistry, max_requests: int, threads: int = 1) -> None:
        self._threads = ThreadPoolExecutor(threads, f"ortgen-{kind}")
        self._max_requests = max_requests
        self._unfinished = 0
        self._stopped = False
        name = f"ortgen_{kind}"
        pending = Gauge(f"{name}_requests_pending", "Requests running or queued", registry=registry)
        pending.set_function(lambda: self._unfinished)
        self._latency = Histogram(f"{name}_seconds", "Queueing and work", buckets=_SECONDS, registry=registry)
        self._outcomes = Counter(f"{name}_requests", "Requests, by how they ended", ["outcome"], registry=registry)
        for outcome in ("done", "cancelled", "failed", "refused"):
            self._outcomes.labels(outcome)

    def is_ready(self) -> bool:
        """Whether a request would be served."""
        return not self._stopped

    async def run(self, work: Callable[[Check], Result]) -> Result:
        """Wait for `work` to have its turn, and return its result. Cancelling this frees its place."""
        abandoned = threading.Event()

        def check() -> None:
            if self._stopped or abandoned.is_set():
                raise shutting_down()

        def start() -> Result:
            check()
            return work(check)

        check()
        self._check_room()
        self._unfinished += 1
        outcome = "failed"
        try:
            with self._latency.time():
                result = await asyncio.wrap_future(self._threads.submit(start))
            outcome = "done"
            return result
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            abandoned.set()
            self._unfinished -= 1
            self._outcomes.labels(outcome).inc()

    def stop(self) -> None:
        """End every request with an error, and take no more."""
        self._stopped = True

    def join(self) -> None:
        """Wait, after `stop`, for the step under way."""
        self._threads.shutdown()

    def _check_room(self) -> None:
        if self._unfinished >= self._max_requests:
            self._outcomes.labels("refused").inc()
            raise queue_full(self._unfinished, self._max_requests, "requests")
