"""The rule that a model's files stay inside its folder."""

import os
from collections.abc import Iterable
from pathlib import Path

from ortgen._errors import ModelError


def confine(path: Path, folder: Path) -> None:
    """Raise ModelError if `path`, which a model's own files chose, leads out of the model's `folder`."""
    target, home = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    if target.is_relative_to(home) or _is_hub_blob(target, home) or os.environ.get("ORTGEN_ALLOW_OUTSIDE_FILES") == "1":
        return
    raise ModelError(
        f"{path} leads to {target}, outside the model's folder; if you trust it, set ORTGEN_ALLOW_OUTSIDE_FILES=1"
    )


def confine_all(folder: Path, patterns: Iterable[str], within: Path | None = None) -> None:
    """`confine` each file in `folder` that matches a pattern, to that folder or to one that it lies `within`."""
    for pattern in patterns:
        for path in folder.glob(pattern):
            confine(path, within or folder)


def _is_hub_blob(target: Path, home: Path) -> bool:
    """The hub's cache links CACHE/models--NAME/snapshots/REVISION/FILE to a blob of that repository or of the cache."""
    for parent in home.parents:
        repository = parent.parent
        if parent.name == "snapshots" and repository.name.startswith("models--"):
            return target.is_relative_to(repository / "blobs") or target.is_relative_to(repository.parent / "blobs")
    return False
