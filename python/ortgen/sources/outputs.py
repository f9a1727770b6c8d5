"""Writing a user's results: the JSON is valid, and a failure keeps what the file held and names it."""

import errno
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ortgen import _os
from ortgen.sources.staging import SCRATCH_PREFIX


def valid_json(value: Any) -> Any:
    """With null for NaN and the infinities, which Python reads and writes but JSON does not have."""
    if isinstance(value, dict):
        return {key: valid_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [valid_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make an OSError name `path`. A failed write names no file, and a scratch file's name tells the user nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, _os.reason_of(error), str(path)) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An empty file that takes the place of `path`, or of what that links to, if the block ends without an error."""
    with naming(path):
        if path.exists() and not path.is_file():  # A pipe or a device has nothing to lose, and must stay what it is.
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        scratch = target.with_name(SCRATCH_PREFIX + secrets.token_hex(4))
        try:
            with scratch.open("xb") as file:
                inherit_permissions(target, scratch)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _os.rename(scratch, target)
        finally:
            with suppress(OSError):
                scratch.unlink()


def inherit_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode of the file that it is to replace, and its group and owner if this user may."""
    if not old.exists():
        return
    if not os.access(old, os.W_OK):  # A rename would not notice.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(old))
    _os.copy_owner(old, new)
    with suppress(PermissionError):  # Some file systems have no modes.
        shutil.copymode(old, new)
