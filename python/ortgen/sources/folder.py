"""A model's folder, whose files may come from a stranger and so may not lead out of it."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen import _os
from ortgen._errors import ModelError
from ortgen.sources.files import decode_text, parse_json, reject_lfs_pointer, unreadable


@dataclass(frozen=True)
class ModelFolder:
    """Gives and reads files by their names. Raises ModelError for a name or a link that leads out of the model."""

    path: Path
    root: Path | None = None
    """The model's own folder, if this is a subfolder of it."""

    def __str__(self) -> str:
        return str(self.path)

    def file(self, name: str | Path) -> Path:
        """The path to open for `name`, which need not exist."""
        path = self.path / name
        is_remote = _os.is_on_another_share(path, self.path)
        target = path if is_remote else Path(os.path.realpath(path))
        root = Path(os.path.realpath(self.root or self.path))
        is_inside = not is_remote and (target.is_relative_to(root) or _is_hub_blob(target, root))
        if is_inside or os.environ.get("ORTGEN_ALLOW_OUTSIDE_FILES") == "1":
            return path
        raise ModelError(
            f"{path} leads to {target}, outside the model's folder; if you trust it, set ORTGEN_ALLOW_OUTSIDE_FILES=1"
        )

    def subfolder(self, name: str | Path) -> "ModelFolder":
        """A folder in this one. Its files may link to anywhere in the model."""
        return ModelFolder(self.file(name), self.root or self.path)

    def has(self, name: str | Path) -> bool:
        """Whether the folder lists `name`. A broken link counts, so that an optional file is not passed over."""
        return os.path.lexists(self.path / name)

    def matching(self, *patterns: str) -> list[str]:
        """The names that match any of these glob patterns, broken links included (`Path.glob` skips them)."""
        found = (name for pattern in patterns for name in glob.glob(pattern, root_dir=self.path))  # noqa: PTH207
        return sorted({Path(name).as_posix() for name in found})

    def check(self, *patterns: str) -> None:
        """Refuse now the matching files that would be refused when they are read."""
        for name in self.matching(*patterns):
            self.file(name)

    def read_text(self, name: str) -> str:
        """The text of a file, as `decode_text` gives it."""
        return decode_text(self.read_bytes(name), self.path / name)

    def read_bytes(self, name: str) -> bytes:
        """The contents of a file."""
        path = self.file(name)
        try:
            data = path.read_bytes()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self.has(name):
                raise ModelError(f"cannot read {path}: it is a broken link") from None
            raise unreadable(path, error) from None
        reject_lfs_pointer(data, path)
        return data

    def read_json(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        """The JSON object in a file. An `optional` file that is not there is empty."""
        if optional and not self.has(name):
            return {}
        value = parse_json(self.read_text(name), self.path / name)
        if not isinstance(value, dict):
            raise ModelError(f"{self.path / name} must hold a JSON object, not {type(value).__name__}")
        return value

    def read_json_list(self, name: str) -> list[Any]:
        """The JSON array in a file."""
        value = parse_json(self.read_text(name), self.path / name)
        if not isinstance(value, list):
            raise ModelError(f"{self.path / name} must hold a JSON array, not {type(value).__name__}")
        return value


def _is_hub_blob(target: Path, root: Path) -> bool:
    """The hub's cache links CACHE/models--NAME/snapshots/REVISION/FILE to a blob of that repository or of the cache."""
    for parent in root.parents:
        repository = parent.parent
        if parent.name == "snapshots" and repository.name.startswith("models--"):
            return target.is_relative_to(repository / "blobs") or target.is_relative_to(repository.parent / "blobs")
    return False
