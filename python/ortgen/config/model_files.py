"""Where a model's files are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
