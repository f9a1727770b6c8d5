"""Where a model's files are, and the rule that they stay inside its folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError

CONFIG_FILES = ("genai_config.json", "config.json", "generation_config.json")
NAMED_TEMPLATES = "additional_chat_templates/*.jinja"


@dataclass(frozen=True)
class ModelFiles:
    """A model that is on disk and ready to load."""

    id: str
    """The spec that named it."""
    folder: Path
    tokenizer_folder: Path
    config: dict[str, Any]
    """In the form of genai_config.json."""

    @property
    def graph(self) -> Path:
        """The ONNX file."""
        return self.folder / str(self.config["model"]["decoder"]["filename"])


def confine(path: Path, folder: Path) -> None:
    """Raise ModelError if `path`, which a model's own files chose, leads out of the model's `folder`."""
    target, home = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    if target.is_relative_to(home) or _is_hub_blob(target, home) or os.environ.get("ORTGEN_ALLOW_OUTSIDE_FILES") == "1":
        return
    raise ModelError(
        f"{path} leads to {target}, outside the model's folder; if you trust it, set ORTGEN_ALLOW_OUTSIDE_FILES=1"
    )


def confine_all(folder: Path, patterns: Iterable[str]) -> None:
    """`confine` each file in `folder` that matches a pattern."""
    for pattern in patterns:
        for path in folder.glob(pattern):
            confine(path, folder)


def _is_hub_blob(target: Path, home: Path) -> bool:
    """The hub's cache links CACHE/models--NAME/snapshots/REVISION/FILE to a blob of that repository or of the cache."""
    for parent in home.parents:
        repository = parent.parent
        if parent.name == "snapshots" and repository.name.startswith("models--"):
            return target.is_relative_to(repository / "blobs") or target.is_relative_to(repository.parent / "blobs")
    return False
