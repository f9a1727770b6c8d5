"""Opening what is to be converted: a checkpoint's folder, or a GGUF file."""

from importlib.util import find_spec
from pathlib import Path

from ortgen._errors import ModelError
from ortgen._extras import how_to_install
from ortgen.sources.folder import ModelFolder
from ortgen.sources.gguf_names import is_gguf


def open_source(path: Path) -> ModelFolder:
    """Reads no weights."""
    if is_gguf(path):
        check_gguf(path)
        from ortgen.convert.gguf.unpack import unpack

        return unpack(path)
    if not path.is_dir():
        raise ModelError(f"{path} is not a folder or a GGUF file")
    return ModelFolder(path)


def check_gguf(where: object, architecture: str | None = None) -> None:
    """Raise ModelError if the gguf package is missing, or if files of this architecture do not convert."""
    if find_spec("gguf") is None:
        raise ModelError(f"{where} is a GGUF model, and gguf is not installed: {how_to_install('gguf')}")
    if architecture:
        from ortgen.convert.gguf.unpack import check_architecture

        check_architecture(architecture, where)
