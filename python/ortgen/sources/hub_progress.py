"""One progress bar for all the files of a download."""

import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from rich.progress import Progress


class DownloadProgress:
    """Drawn on stderr, if that is a terminal, from the first byte until `close`."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._sizes: dict[str, float] = {}
        self._done: dict[str, float] = {}
        self._lock = threading.Lock()
        self._display: Progress | None = None

    def expect(self, sizes: Mapping[str, int]) -> None:
        """Add files to the total. One whose size is given as 0 is added when it starts."""
        self._sizes |= sizes

    def tqdm_class(self, file: str) -> Any:
        """What the hub's client is to make in place of its own bars for `file`."""
        report = self._report

        class Bar:
            def __init__(self, *, total: float | None = None, initial: float = 0, **_: object) -> None:
                self.total, self.n = total, initial

            def __enter__(self) -> Self:
                return self

            def update(self, count: float = 1) -> None:
                self.n += count
                report(file, self.n, self.total)

            def ignore(self, *_: object, **__: object) -> None:
                pass

            # A class that has `update_transfer` is not asked for a second bar.
            __exit__ = close = refresh = update_transfer = set_postfix_str = set_transfer_postfix_str = ignore

        return Bar

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._display:
            self._display.stop()
            self._display = None

    def _report(self, file: str, done: float, size: float | None) -> None:
        with self._lock:
            self._done[file], self._sizes[file] = done, size or done
            if display := self._display or self._open():
                display.update(display.task_ids[0], completed=sum(self._done.values()), total=sum(self._sizes.values()))

    def _open(self) -> "Progress | None":
        from huggingface_hub.utils import are_progress_bars_disabled

        if sys.stderr is None or not sys.stderr.isatty() or are_progress_bars_disabled():
            return None
        from rich import console, progress  # Slow to import.

        columns = ("{task.description}", progress.BarColumn(), progress.DownloadColumn(binary_units=True))
        screen = console.Console(stderr=True)
        self._display = progress.Progress(*columns, progress.TimeElapsedColumn(), console=screen, redirect_stdout=False)
        self._display.add_task(self._description)
        self._display.start()
        return self._display
