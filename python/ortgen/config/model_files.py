"""Where a model's files are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortgen.sources.folder import ModelFolder


@dataclass(frozen=True)
class ModelFiles:
    """A model that is on disk and ready to load."""

    id: str
    """The path or name that was given."""
    folder: ModelFolder
    tokenizer_folder: ModelFolder
    config: dict[str, Any]
    """In the form of genai_config.json."""
    data: Mapping[str, bytes] = field(default_factory=dict)
    """Stands in for the graphs and external data files of these names."""
    adapter: ModelFolder | None = None
    """The PEFT adapter that was named, if it was one. The other fields then describe its base."""

    @property
    def graph(self) -> Path:
        """The ONNX file. `resolve` has confined the name in the folder's config; an overlay is the caller's own."""
        return self.folder.path / str(self.config["model"]["decoder"]["filename"])
