"""Tensors out of one or many safetensors files, read one at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ortgen._errors import ModelError
from ortgen.convert.arrays import strips
from ortgen.sources.files import is_file_name, reject_lfs_pointer
from ortgen.sources.folder import ModelFolder

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")


class Checkpoint:
    """The weight files of a folder. A tensor's name may be stored with any of `prefixes` before it."""

    def __init__(self, folder: ModelFolder, prefixes: Sequence[str] = ("",)) -> None:
        self._config, self._prefixes = folder.path / "config.json", prefixes
        self._listing, paths = _weight_files(folder)
        self._files: dict[str, Path] = {}
        for path in paths:
            with _opened(path) as file:
                self._files.update(dict.fromkeys(file.keys(), path))

    def __contains__(self, name: str) -> bool:
        return self._stored_name(name) in self._files

    def __len__(self) -> int:
        return len(self._files)

    def read(self, name: str) -> NDArray[Any]:
        """A tensor of finite floats, in the type that it is stored in."""
        name = self._stored_name(name)
        if name not in self._files:
            raise ModelError(
                f"{self._listing} has no tensor ending in {name}: it is incomplete, or config.json is wrong"
            )
        path = self._files[name]
        # Opened anew each time: the pages of a file that stays mapped would pile up in this process's memory.
        with _opened(path) as file:
            stored = file.get_slice(name).get_dtype()
            if stored not in _FLOAT_TYPES:
                raise ModelError(f"{path}: {name} is {stored}, not one of {', '.join(_FLOAT_TYPES)}")
            tensor: NDArray[Any] = file.get_tensor(name)
        for rows in strips(tensor) if tensor.ndim and tensor.size else ():
            if not np.isfinite(tensor[rows].astype(np.float32, copy=False)).all():
                raise ModelError(f"{path}: {name} holds NaN or infinity")
        return tensor

    def refuse_shapes(self, expected: Sequence[int], found: dict[str, tuple[int, ...]]) -> NoReturn:
        """Raise ModelError for tensors that do not stack to the shape that the config gives them."""
        parts = " + ".join(f"{self._stored_name(name)} {list(shape)}" for name, shape in found.items())
        raise ModelError(f"{self._config} implies the shape {list(expected)}, but found {parts}")

    def check_last_layer(self, layers: int, name: str) -> None:
        """Raise ModelError if a layer past the config's last has the tensor `name`, in which {} is a layer's index."""
        if (extra := name.format(layers)) in self:
            raise ModelError(f"{self._config} ends at layer {layers - 1}, but the weights have {extra}")

    def _stored_name(self, name: str) -> str:
        return next((prefix + name for prefix in self._prefixes if prefix + name in self._files), name)


def _weight_files(folder: ModelFolder) -> tuple[Path, list[Path]]:
    """The file that lists the tensors, and those that hold them."""
    single, index = "model.safetensors", "model.safetensors.index.json"
    if folder.has(single):
        return folder.path / single, [folder.file(single)]
    if not folder.has(index):
        pickled = folder.matching("pytorch_model*.bin")
        hint = "; PyTorch's .bin files can run code when read, so save them as safetensors first" if pickled else ""
        raise ModelError(f"{folder} has no {single} or {index}{hint}")
    listing, shards = folder.path / index, folder.read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(is_file_name(n) and Path(n).name == n for n in shards.values()):
        raise ModelError(f"{listing}: weight_map must give, for each tensor, the name of a file in the same folder")
    names = sorted(set(shards.values()))
    if missing := [name for name in names if not folder.has(name)]:
        raise ModelError(f"cannot read {folder.path / missing[0]}: {index} lists it, but it is missing")
    return listing, [folder.file(name) for name in names]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as raw:
            reject_lfs_pointer(raw.read(64), path)
        with safe_open(path, framework="numpy") as file:
            yield file
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror or error}") from None
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or incomplete: {error}") from None
