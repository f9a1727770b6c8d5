"""Runs the jobs of many callers together on one Engine."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ortgen import _core
from ortgen._arguments import count
from ortgen._errors import ArgumentError
from ortgen.chat.events import Text
from ortgen.chat.prompt_limit import PromptLimit
from ortgen.chat.prompter import Prompter
from ortgen.model.engine import FinishReason, failure_of, logprobs_of
from ortgen.model.loaded import LoadedModel
from ortgen.model.search import set_search_options
from ortgen.tasks.text.job import Job, Update, for_source
from ortgen.tasks.text.reply_text import ReplyText

_EVENTS_PER_STEP = 256

Deliver = Callable[[Update | Exception], None]
"""Receives a job's updates on the thread that steps, so it must not block. An exception ends the job."""


@dataclass(eq=False)
class PreparedJob:
    """A job that has been checked and can be submitted."""

    reply: ReplyText
    params: _core.GeneratorParams
    streams: bool
    """False for a beam search, whose tokens all come at its end."""
    conditioning: _core.Conditioning | None
    encoding_seconds: float
    """What its images took, which counts towards its time to the first token."""
    deliver: Deliver = lambda _: None
    cancelled: bool = False
    group: int = 0


class Batcher:
    """Any thread may call any method. It has no thread of its own: whoever waits in `step_until` does the work."""

    def __init__(
        self,
        model: LoadedModel,
        engine: _core.Engine,
        adapters: Mapping[str, _core.Conditioning] | None = None,
        *,
        chat_template: str | None = None,
        parse_special: bool = False,
    ) -> None:
        self.adapters = adapters or {}
        self.model, self.engine, self.tokenizer = model, engine, model.load_tokenizer()
        self.max_tokens = engine.max_request_length()
        if chat_template is not None:
            self.tokenizer.replace_chat_template(chat_template)
        images = model.images.writer(self.tokenizer) if model.images else None
        source = model.spec.source
        limit = PromptLimit(source.source_limit, is_source=True) if source else PromptLimit(self.max_tokens)
        self.chat = Prompter(self.tokenizer, limit, model.grammars.compile, parse_special=parse_special, images=images)
        self._arrivals: collections.deque[PreparedJob] = collections.deque()
        self._active: dict[int, PreparedJob] = {}  # by the engine's request
        self._fork_guard, self._turn = _core.ForkGuard(), threading.Condition()
        self._stepping_thread: int | None = None
        self._groups = itertools.count(1)
        self.idle_cache_bytes: int | None = None
        """What the prefix cache shrinks to when the last job ends. None leaves it whole."""

    def adapter(self, name: str | None) -> _core.Conditioning | None:
        """The adapter of that name, or None for None."""
        if name is not None and (not isinstance(name, str) or name not in self.adapters):
            known = f"there are {', '.join(map(repr, self.adapters))}" if self.adapters else "none was loaded"
            raise ArgumentError(f"no adapter is named {name!r:.80}: {known}")
        return None if name is None else self.adapters[name]

    def prepare(self, job: Job, is_cancelled: Callable[[], bool] = bool) -> PreparedJob:
        """Check a job, compile its grammar and encode its images, on the caller's thread so that running jobs go on."""
        if not job.prompt.tokens:
            raise ArgumentError("the prompt is empty")
        self.chat.limit.check(len(job.prompt.tokens))
        adapter = self.adapter(job.adapter)
        job = for_source(job) if self.model.spec.source else job
        params = self.model.new_params()
        set_search_options(params, job.search)
        search = dict(params.search())
        if search["num_return_sequences"] != 1:
            raise ArgumentError("a Completion holds one text; use Generator for num_return_sequences above 1")
        set_search_options(params, {"batch_size": 1})  # A job is one prompt, whatever the config expects.
        if job.guidance:
            self.model.set_guidance(params, *job.guidance)
        params.check()
        if job.top_logprobs is not None:
            count("top_n", job.top_logprobs)
        # A grammar says where its text ends.
        reply = ReplyText(job, self.tokenizer, () if job.guidance else self.model.spec.rules.stop_strings)
        if reply.may_call:  # The engine would count the markup of calls against the limit.
            reply.limit = int(search["max_new_tokens"])
            set_search_options(params, {"max_new_tokens": self.max_tokens})
        started = time.perf_counter()
        conditioning = job.prompt.conditioning or self.model.conditioning(job.prompt.images, adapter, is_cancelled)
        return PreparedJob(reply, params, search["num_beams"] == 1, conditioning, time.perf_counter() - started)

    def new_group(self) -> int:
        """A number to submit several jobs with, so that together they get one caller's share of the batch."""
        return next(self._groups)

    def submit(self, prepared: PreparedJob, deliver: Deliver, group: int = 0) -> None:
        """Queue a job, without waiting for the step under way. Set its `cancelled` to drop it at the next step."""
        prepared.deliver, prepared.group = deliver, group
        prepared.reply.start_clock(prepared.encoding_seconds)
        self._arrivals.append(prepared)

    def is_idle(self) -> bool:
        """Whether no job is queued or under way."""
        return not self._arrivals and not self._active

    def step_until(self, done: Callable[[], object]) -> None:
        """Advance every job until `done()`. While another thread is taking a step, wait for it instead."""
        me = threading.get_ident()
        with self._fork_guard:
            while True:
                try:
                    with self._turn:
                        self._turn.wait_for(lambda: done() or self._stepping_thread is None)
                        if done():
                            return
                        self._stepping_thread = me
                    self._step()
                finally:
                    with self._turn:
                        if self._stepping_thread == me:
                            self._stepping_thread = None
                            self._turn.notify_all()

    def _step(self) -> None:
        try:
            while self._arrivals:
                self._begin(self._arrivals.popleft())
            for request in [request for request, prepared in self._active.items() if prepared.cancelled]:
                self._close(request)
            self.engine.step()
            for event in self.engine.take_events(_EVENTS_PER_STEP):
                if event.request in self._active:
                    self._handle(event)
            if self.idle_cache_bytes is not None and self.is_idle():
                self.engine.shrink_prefix_cache(self.idle_cache_bytes)
        except Exception as error:
            self._fail_all(error)
        except BaseException:
            # Ctrl-C may have lost other threads' tokens, and their text would have a hole in it.
            self._fail_all(RuntimeError("generation was interrupted"))
            raise

    def _begin(self, prepared: PreparedJob) -> None:
        if prepared.cancelled:
            return
        job = prepared.reply.job
        request = self.engine.open_request(0, prepared.conditioning)
        self._active[request] = prepared
        try:
            self.engine.begin_turn(
                request, job.prompt.tokens, prepared.params, None, job.top_logprobs, job.prompt_logprobs, prepared.group
            )
        except Exception as error:
            self._close(request).deliver(error)
        else:
            prepared.deliver(Update())

    def _handle(self, event: _core.EngineEvent) -> None:
        token, reason = event.token, event.finish_reason
        if reason == FinishReason.FAILED:
            self._close(event.request).deliver(failure_of(event))
            return
        prepared = self._active[event.request]
        reply, (logprobs, prompt_logprobs) = prepared.reply, logprobs_of(event)
        _, _, reply.tokens_cached = event.usage
        logprobs = None if reply.is_calling else logprobs
        events = [] if token is None else reply.add(token)
        completion = None
        if reason != FinishReason.NONE or reply.stopped:
            rest, completion = reply.finish(at_end_token=reason == FinishReason.EOS)
            self._close(event.request)
            events = events + rest if prepared.streams else reply.joined_events()
        if completion or prepared.streams:
            text = "".join(piece.text for piece in events if isinstance(piece, Text))
            prepared.deliver(Update(text, logprobs, prompt_logprobs, completion, reply.stop_index, events))

    def _close(self, request: int) -> PreparedJob:
        self.engine.close_request(request)
        return self._active.pop(request)

    def _fail_all(self, error: Exception) -> None:
        for request in list(self._active):
            self._close(request).deliver(error)
