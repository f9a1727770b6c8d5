"""The bridge between the event loop and a text model, which runs on a thread of its own."""

import asyncio
import collections
import dataclasses
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from prometheus_client import CollectorRegistry

from ortgen._errors import ArgumentError
from ortgen.model.images import ImagesCancelled
from ortgen.server import limits
from ortgen.server.errors import ApiError, queue_full, shutting_down
from ortgen.server.metrics import TextMetrics
from ortgen.tasks.text.batcher import PreparedJob
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.pipeline import Pipeline, batcher_of
from ortgen.tasks.text.prompts import Prompt, make_prompt

# More than the cores, so that a small request need not wait for a few large ones to be prepared.
_PREPARING_THREADS = 32

_Inbox = asyncio.Queue[Update | Exception]
_Given = TypeVar("_Given")
_Result = TypeVar("_Result")


class Share(NamedTuple):
    """One request's part of the batch, which all its generations share."""

    group: int
    generations: int


class TextService:
    """Loads the model. Its methods are for one event loop, and none of them waits on the model."""

    def __init__(
        self, pipeline: Pipeline, registry: CollectorRegistry, max_requests: int, *, truncates: bool = False
    ) -> None:
        self._batcher = batcher_of(pipeline)
        self._batcher.idle_cache_bytes = None  # A pause between requests says nothing of who will come back.
        if pipeline.id in self._batcher.adapters:
            raise ArgumentError(f"an adapter cannot have the model's own name, {pipeline.id!r}")
        self.names = [pipeline.id, *self._batcher.adapters]
        """What a request's `model` may choose. The first answers to any other name too."""
        self.model, self.tokenizer, self.chat = self._batcher.model, self._batcher.tokenizer, self._batcher.chat
        self.max_tokens = self._batcher.max_tokens
        self.truncates = truncates
        """Whether a conversation loses its oldest turns when it is too long, unless the request says."""
        self._max_requests = max_requests
        self._preparing = ThreadPoolExecutor(_PREPARING_THREADS, "ortgen-prepare")
        # Requests wait here for the tower, and may be many, so they have threads of their own.
        self._encoding = ThreadPoolExecutor(max_requests, "ortgen-images")
        self._awaiting_images = 0
        self._counting = ThreadPoolExecutor(1, "ortgen-count")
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

    def resolve(self, name: str) -> str:
        """The one of `names` that answers a request for this model."""
        return name if name in self.names else self.names[0]

    def new_share(self, generations: int) -> Share:
        """Raises ApiError unless the queue has room for a request of so many generations."""
        self._check_room(generations)
        return Share(self._batcher.new_group(), generations)

    async def offload(self, work: Callable[[_Given], _Result], given: _Given) -> _Result:
        """Do work that the context's length bounds, off the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._preparing, work, given)

    async def offload_unbounded(self, work: Callable[[_Given], _Result], given: _Given, size: int) -> _Result:
        """Tokenize a text of `size` bytes, whatever the context holds. Large ones take much memory, so they queue."""
        threads = self._preparing if size <= limits.QUICK_BYTES else self._counting
        return await asyncio.get_running_loop().run_in_executor(threads, work, given)

    async def raw_prompt(self, given: str | Sequence[int]) -> Prompt:
        """Text or token ids, to be continued as they are."""

        def make(given: str | Sequence[int]) -> Prompt:
            if isinstance(given, str) and self.tokenizer.vocabulary.is_far_over(given, self.chat.limit.most_counted):
                raise self.chat.limit.refusal()
            return make_prompt(self.tokenizer, given)

        return await self.offload(make, given)

    async def prepare(self, job: Job, model: str) -> PreparedJob:
        """Check a job, compile its grammar and encode its images. `model` is what `resolve` gave."""
        adapter = model if model in self._batcher.adapters else None
        job = dataclasses.replace(job, adapter=adapter)
        if not job.prompt.images:
            return await self.offload(self._batcher.prepare, job)
        self._check_room(1)
        self._awaiting_images += 1
        has_left = threading.Event()
        try:
            work = functools.partial(self._batcher.prepare, job, lambda: has_left.is_set() or self._stopped)
            return await asyncio.get_running_loop().run_in_executor(self._encoding, work)
        except ImagesCancelled:
            raise shutting_down() from None
        finally:
            has_left.set()
            self._awaiting_images -= 1

    async def generate(self, prepared: PreparedJob, share: Share) -> AsyncGenerator[Update, None]:
        """Yield a job's updates; closing the generator cancels it."""
        if not self.is_ready() or all(other.group != share.group for other in self._unfinished):
            self._check_room(share.generations)  # Others may have come while this request was prepared.
        self._loop = asyncio.get_running_loop()
        inbox = self._unfinished[prepared] = _Inbox()
        self._batcher.submit(prepared, lambda update: self._outbox.append((prepared, update)), share.group)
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
        for inbox in self._unfinished.values():  # Behind a slow client's backlog, the error might never be sent.
            while not inbox.empty():
                inbox.get_nowait()
        self._post([(prepared, shutting_down()) for prepared in self._unfinished])

    def join(self) -> None:
        """Wait, after `stop`, for the step under way."""
        self._thread.join()

    def _check_room(self, generations: int) -> None:
        if not self.is_ready():
            raise shutting_down()
        if generations > self._max_requests:
            raise ApiError(400, f"the request asks for {generations} generations; the limit is {self._max_requests}")
        most = (self._max_requests + 1) // 2  # that one request counts for, or it could keep all others out
        sizes = collections.Counter(prepared.group for prepared in self._unfinished).values()
        held = sum(min(size, most) for size in sizes) + self._awaiting_images
        if held + min(generations, most) > self._max_requests:
            self._metrics.count("refused")
            raise queue_full(held, self._max_requests, "generations")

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
