"""Puts a finished folder in place, and never at the cost of someone else's files."""

import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ortgen._errors import ArgumentError, ModelError
from ortgen._files import read_json
from ortgen.convert.companions import CONFIG_FILE, GRAPH_FILE, write_json

RECORD_FILE = "ortgen_conversion.json"
_STAGING_PREFIX = ".ortgen-partial-"


@contextmanager
def staged(target: Path, record: Mapping[str, object]) -> Iterator[Path]:
    """An empty folder whose files become `target`'s when the block ends without an error.

    `record` is saved with them, along with their names: that is how a later conversion knows what it may replace.
    """
    try:
        target = target.resolve()
        _check_replaceable(target)
        # On the target's own file system, so that nothing has to be copied.
        staging = (target if target.exists() else target.parent) / f"{_STAGING_PREFIX}{secrets.token_hex(6)}"
        try:
            staging.mkdir(parents=True)
            yield staging
            write_json(staging / RECORD_FILE, {**record, "files": sorted(path.name for path in staging.iterdir())})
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
    # An existing folder is kept, as it may be a mount point or someone's working directory. The files that make
    # it a model go first and come back last, so that it never loads as a mixture of two conversions.
    _check_replaceable(target)
    old = _recorded_files(target)
    for path in sorted(target.iterdir(), key=_order, reverse=True):
        if path.name in old:
            path.unlink()
    for path in sorted(staging.iterdir(), key=_order):
        path.replace(target / path.name)


def _order(path: Path) -> int:
    return {RECORD_FILE: 0, GRAPH_FILE: 2, CONFIG_FILE: 3}.get(path.name, 1)


def _check_replaceable(target: Path) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise ArgumentError(f"{target} is a file: give a new or empty folder")
    ours = _recorded_files(target)
    foreign = sorted(p.name for p in target.iterdir() if p.name not in ours and not p.name.startswith(_STAGING_PREFIX))
    if foreign:
        listed = ", ".join(foreign[:3]) + (", ..." if len(foreign) > 3 else "")
        raise ArgumentError(f"{target} holds files that ortgen did not write ({listed}): give a new or empty folder")


def _recorded_files(folder: Path) -> list[str]:
    try:
        files = read_json(folder / RECORD_FILE).get("files")
    except ModelError:
        return []
    return [RECORD_FILE, *files] if isinstance(files, list) else []
