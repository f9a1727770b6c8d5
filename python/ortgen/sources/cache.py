"""The disk cache of converted and downloaded models.

An entry is a folder with a manifest. It is built aside under a lock and renamed into place, so it is whole or absent.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ortgen import _os
from ortgen._errors import ModelError
from ortgen.sources.staging import files_in, settled_names, staged

if TYPE_CHECKING:
    from filelock import BaseFileLock

_FORMAT_VERSION = 1
_MANIFEST = "ortgen_cache.json"
_STAGING = ".partial"
_ENTRY_NAME = re.compile(r"(.+-)?[0-9a-f]{12}")


@dataclass(frozen=True)
class Key:
    """Everything that decides an entry's contents."""

    source: str
    precision: str = ""
    revision: str = ""
    converter_version: int = 0
    """0 if nothing was converted."""

    @property
    def name(self) -> str:
        """The entry's folder name."""
        digest = hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()[:12]
        label = re.sub(r"[^A-Za-z0-9._]+", "-", Path(self.source).name).strip(".-")[:48]
        return "-".join(filter(None, [label, self.precision, digest]))


@dataclass(frozen=True)
class CacheEntry:
    """One cached model."""

    name: str
    path: Path
    source: str
    precision: str
    revision: str
    converter_version: int
    bytes: int


def root() -> Path:
    """The folder that holds the entries."""
    return _os.user_cache_folder().absolute() / "ortgen" / f"v{_FORMAT_VERSION}"


def entries() -> list[CacheEntry]:
    """The entries that are whole, oldest first."""
    found = [entry for manifest in root().glob(f"*/{_MANIFEST}") if (entry := _read_entry(manifest.parent))]
    return sorted(found, key=lambda entry: entry.path.stat().st_mtime_ns)


def remove(entry: CacheEntry) -> None:
    """Delete an entry. A model already loaded from it goes on working."""
    with _lock(entry.name):
        _discard(entry.path)
    sweep()


def sweep() -> int:
    """Delete what killed builds left behind, and entries that are no longer whole. Returns the bytes freed."""
    freed = 0
    for folder in root().glob("*"):
        if not _ENTRY_NAME.fullmatch(name := folder.name.removesuffix(_STAGING)) or _read_entry(folder):
            continue
        with suppress(OSError), _lock(name).acquire(blocking=False):  # It is being built, or is another user's.
            if not _read_entry(folder):  # Its build may have ended just now.
                freed += sum(path.stat().st_size for path in files_in(folder))
                shutil.rmtree(folder, ignore_errors=True)
    return freed


def find(key: Key) -> Path | None:
    """The entry's folder, if it is whole."""
    entry = _read_entry(root() / key.name)
    return entry.path if entry else None


def obtain(key: Key, build: Callable[[Path], None]) -> Path:
    """The entry's folder. If there is none, `build` fills an empty folder, while others who want it wait."""
    if found := find(key):
        return found
    try:
        root().mkdir(parents=True, exist_ok=True)
        sweep()
        with _lock(key.name):
            return find(key) or _build(key, build)
    except OSError as error:
        raise ModelError(f"cannot write to the model cache {root()} (XDG_CACHE_HOME moves it): {error}") from None


def _build(key: Key, build: Callable[[Path], None]) -> Path:
    final, scratch = root() / key.name, root() / (key.name + _STAGING)
    _discard(final)
    shutil.rmtree(scratch, ignore_errors=True)
    # All are replaceable: Windows keeps a removed entry's files while they are loaded.
    with staged(final, scratch, settled_names) as folder:
        build(folder)
        sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files_in(folder)}
        (folder / _MANIFEST).write_bytes(json.dumps(asdict(key) | {"files": sizes}, indent=2).encode())
    return final


def _read_entry(folder: Path) -> CacheEntry | None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        sizes = manifest.pop("files")
        if any((folder / name).stat().st_size != size for name, size in sizes.items()):
            return None
        return CacheEntry(name=folder.name, path=folder, bytes=sum(sizes.values()), **manifest)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _discard(folder: Path) -> None:
    (folder / _MANIFEST).unlink(missing_ok=True)  # First, so that no one finds the rest half gone.
    shutil.rmtree(folder, ignore_errors=True)


def _lock(name: str) -> "BaseFileLock":
    from filelock import FileLock  # Slow to import, and finding an entry takes no lock.

    return FileLock(root() / ".locks" / name)
