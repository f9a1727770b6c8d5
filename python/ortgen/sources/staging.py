"""Writing a model folder aside and then moving it into place, so that it loads whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ortgen import _os
from ortgen.sources.layouts import RECORD_FILE

SCRATCH_PREFIX = ".ortgen-partial-"
"""Of the names that a writer may leave in a target while it works."""


@contextmanager
def staged(target: Path, scratch: Path, replaceable: Callable[[Path], list[str]] = lambda _: []) -> Iterator[Path]:
    """An empty folder whose files become `target`'s if the block ends without an error.

    It lies in `scratch`, a new folder on the target's file system, which is deleted either way.
    If `target` exists by then, `replaceable` names the files to delete from it, or raises.
    """
    folder = scratch / "entry"  # One level down, so that a search among the target's siblings cannot find it.
    try:
        folder.mkdir(parents=True)
        yield folder
        for path in files_in(folder):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        if not _rename(folder, target):
            with locked(target):
                _move_in(folder, target, replaceable(target))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Keeps other writers from moving files into the folder `target`. Leaves no file behind."""
    from filelock import FileLock  # Slow to import, and loading a model takes no lock.

    path = target / f"{SCRATCH_PREFIX}lock"
    with FileLock(path):
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()  # While held, so that a waiter starts again. On Windows, filelock deletes it later.


def files_in(folder: Path) -> list[Path]:
    """The files in a folder, at any depth."""
    return [path for path in folder.rglob("*") if path.is_file()]


def settled_names(folder: Path) -> list[str]:
    """The names in a folder, without those of writers at work."""
    return [path.name for path in folder.iterdir() if not path.name.startswith(SCRATCH_PREFIX)]


def _rename(folder: Path, target: Path) -> bool:
    """False if `target` exists. That folder is kept, as it may be a mount point or someone's working directory."""
    if target.exists():
        return False
    try:
        _os.rename(folder, target)
    except OSError:
        if target.exists():  # Another writer got there first.
            return False
        raise
    return True


def _move_in(folder: Path, target: Path, old: list[str]) -> None:
    """The graphs go first and come back last, so that `target` never loads with a part missing or as a mixture."""
    aside, done = Path(tempfile.mkdtemp(dir=folder.parent)), []
    going = sorted({Path(name).parts[0] for name in old}, key=_order, reverse=True)
    coming = sorted((path.name for path in folder.iterdir()), key=_order)
    moves = [(target / name, aside / name) for name in going] + [(folder / name, target / name) for name in coming]
    try:  # The old files are not deleted yet: Windows may refuse to move one that is in use.
        for source, destination in moves:
            _os.rename(source, destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            _os.rename(destination, source)
        raise


def _order(name: str) -> tuple[bool, bool, str]:
    return name != RECORD_FILE, name.endswith(".onnx"), name
