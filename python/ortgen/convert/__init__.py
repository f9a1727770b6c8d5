"""Turns a Hugging Face checkpoint or a GGUF file into a standard ONNX model folder, without PyTorch."""

from pathlib import Path

from ortgen.config.image_processing import PROCESSOR_FILES
from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.convert.version import CONVERTER_VERSION
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import PRECISIONS, RECORD_FILE

__all__ = ["CHECKPOINT_PATTERNS", "CONVERTER_VERSION", "PRECISIONS", "RECORD_FILE", "check_architecture", "convert"]


CHECKPOINT_PATTERNS = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model*-of-*.safetensors",
    *TOKENIZER_PATTERNS,
    *PROCESSOR_FILES,
)
"""The files of a hub repository that `convert` reads."""


def check_architecture(source: Path) -> None:
    """Raise ModelError unless `source/config.json` describes a model that converts. Needs no weights."""
    from ortgen.convert.kinds import find_writer

    find_writer(ModelFolder(Path(source)))


def convert(
    source: Path,
    target: Path,
    *,
    precision: str | None = None,
    device: str | None = None,
    fast: bool = False,
    progress: bool = True,
    text_only: bool = False,
    as_encoder: bool | None = None,
) -> None:
    """Convert `source`, a checkpoint's folder or a GGUF file, into the model folder `target`.

    `target` must be new, empty or an earlier conversion, and is left as it was if the conversion fails.
    `device` is where the folder is to run, and need not be on this machine. `precision` defaults to "int8" for the CPU
    and to "fp16" for a GPU, where "int8" and "int4" have float16 activations too.
    `fast` skips the calibration of int4; the other precisions have none. `progress` draws bars on stderr.
    `text_only` leaves out a vision-language model's tower. `as_encoder` says whether a decoder is to embed or to
    generate; by default it embeds if it has sentence-transformers' modules and was saved without its head.
    """
    # Imported late: loading a model that is already converted should not pay for the graph library.
    from ortgen.convert.conversion import run_conversion
    from ortgen.convert.target import staged_target

    run_conversion(
        Path(source),
        Path(target),
        precision,
        device,
        fast=fast,
        show=progress,
        text_only=text_only,
        as_encoder=as_encoder,
        stage=staged_target,
    )
