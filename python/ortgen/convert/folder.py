"""Puts a finished folder in place, and never at the cost of someone else's files."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ortgen._errors import ArgumentError, ModelError
from ortgen.config.tokenizer_files import NAMED_TEMPLATES
from ortgen.convert import RECORD_FILE
from ortgen.convert.companions import write_json
from ortgen.sources.folder import ModelFolder

_STAGING_PREFIX = ".ortgen-partial-"


@contextmanager
def staged(target: Path, record: Mapping[str, object]) -> Iterator[Path]:
    """An empty folder whose files become `target`'s when the block ends without an error.

    `record` is saved with them, along with their names: that is how a later conversion knows what it may replace.
    """
    try:
        target = target.resolve()
        _check_target(target)
        # On the target's own file system, so that nothing has to be copied.
        staging = (target if target.exists() else target.parent) / f"{_STAGING_PREFIX}{secrets.token_hex(6)}"
        try:
            staging.mkdir(parents=True)
            yield staging
            write_json(staging / RECORD_FILE, {**record, "files": _contents(staging)})
            _publish(staging, target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise ArgumentError(f"cannot write {target}: {error.strerror or error}") from error


def _publish(staging: Path, target: Path) -> None:
    if not target.exists():
        try:
            staging.rename(target)
            return
        except OSError:
            if not target.exists():  # otherwise another conversion got there first
                raise
    # An existing folder is kept, as it may be a mount point or someone's working directory. The graphs go first and
    # come back last, so that it never loads with a part missing or as a mixture of two conversions.
    with _locked(target):
        for name in sorted(_replaceable_files(target), key=_order, reverse=True):
            path = target / name
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            else:
                path.unlink()
        for name in sorted((path.name for path in staging.iterdir()), key=_order):
            (staging / name).replace(target / name)


def _order(name: str) -> tuple[bool, bool, str]:
    return name != RECORD_FILE, name.endswith(".onnx"), name


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps other conversions out. The lock is on the folder itself, so it leaves no file."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _check_target(target: Path) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise ArgumentError(f"{target} is a file: give a new or empty folder")
    with _locked(target):
        _replaceable_files(target)


def _replaceable_files(target: Path) -> list[str]:
    """All that `target` holds, if an earlier conversion wrote it."""
    names, ours = _contents(target), _recorded_files(target)
    if foreign := [name for name in names if name not in ours]:
        listed = ", ".join(foreign[:3]) + (", ..." if len(foreign) > 3 else "")
        raise ArgumentError(f"{target} holds files that ortgen did not write ({listed}): give a new or empty folder")
    return names


def _contents(folder: Path) -> list[str]:
    paths = [path for path in folder.iterdir() if not path.name.startswith(_STAGING_PREFIX)]
    templates = folder / Path(NAMED_TEMPLATES).parent
    if templates.is_dir() and not templates.is_symlink():
        paths += templates.iterdir()
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _recorded_files(folder: Path) -> list[str]:
    try:
        files = ModelFolder(folder).read_json(RECORD_FILE).get("files")
    except ModelError:
        return []
    return [RECORD_FILE, *files] if isinstance(files, list) else []
