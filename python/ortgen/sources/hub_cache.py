"""The hub's own cache, which other programs share, and our notes on what we took from each commit in it."""

import dataclasses
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ortgen.sources import cache
from ortgen.sources.hub_name import HubName
from ortgen.sources.outputs import replacing


@dataclasses.dataclass(frozen=True)
class Note:
    """What was learnt by fetching a model. File names are relative to its subfolder."""

    source: str
    commit: str
    listed: list[str]
    """All that the hub has, which tells a whole copy from a partial one."""
    used: list[str]

    @property
    def path(self) -> Path:
        return _note_path(self.source, self.commit)


def root() -> Path:
    """The cache's folder."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


def snapshot(name: HubName, commit: str) -> Path:
    """The folder of a model's files at a commit, which need not exist."""
    return _repository_folder(name) / "snapshots" / commit / name.prefix


def cached_commit(name: HubName) -> str | None:
    """The commit that the name's revision stands for in the cache, if that has any of its files."""
    commit = name.revision or "main"
    with suppress(OSError, ValueError):
        commit = _ref(name).read_text().strip()
    return commit if commit and snapshot(name, commit).is_dir() else None


def save_commit(name: HubName, commit: str) -> None:
    """Tell every program that the name's revision is this commit. Files fetched by commit do not."""
    if cached_commit(name) != commit:
        _write_if_possible(_ref(name), commit)


def listing(name: HubName, commit: str) -> set[str] | None:
    """The files that the hub has for a model, if we or the hub's client wrote them down."""
    import huggingface_hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    if note := _read_note(_note_path(name.text, commit)):
        return set(note.listed)
    try:
        paths = [file.path for file in huggingface_hub.get_cached_repo_tree(name.repository, revision=commit)]
    except CachedRepoTreeNotFoundError:
        return None
    return {path.removeprefix(name.prefix) for path in paths if path.startswith(name.prefix)}


def is_known_absent(name: HubName, commit: str, file: str) -> bool:
    """Whether some program asked the hub for this file, and was told that there is none."""
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(name.repository, name.prefix + file, revision=commit)
    return found is not None and not isinstance(found, str)


def notes() -> list[Note]:
    """One for each name and commit that we fetched files of."""
    return [note for path in sorted(_notes_folder().glob("*.json")) if (note := _read_note(path))]


def save_note(name: HubName, commit: str, listed: Iterable[str], used: Iterable[str]) -> None:
    """Write down a fetch, beside the earlier ones of that name and commit."""
    earlier = _read_note(_note_path(name.text, commit))
    note = Note(name.text, commit, sorted(listed), sorted({*used, *(earlier.used if earlier else ())}))
    if note != earlier:
        _write_if_possible(note.path, json.dumps(dataclasses.asdict(note)))


def delete(paths: Collection[Path]) -> int:
    """Delete these files of snapshots, and the blobs that no other file links to. Returns the bytes freed."""
    import huggingface_hub

    whole, freed = huggingface_hub.scan_cache_dir(root()), 0
    for repository in whole.repos:
        files = {file for revision in repository.revisions for file in revision.files if file.file_path in paths}
        if not files:
            continue
        deletion = whole.delete_files(*files)
        deletion.execute()
        freed += deletion.expected_freed_size
        # An empty snapshot would pass for a model. Copies of a repository share commits, so look in this one alone.
        emptied = [revision.commit_hash for revision in repository.revisions if set() < revision.files <= files]
        if emptied:
            rest = huggingface_hub.scan_cache_dir(root())
            alone = frozenset(other for other in rest.repos if other.repo_path == repository.repo_path)
            dataclasses.replace(rest, repos=alone).delete_revisions(*emptied).execute()
    return freed


def _repository_folder(name: HubName) -> Path:
    return root() / f"models--{name.repository.replace('/', '--')}"


def _ref(name: HubName) -> Path:
    return _repository_folder(name) / "refs" / (name.revision or "main")


def _notes_folder() -> Path:
    return cache.root() / ".hub"


def _note_path(source: str, commit: str) -> Path:
    return _notes_folder() / f"{cache.Key(source, revision=commit).name}.json"


def _read_note(path: Path) -> Note | None:
    try:
        return Note(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _write_if_possible(path: Path, text: str) -> None:
    """A cache that is read-only still serves the files that it has."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())
