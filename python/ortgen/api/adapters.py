"""LoRA adapters."""

import os
from pathlib import Path

from ortgen import _core
from ortgen.api.handle import Handle, ModelHandle, loaded_model, unwrap
from ortgen.loading.locate import find_adapter
from ortgen.sources.files import reject_lfs_pointer, unreadable
from ortgen.sources.layouts import ADAPTER_FILES


class Adapters(Handle[_core.Adapters]):
    """The LoRA adapters loaded for one model. `Generator.set_active_adapter` puts one to use."""

    def __init__(self, model: ModelHandle) -> None:
        if not isinstance(model, Handle):
            raise TypeError(f"Adapters takes a Model, not {type(model).__name__}")
        self._model = loaded_model(model)
        super().__init__(_core.Adapters(self._model.core))

    def load(self, path: str | os.PathLike[str], name: str) -> None:
        """Load a PEFT adapter's folder or an .onnx_adapter file, under a name that is not yet taken."""
        if os.path.isdir(path) or Path(path).name in ADAPTER_FILES:  # noqa: PTH112 (Path.is_dir raises for a long name)
            unwrap(self).add(self._model.load_adapter(find_adapter(path)), name)
            return
        try:
            with Path(path).open("rb") as file:
                reject_lfs_pointer(file.read(64), Path(path))
        except OSError as error:
            raise unreadable(f"the adapter {path}", error) from None
        unwrap(self).load(os.fsencode(path), name)

    def unload(self, name: str) -> None:
        """Free an adapter. Raises if the name is unknown or a generator has it active."""
        unwrap(self).unload(name)
