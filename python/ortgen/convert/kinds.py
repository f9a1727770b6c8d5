"""The kinds of checkpoint that convert."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from ortgen.config.settings import Settings
from ortgen.convert.architecture import read_architecture
from ortgen.convert.decoder.writer import write_decoder
from ortgen.convert.families import FAMILIES, WRAPPERS
from ortgen.convert.job import Job, Record
from ortgen.convert.whisper import write_whisper
from ortgen.convert.whisper_weights import read_whisper_shape
from ortgen.sources.folder import ModelFolder

Model = TypeVar("Model")


@dataclass(frozen=True)
class CheckpointKind(Generic[Model]):
    """Checkpoints that are read and written in the same way."""

    model_types: Collection[str]
    """As config.json has them."""
    read: Callable[[ModelFolder], Model | None]
    """Reads no weights. None leaves the folder to a later kind; ModelError says why it cannot convert."""
    write: Callable[[Job, Model], Record]


KINDS: tuple[CheckpointKind[Any], ...] = (
    CheckpointKind(["whisper"], read_whisper_shape, write_whisper),
    CheckpointKind([*FAMILIES, *WRAPPERS], read_architecture, write_decoder),
)


def find_writer(source: ModelFolder) -> Callable[[Job], Record]:
    """What converts `source`. Raises ModelError if its config describes nothing that converts."""
    config = Settings.read(source, "config.json")
    model_type = config.get("model_type")
    for kind in KINDS:
        if str(model_type) in kind.model_types and (model := kind.read(source)) is not None:
            return partial(_write, kind, model)
    known = ", ".join(sorted({name for kind in KINDS for name in kind.model_types}))
    config.refuse(f"cannot convert model_type {model_type!r}; the known architectures are {known}")


def _write(kind: CheckpointKind[Model], model: Model, job: Job) -> Record:
    return kind.write(job, model)
