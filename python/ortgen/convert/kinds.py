"""The kinds of checkpoint that convert."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from ortgen._errors import ArgumentError
from ortgen.config.settings import Settings
from ortgen.convert.architecture import read_architecture
from ortgen.convert.decoder.writer import write_decoder
from ortgen.convert.encoders.bert import BERT_FAMILIES, read_bert
from ortgen.convert.encoders.decoder import read_embedding_decoder
from ortgen.convert.encoders.modernbert import read_modernbert
from ortgen.convert.encoders.writer import write_bert, write_embedding_decoder, write_modernbert
from ortgen.convert.families import FAMILIES, WRAPPERS
from ortgen.convert.job import Job, Record
from ortgen.convert.saved_head import is_saved_with_head
from ortgen.convert.text_to_text.writer import BUILDERS, read_text_to_text, write_text_to_text
from ortgen.convert.whisper.shape import read_whisper_shape
from ortgen.convert.whisper.writer import write_whisper
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import ENCODER_PRECISIONS

Model = TypeVar("Model")


@dataclass(frozen=True)
class CheckpointKind(Generic[Model]):
    """Checkpoints that are read and written in the same way."""

    model_types: Collection[str]
    """As config.json has them."""
    read: Callable[[ModelFolder], Model | None]
    """Reads no weights. None leaves the folder to a later kind; ModelError says why it cannot convert."""
    write: Callable[[Job, Model], Record]
    is_encoder: bool = False
    """Whether the result embeds or classifies texts. If not, it generates."""


KINDS: tuple[CheckpointKind[Any], ...] = (
    CheckpointKind(["whisper"], read_whisper_shape, write_whisper),
    CheckpointKind(BUILDERS, read_text_to_text, write_text_to_text),
    CheckpointKind([*FAMILIES, *WRAPPERS], read_architecture, write_decoder),
    CheckpointKind(BERT_FAMILIES, read_bert, write_bert, is_encoder=True),
    CheckpointKind(["modernbert"], read_modernbert, write_modernbert, is_encoder=True),
    CheckpointKind(FAMILIES, read_embedding_decoder, write_embedding_decoder, is_encoder=True),
)


def find_writer(source: ModelFolder, as_encoder: bool | None = None) -> Callable[[Job], Record]:
    """What converts `source`. Raises ModelError if its config describes nothing that converts.

    Unless `as_encoder` says, a decoder becomes an encoder only if it was saved as one.
    """
    config = Settings.read(source, "config.json")
    model_type = config.get("model_type")
    kinds = [kind for kind in KINDS if as_encoder in (None, kind.is_encoder)]
    prefers_encoder = as_encoder is None and source.has("modules.json") and is_saved_with_head(source) is False
    for kind in sorted(kinds, key=lambda kind: kind.is_encoder != prefers_encoder):
        if str(model_type) in kind.model_types and (model := kind.read(source)) is not None:
            return partial(_write, kind, model)
    known = ", ".join(sorted({name for kind in kinds for name in kind.model_types}))
    config.refuse(f"cannot convert model_type {model_type!r}; the known architectures are {known}")


def _write(kind: CheckpointKind[Model], model: Model, job: Job) -> Record:
    if kind.is_encoder and job.form.precision not in ENCODER_PRECISIONS:
        raise ArgumentError(f"an encoder converts to {', '.join(ENCODER_PRECISIONS)}, not {job.form.precision}")
    return kind.write(job, model)
