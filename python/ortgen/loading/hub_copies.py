"""The files in the hub's cache that belong to the models which ortgen has fetched."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ortgen.convert import CHECKPOINT_PATTERNS
from ortgen.loading.fetched import remembered_files
from ortgen.sources import cache, hub_cache
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_name import HubName


@dataclass(frozen=True)
class HubCopy:
    """One model's files. What other programs fetched beside them is no part of it."""

    source: str
    files: frozenset[Path]


def copies() -> list[HubCopy]:
    """One for each hub name that has files in the cache."""
    files: defaultdict[str, set[Path]] = defaultdict(set)
    for note in hub_cache.notes():
        if name := HubName.parse(note.source):
            files[note.source].update(hub_cache.snapshot(name, note.commit) / file for file in note.used)
    for entry in cache.entries():  # Earlier versions kept no notes.
        if name := HubName.parse(entry.source):
            folder = ModelFolder(hub_cache.snapshot(name, entry.revision))
            converted = folder.matching(*CHECKPOINT_PATTERNS) if entry.converter_version else []
            files[entry.source].update(remembered_files(entry), (folder.path / file for file in converted))
    present = {
        source: frozenset(path for path in paths if path.is_relative_to(hub_cache.root()) and path.exists())
        for source, paths in files.items()
    }
    return [HubCopy(source, paths) for source, paths in present.items() if paths]


def size_of(chosen: Collection[HubCopy]) -> int:
    """In bytes. Files that share a blob count once."""
    return sum(blob.stat().st_size for blob in {path.resolve() for copy in chosen for path in copy.files})


def remove(copy: HubCopy) -> int:
    """Delete the files, except those that our entries or another name's copy use. Returns the bytes freed."""
    needed = {path for entry in cache.entries() for path in remembered_files(entry)}
    shared = {path for other in copies() if other.source != copy.source for path in other.files}
    freed = hub_cache.delete(copy.files - needed - shared)
    if needed.isdisjoint(copy.files - shared):
        for note in hub_cache.notes():
            if note.source == copy.source:
                note.path.unlink(missing_ok=True)
    return freed
