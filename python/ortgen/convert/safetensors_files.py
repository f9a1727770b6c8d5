"""One or many safetensors files, whose tensors are read one at a time."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import SafetensorError, safe_open

from ortgen._errors import ModelError
from ortgen.convert.stored import Index, read_array, require_finite
from ortgen.sources.files import is_file_name, reject_lfs_pointer, unreadable
from ortgen.sources.folder import ModelFolder

FLOAT_TYPES = ("BF16", "F16", "F32", "F64")
_TYPES: dict[str, DTypeLike] = {
    **dict(zip(FLOAT_TYPES, (ml_dtypes.bfloat16, np.float16, np.float32, np.float64), strict=True)),
    **{"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2, "F8_E8M0": ml_dtypes.float8_e8m0fnu},
    **{"U8": np.uint8, "I8": np.int8, "I32": np.int32, "I64": np.int64},
}


class Entry(NamedTuple):
    """Where a tensor is."""

    path: Path
    offset: int
    type: str
    shape: tuple[int, ...]


class SafetensorsFiles:
    """The weight files of a folder: the one called `single`, or else those that its index lists."""

    def __init__(self, folder: ModelFolder, single: str = "model.safetensors") -> None:
        self.listing, paths = _weight_files(folder, single)
        self.entries = {name: entry for path in paths for name, entry in _read_header(path).items()}

    def where(self, name: str) -> str:
        """The start of an error about a tensor."""
        return f"{self.entries[name].path}: {name}"

    def read(self, name: str, types: tuple[str, ...] = tuple(_TYPES), index: Index = ()) -> NDArray[Any]:
        """A tensor, which must have one of `types`."""
        if name not in self.entries:
            raise ModelError(f"{self.listing} has no tensor {name}: it is incomplete, or config.json is wrong")
        entry = self.entries[name]
        if entry.type not in types:
            raise ModelError(f"{self.where(name)} is {entry.type}, not one of {', '.join(types)}")
        return read_array(entry.path, entry.offset, _TYPES[entry.type], entry.shape, index)

    def floats(self, name: str, index: Index = ()) -> NDArray[Any]:
        """A tensor of finite floats, in the type that it is stored in."""
        return require_finite(self.read(name, FLOAT_TYPES, index), self.where(name))


def _weight_files(folder: ModelFolder, single: str) -> tuple[Path, list[Path]]:
    """The file that lists the tensors, and those that hold them."""
    index = f"{single}.index.json"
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


def _read_header(path: Path) -> dict[str, Entry]:
    """The library checks the header against the file. It cannot give NumPy 8-bit floats, so we read the tensors."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
            reject_lfs_pointer(start, path)
            with safe_open(path, framework="numpy") as checked:
                names = checked.keys()
            file.seek(8)
            header = json.loads(file.read(int.from_bytes(start[:8], "little")))
            data = file.tell()
    except OSError as error:
        raise unreadable(path, error) from None
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or incomplete: {error}") from None
    listed = {name: header[name] for name in names}
    return {
        name: Entry(path, data + tensor["data_offsets"][0], tensor["dtype"], tuple(tensor["shape"]))
        for name, tensor in listed.items()
    }
