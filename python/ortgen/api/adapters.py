"""LoRA adapters."""

import os
from pathlib import Path

from ortgen import _core
from ortgen._errors import ModelError
from ortgen.sources.files import reject_lfs_pointer


class Adapters(_core.Adapters):
    """The LoRA adapters loaded for one model. `Generator.set_active_adapter` puts one to use."""

    def load(self, path: str | os.PathLike[str], name: str) -> None:
        """Load an .onnx_adapter file under a name that is not yet taken."""
        try:
            with Path(path).open("rb") as file:
                reject_lfs_pointer(file.read(64), Path(path))
        except OSError as error:
            raise ModelError(f"cannot read the adapter {path}: {error.strerror}") from None
        self._load(os.fsencode(path), name)
