"""A GGUF file as a checkpoint's folder."""

import json
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.convert.gguf.architectures import ARCHITECTURES
from ortgen.convert.gguf.configs import Header
from ortgen.convert.gguf.file import GgufFile
from ortgen.convert.gguf.tensors import GgufTensors
from ortgen.convert.gguf.tokenizer import tokenizer_files
from ortgen.convert.unpacked import UnpackedFolder


def check_architecture(name: str, where: object) -> None:
    """Raise ModelError unless GGUF files with this `general.architecture` convert."""
    if name not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise ModelError(f"{where}: cannot convert the GGUF architecture {name!r}; the known ones are {known}")


def unpack(path: Path) -> UnpackedFolder:
    """Reads the header, and no matrix."""
    file = GgufFile(path)
    if (kind := file.metadata.word("general.type", "model")) != "model":
        file.refuse(f"it is a GGUF file of the type {kind!r}, not a model")
    if any(key.startswith("prism.hadamard") for key in file.metadata.values):
        file.refuse("its weights were rotated before they were quantised, which does not convert")
    check_architecture(name := file.metadata.word("general.architecture", ""), file.path)
    architecture, header = ARCHITECTURES[name], Header(file, name)
    config = {"model_type": architecture.model_type} | header.common() | architecture.config(header)
    tensors = GgufTensors(file, architecture, config, header.keys.count("block_count"))
    texts = {"config.json": json.dumps(config)} | tokenizer_files(file)
    return UnpackedFolder(file.path, texts=texts, tensors=tensors)
