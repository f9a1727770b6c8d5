"""`CompletionStream`: text as it is generated."""

import collections
from collections.abc import Generator, Iterator
from typing import Self

from ortgen._errors import ArgumentError
from ortgen.chat.events import Event
from ortgen.tasks.text.batcher import Batcher, PreparedJob
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.job import Update


class CompletionStream(Iterator[str]):
    """Pieces of text that join to `completion.text`. Closing it, or dropping it, stops the generation."""

    def __init__(self, updates: Generator[Update, None, None]) -> None:
        self._updates = updates
        self._completion: Completion | None = None

    def __next__(self) -> str:
        for update in self._updates:
            self._completion = update.completion
            if update.text:
                return update.text
        raise StopIteration

    def events(self) -> Iterator[Event]:
        """Read the reply as reasoning, text and tool calls, instead of as text alone."""
        for update in self._updates:
            self._completion = update.completion
            yield from update.events

    @property
    def completion(self) -> Completion:
        """The result, once every piece has been read."""
        if self._completion is None:
            raise ArgumentError("a stream has its completion only after its last piece has been read")
        return self._completion

    def close(self) -> None:
        """Stop generating."""
        self._updates.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def follow(batcher: Batcher, prepared: PreparedJob) -> Generator[Update, None, None]:
    """Submit a job and yield its updates, stepping the batcher on this thread as they are asked for."""
    inbox: collections.deque[Update | Exception] = collections.deque()
    try:
        batcher.submit(prepared, inbox.append)
        while True:
            batcher.step_until(lambda: inbox)
            update = inbox.popleft()
            if isinstance(update, Exception):
                raise update
            yield update
            if update.completion:
                return
    finally:
        prepared.cancelled = True
