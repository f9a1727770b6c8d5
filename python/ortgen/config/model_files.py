"""Where a model's files are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen.sources.folder import ModelFolder


@dataclass(frozen=True)
class ModelFiles:
    """A model that is on disk and ready to load."""

    id: str
    """The spec that named it."""
    folder: ModelFolder
    tokenizer_folder: ModelFolder
    config: dict[str, Any]
    """In the form of genai_config.json."""

    @property
    def graph(self) -> Path:
        """The ONNX file. `resolve` has confined the name in the folder's config; an overlay is the caller's own."""
        return self.folder.path / str(self.config["model"]["decoder"]["filename"])
