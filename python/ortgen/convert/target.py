"""The folder that a conversion goes to: its record of what was written, so that no one else's files are replaced."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ortgen import _os
from ortgen._errors import ArgumentError, ModelError
from ortgen.config.tokenizer_files import NAMED_TEMPLATES
from ortgen.convert.companions import write_json
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import RECORD_FILE
from ortgen.sources.staging import SCRATCH_PREFIX, locked, settled_names, staged

_OUR_FOLDERS = re.compile(rf"{Path(NAMED_TEMPLATES).parent}|\d_.*")  # The others are sentence-transformers' modules.


@contextmanager
def staged_target(target: Path) -> Iterator[Path]:
    """`staged`, for a `target` that must be new, empty or an earlier conversion."""
    try:
        target = target.resolve()
        if exists := target.exists():
            _check_target(target)
        scratch = (target if exists else target.parent) / f"{SCRATCH_PREFIX}{secrets.token_hex(6)}"
        with staged(target, scratch, _replaceable_files) as folder:
            yield folder
    except OSError as error:
        raise ArgumentError(f"cannot write {target}: {_os.reason_of(error)}") from error


def write_record(folder: Path, record: Mapping[str, object]) -> None:
    """Save `record` with the names of the files in `folder`, which a later conversion may then replace."""
    write_json(folder / RECORD_FILE, {**record, "files": _contents(folder)})


def _check_target(target: Path) -> None:
    if not target.is_dir():
        raise ArgumentError(f"{target} is a file: give a new or empty folder")
    with locked(target):
        _replaceable_files(target)


def _replaceable_files(target: Path) -> list[str]:
    """All that `target` holds, if an earlier conversion wrote it."""
    names, ours = _contents(target), _recorded_files(target)
    if foreign := [name for name in names if name not in ours]:
        listed = ", ".join(foreign[:3]) + (", ..." if len(foreign) > 3 else "")
        raise ArgumentError(f"{target} holds files that ortgen did not write ({listed}): give a new or empty folder")
    return names


def _contents(folder: Path) -> list[str]:
    paths = [folder / name for name in settled_names(folder)]
    for inner in [path for path in paths if _OUR_FOLDERS.fullmatch(path.name)]:
        if inner.is_dir() and not inner.is_symlink():
            paths += inner.iterdir()
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _recorded_files(folder: Path) -> list[str]:
    try:
        files = ModelFolder(folder).read_json(RECORD_FILE).get("files")
    except ModelError:
        return []
    return [RECORD_FILE, *files] if isinstance(files, list) else []
