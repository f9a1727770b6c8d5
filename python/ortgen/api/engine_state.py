"""What an `Engine` shares with its requests and their options."""

import collections
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ortgen import _core
from ortgen.model.loaded import LoadedModel
from ortgen.text.tokenizer import LoadedTokenizer


class EngineState:
    """The core, which knows requests by number, and the `Request` objects that those numbers stand for."""

    def __init__(self, model: LoadedModel, core: _core.Engine) -> None:
        self.model, self.core = model, core
        self.abandoned: collections.deque[int] = collections.deque()
        """The garbage collector may run inside a step, so a request that it finds is only noted, and closed later."""
        self._unfinished: dict[int, tuple[Any, int]] = {}
        self._fork_guard, self._lock = _core.ForkGuard(), threading.RLock()
        self._tokenizer: LoadedTokenizer | None = None

    @property
    def tokenizer(self) -> LoadedTokenizer:
        """For stop strings, and so loaded only if there are any."""
        self._tokenizer = self._tokenizer or self.model.load_tokenizer()
        return self._tokenizer

    @contextlib.contextmanager
    def unfinished(self) -> Iterator[dict[int, tuple[Any, int]]]:
        """Sole use of each request, with its last turn's id. That keeps it alive until the turn's last event is out."""
        with self._fork_guard, self._lock:
            yield self._unfinished

    def close_abandoned(self) -> None:
        with self._fork_guard, self._lock:
            while self.abandoned:
                self.core.close_request(self.abandoned.popleft())
