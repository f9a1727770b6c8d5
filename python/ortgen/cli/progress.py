"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A bar that counts items. Yields the function that advances it."""
    with _bars(counted=True) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda count: bar.advance(task, count)


@contextlib.contextmanager
def open_ended_bar(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """A bar whose total comes later, or never. Yields the function that sets how much is done, and of how much."""
    with _bars(counted=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _bars(*, counted: bool) -> "Progress":
    """Drawn on stderr, if that is a terminal."""
    from rich import console, progress  # slow to import

    columns = (*progress.Progress.get_default_columns(), *([progress.MofNCompleteColumn()] if counted else []))
    screen = console.Console(stderr=True)
    return progress.Progress(*columns, console=screen, disable=not screen.is_terminal, transient=True)
