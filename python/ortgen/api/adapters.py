"""LoRA adapters."""

import os
from pathlib import Path

from ortgen import _core
from ortgen._errors import ModelError
from ortgen.api.handle import Handle, ModelHandle, loaded_model, unwrap
from ortgen.sources.files import reject_lfs_pointer


class Adapters(Handle[_core.Adapters]):
    """The LoRA adapters loaded for one model. `Generator.set_active_adapter` puts one to use."""

    def __init__(self, model: ModelHandle) -> None:
        if not isinstance(model, Handle):
            raise TypeError(f"Adapters takes a Model, not {type(model).__name__}")
        super().__init__(_core.Adapters(loaded_model(model).core))

    def load(self, path: str | os.PathLike[str], name: str) -> None:
        """Load an .onnx_adapter file under a name that is not yet taken."""
        try:
            with Path(path).open("rb") as file:
                reject_lfs_pointer(file.read(64), Path(path))
        except OSError as error:
            raise ModelError(f"cannot read the adapter {path}: {error.strerror}") from None
        unwrap(self).load(os.fsencode(path), name)

    def unload(self, name: str) -> None:
        """Free an adapter. Raises if the name is unknown or a generator has it active."""
        unwrap(self).unload(name)
