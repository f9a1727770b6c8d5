"""Runs the jobs of many callers together on one Engine."""

import collections
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ortgen._errors import ArgumentError, OrtException
from ortgen._locks import IN_USE_AT_FORK
from ortgen.api.engine import Engine, Request
from ortgen.api.events import EngineEvent, EngineEventFlags, FinishReason
from ortgen.api.tokenizer import Tokenizer
from ortgen.api.turn_options import TurnOptions
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.prompts import Prompt
from ortgen.tasks.text.reply_text import ReplyText

_GRAMMAR_FAILURE = "the guidance cannot go on"  # an event has the core's message, but not its exception's type

Deliver = Callable[[Update | Exception], None]
"""Receives a job's updates on the thread that steps, so it must not block. An exception ends the job."""


@dataclass(eq=False)
class Run:
    """A job that has been checked and can be submitted."""

    reply: ReplyText
    options: TurnOptions
    deliver: Deliver = lambda _: None
    cancelled: bool = False


class Batcher:
    """Any thread may call any method. It has no thread of its own: whoever waits in `step_until` does the work."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer) -> None:
        self.engine = engine
        self.tokenizer = tokenizer
        self.max_tokens: int = engine.get_capabilities().max_request_length
        self._events = engine.create_event_buffer(256)
        self._arrivals: collections.deque[Run] = collections.deque()
        self._active: dict[Request, Run] = {}
        self._turn = threading.Condition()
        self._stepper: int | None = None  # the thread inside _step
        self._process = os.getpid()

    def check_length(self, prompt: Prompt) -> None:
        """Raise ArgumentError unless a reply has room after the prompt."""
        if (length := len(prompt.tokens)) >= self.max_tokens:
            raise ArgumentError(f"the prompt has {length} tokens; with its reply it must fit in {self.max_tokens}")

    def prepare(self, job: Job) -> Run:
        """Check a job and compile its grammar, on the caller's thread so that running jobs do not wait."""
        if not job.prompt.tokens:
            raise ArgumentError("the prompt is empty")
        self.check_length(job.prompt)
        options = TurnOptions(self.engine)
        options.set_search_options(**job.search)
        if job.guidance:
            options.set_guidance(*job.guidance)
        if job.top_logprobs is not None:
            options.set_logprobs(job.top_logprobs, prompt=job.prompt_logprobs)
        return Run(ReplyText(job, self.tokenizer), options)

    def submit(self, run: Run, deliver: Deliver) -> None:
        """Queue a run, without waiting for the step under way. Set its `cancelled` to drop it at the next step."""
        run.deliver = deliver
        run.reply.start_clock()
        self._arrivals.append(run)

    def is_idle(self) -> bool:
        """Whether no run is queued or under way."""
        return not self._arrivals and not self._active

    def step_until(self, done: Callable[[], object]) -> None:
        """Advance every run until `done()`. While another thread is taking a step, wait for it instead."""
        self._notice_fork()
        me = threading.get_ident()
        while True:
            try:
                with self._turn:
                    self._turn.wait_for(lambda: done() or self._stepper is None)
                    if done():
                        return
                    self._stepper = me
                self._step()
            finally:
                with self._turn:
                    if self._stepper == me:
                        self._stepper = None
                        self._turn.notify_all()

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            if self._stepper is not None:
                raise ArgumentError(IN_USE_AT_FORK)
            self._turn, self._process = threading.Condition(), os.getpid()

    def _step(self) -> None:
        try:
            while self._arrivals:
                self._begin(self._arrivals.popleft())
            for request in [request for request, run in self._active.items() if run.cancelled]:
                self._close(request)
            for event in self.engine.run(self._events):
                if event.request in self._active:
                    self._handle(event)
        except Exception as error:
            self._fail_all(error)
        except BaseException:
            # Ctrl-C may have lost other threads' tokens, and their text would have a hole in it.
            self._fail_all(RuntimeError("generation was interrupted"))
            raise

    def _begin(self, run: Run) -> None:
        if run.cancelled:
            return
        request = self.engine.create_request()
        self._active[request] = run
        try:
            request.begin_turn(run.reply.job.prompt.tokens, run.options)
        except Exception as error:
            self._close(request).deliver(error)
        else:
            run.deliver(Update())

    def _handle(self, event: EngineEvent) -> None:
        if event.flags & EngineEventFlags.FAILED:
            is_callers_fault = str(event.error).startswith(_GRAMMAR_FAILURE)
            self._close(event.request).deliver((ArgumentError if is_callers_fault else OrtException)(event.error))
            return
        run = self._active[event.request]
        reply = run.reply
        reply.tokens_cached = event.usage.cached_prompt_tokens
        text = "" if event.token is None else reply.add(event.token)
        if event.flags & EngineEventFlags.TURN_FINISHED or reply.stop_index is not None:
            rest, completion = reply.finish(at_end_token=event.finish_reason == FinishReason.EOS)
            self._close(event.request)
            run.deliver(Update(text + rest, event.logprobs, event.prompt_logprobs, completion, reply.stop_index))
        elif event.token is not None or event.prompt_logprobs is not None:
            run.deliver(Update(text, event.logprobs, event.prompt_logprobs))

    def _close(self, request: Request) -> Run:
        request.close()
        return self._active.pop(request)

    def _fail_all(self, error: Exception) -> None:
        for request in list(self._active):
            self._close(request).deliver(error)
