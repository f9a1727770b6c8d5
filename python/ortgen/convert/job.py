"""What the writer of any kind of checkpoint is given."""

from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from ortgen.convert.format import Format
from ortgen.sources.folder import ModelFolder

Record = dict[str, object]
"""What a writer adds to the conversion's record."""


@dataclass(frozen=True)
class Job:
    """One conversion in progress."""

    source: ModelFolder
    folder: Path
    """Where to write. It holds the tokenizer's files already."""
    form: Format
    progress: Progress
    calibrated: bool
    """Whether int4 is to be fitted to sampled text."""
    text_only: bool = False
    """Whether to leave an image tower out."""
