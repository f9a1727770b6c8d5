"""The bridge between the event loop and a text model, which runs on a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncGenerator

from prometheus_client import CollectorRegistry

from ortgen._errors import ArgumentError
from ortgen.server.errors import ApiError, queue_full, shutting_down
from ortgen.server.metrics import TextMetrics
from ortgen.tasks.text.batcher import PreparedJob
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.pipeline import Pipeline, batcher_of
from ortgen.tasks.text.prompts import Prompt

_Inbox = asyncio.Queue[Update | Exception]


class TextService:
    """Loads the model. Its methods are for one event loop, and none of them waits on the model."""

    def __init__(self, pipeline: Pipeline, registry: CollectorRegistry, max_requests: int) -> None:
        self.id = pipeline.id
        self._batcher = batcher_of(pipeline)
        self.model, self.tokenizer = self._batcher.model, self._batcher.tokenizer
        self.max_tokens = self._batcher.max_tokens
        self._max_requests = max_requests
        self._metrics = TextMetrics(self._batcher.engine, registry)
        # An inbox has no bound, so a slow reader holds up nobody; the job's token limit bounds it.
        self._unfinished: dict[PreparedJob, _Inbox] = {}
        self._outbox: list[tuple[PreparedJob, Update | Exception]] = []  # the model's thread's alone
        self._loop: asyncio.AbstractEventLoop | None = None
        self._wake = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name="ortgen-engine", daemon=True)
        self._thread.start()

    def is_ready(self) -> bool:
        """Whether a request would be served."""
        return not self._stopped and self._thread.is_alive()

    def check_room(self, count: int) -> None:
        """Raise ApiError unless `count` more generations fit in the queue."""
        if not self.is_ready():
            raise shutting_down()
        if count > self._max_requests:
            raise ApiError(400, f"the request asks for {count} generations; the limit is {self._max_requests}")
        if len(self._unfinished) + count > self._max_requests:
            self._metrics.count("refused")
            raise queue_full(len(self._unfinished), self._max_requests, "generations")

    def check_length(self, prompt: Prompt) -> None:
        """Raise ApiError, with the code that clients look for, unless a reply has room after the prompt."""
        try:
            self._batcher.check_length(prompt)
        except ArgumentError as error:
            raise ApiError(400, str(error), code="context_length_exceeded") from None

    async def prepare(self, job: Job) -> PreparedJob:
        """Check a job and compile its grammar."""
        self.check_length(job.prompt)
        return await asyncio.to_thread(self._batcher.prepare, job)

    async def generate(self, prepared: PreparedJob, *, admitted: bool = False) -> AsyncGenerator[Update, None]:
        """Yield a job's updates; closing the generator cancels it. A job that continues an `admitted` reply is never
        refused for room."""
        if not admitted or not self.is_ready():
            self.check_room(1)
        self._loop = asyncio.get_running_loop()
        inbox = self._unfinished[prepared] = _Inbox()
        self._batcher.submit(prepared, lambda update: self._outbox.append((prepared, update)))
        self._wake.set()
        try:
            while True:
                update = await inbox.get()
                if isinstance(update, Exception):
                    raise update
                yield update
                if update.completion:
                    return
        finally:
            prepared.cancelled = True
            if self._unfinished.pop(prepared, None) is not None:
                self._metrics.count("cancelled")

    def stop(self) -> None:
        """End every generation with an error, and take no more."""
        self._stopped = True
        self._wake.set()
        self._post([(prepared, shutting_down()) for prepared in self._unfinished])

    def join(self) -> None:
        """Wait, after `stop`, for the step under way."""
        self._thread.join()

    def _work(self) -> None:
        while not self._stopped:
            self._wake.clear()
            self._batcher.step_until(lambda: self._outbox or self._stopped or self._batcher.is_idle())
            if self._outbox and self._loop and not self._stopped:
                # One wake-up a step, not one a token: each hands the GIL to the event loop and back.
                updates, self._outbox = self._outbox, []
                self._loop.call_soon_threadsafe(self._post, updates)
            elif not self._stopped:
                self._wake.wait()

    def _post(self, updates: list[tuple[PreparedJob, Update | Exception]]) -> None:
        for prepared, update in updates:
            if prepared not in self._unfinished:
                continue
            self._unfinished[prepared].put_nowait(update)
            if isinstance(update, Exception):
                del self._unfinished[prepared]
                self._metrics.count("failed")
            elif update.completion:
                del self._unfinished[prepared]
                self._metrics.observe(update.completion)
