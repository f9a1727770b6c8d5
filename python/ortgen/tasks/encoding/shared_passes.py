"""The rows of many callers, run together so that a pass is full and no caller waits for all of another's rows."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ortgen.model.encoders.tokenizer import Row
from ortgen.tasks.encoding.pooling import Floats
from ortgen.tasks.encoding.runner import EncoderRunner


class _Job:
    """One caller's rows."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self.rows, self.results = rows, np.empty((len(rows), width), np.float32)
        self.waiting = sorted(range(len(rows)), key=lambda index: len(rows[index].tokens))
        """The indices of the rows that no pass has taken. The longest is last, and goes first."""
        self.unfinished = len(rows)
        self.error: Exception | None = None

    def is_done(self) -> bool:
        return not self.unfinished or self.error is not None


class SharedPasses:
    """Has no thread of its own. One caller at a time runs a pass for all, and the others wait."""

    def __init__(self, runner: EncoderRunner, on_pass: Callable[[], None] = lambda: None) -> None:
        self.runner, self._on_pass = runner, on_pass
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._is_running = False

    def run(self, rows: Sequence[Row], check: Callable[[], None]) -> Floats:
        """`EncoderRunner.run`. `check` is called between passes, and may raise to give up."""
        job = _Job(rows, self.runner.width)
        with self._changed:
            self._jobs.append(job)
        try:
            while taken := self._wait_for_turn(job, check):
                try:
                    self._run_pass(taken)
                finally:
                    with self._changed:
                        self._is_running = False
                        self._changed.notify_all()
        finally:
            with self._changed:
                self._jobs.remove(job)
        if job.error:
            raise job.error
        return job.results

    def _wait_for_turn(self, job: _Job, check: Callable[[], None]) -> dict[_Job, list[int]]:
        """The rows of the next pass, which the caller must run; or none, once its job is done."""
        with self._changed:
            while not job.is_done():
                check()
                if not self._is_running:
                    self._is_running = True
                    return self._take_rows()
                self._changed.wait()
        return {}

    def _take_rows(self) -> dict[_Job, list[int]]:
        """The jobs take turns to give a row, until the pass is full."""
        taken: dict[_Job, list[int]] = {}
        room, passed_over = self.runner.batch_tokens, 0
        while passed_over < len(self._jobs):
            job, passed_over = self._jobs[0], passed_over + 1
            if job.waiting and not job.error:
                room, passed_over = room - len(job.rows[job.waiting[-1]].tokens), 0
                if taken and room < 0:
                    break
                taken.setdefault(job, []).append(job.waiting.pop())
            self._jobs.rotate(-1)
        return taken

    def _run_pass(self, taken: dict[_Job, list[int]]) -> None:
        places = [(job, index) for job, indices in taken.items() for index in indices]
        self._on_pass()
        try:
            results = self.runner.run([job.rows[index] for job, index in places])
        except Exception as error:
            for job, indices in taken.items():
                if len(taken) == 1:
                    job.error = error
                else:  # One caller's rows must not fail the others.
                    self._run_pass({job: indices})
            return
        for (job, index), result in zip(places, results, strict=True):
            job.results[index] = result
            job.unfinished -= 1
