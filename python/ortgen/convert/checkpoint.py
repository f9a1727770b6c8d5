"""Tensors out of one or many safetensors files, read one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ortgen._errors import ModelError
from ortgen._files import read_json, reject_lfs_pointer

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")


class Checkpoint:
    """The weight files of a checkpoint folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, Path] = {}
        for path in _weight_files(folder):
            with _opened(path) as file:
                self._files.update(dict.fromkeys(file.keys(), path))

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str) -> NDArray[Any]:
        """A tensor, in the type that it is stored in."""
        # Opened anew each time: the pages of a file that stays mapped would pile up in this process's memory.
        with _opened(self._files[name]) as file:
            stored = file.get_slice(name).get_dtype()
            if stored not in _FLOAT_TYPES:
                raise ModelError(f"{self._files[name]}: {name} is {stored}, not one of {', '.join(_FLOAT_TYPES)}")
            tensor: NDArray[Any] = file.get_tensor(name)
        return tensor


def _weight_files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    if not index.exists():
        pickled = any(folder.glob("pytorch_model*.bin"))
        hint = "; PyTorch's .bin files can run code when read, so save them as safetensors first" if pickled else ""
        raise ModelError(f"{folder} has no {single.name} or {index.name}{hint}")
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(n, str) and Path(n).name == n for n in shards.values()):
        raise ModelError(f"{index}: weight_map must give, for each tensor, the name of a file in the same folder")
    return [folder / name for name in sorted(set(shards.values()))]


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
