"""What the converter needs of a file of weights, whatever its format."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ortgen._errors import ModelError
from ortgen.convert.arrays import Floats, strips
from ortgen.convert.quantize import Origin, Quantized, quantize_rows
from ortgen.sources.files import unreadable

Index = int | slice | tuple[int | slice, ...]


class StoredMatrix(ABC):
    """A tensor in a quantised format. Its leading axes count as rows."""

    format: str
    shape: tuple[int, ...]
    where: str  # its file and its name, for errors

    @abstractmethod
    def _floats(self, rows: slice) -> Floats:
        """[rows, columns]"""

    @abstractmethod
    def _repacked(self) -> Quantized | None:
        """The same weights, if MatMulNBits can hold them."""

    def floats(self) -> Floats:
        """The whole tensor."""
        values = np.empty(self.shape, np.float32).reshape(-1, self.shape[-1])
        for rows in strips(values):
            values[rows] = self._finite_floats(rows)
        return values.reshape(self.shape)

    def quantized(self) -> Quantized:
        """The same weights if that is possible, else the nearest in 8 bits."""
        if (matrix := self._repacked()) is not None:
            require_finite(matrix.scales, self.where)
            return replace(matrix, origins=frozenset([Origin(self.format, True)]))
        matrix = quantize_rows(self._finite_floats, (math.prod(self.shape[:-1]), self.shape[-1]), 8)
        return replace(matrix, origins=frozenset([Origin(self.format, False)]))

    def _finite_floats(self, rows: slice) -> Floats:
        with np.errstate(all="ignore"):
            return require_finite(self._floats(rows), self.where)


class Tensors(Protocol):
    """A model's tensors, by the names and in the layouts that transformers gives them."""

    listing: Path
    """The file that says which there are."""

    def __contains__(self, name: str) -> bool: ...

    def __len__(self) -> int: ...

    def shape(self, name: str) -> tuple[int, ...]: ...

    def raw(self, name: str, index: Index) -> NDArray[Any]:
        """A tensor of any type."""

    def floats(self, name: str, index: Index) -> NDArray[Any]:
        """A tensor of finite floats, of any width."""

    def quantized(self, name: str) -> Quantized | None:
        """`StoredMatrix.quantized`, or None for a tensor that is stored as floats."""


def read_array(path: Path, offset: int, dtype: DTypeLike, shape: tuple[int, ...], index: Index = ()) -> NDArray[Any]:
    """A copy of a tensor, or of a part. The pages of a file that stayed mapped would pile up in memory."""
    try:
        if index != () and all(shape):
            return np.array(np.memmap(path, dtype, "r", offset, shape)[index])
        array = np.empty(shape, dtype)
        with path.open("rb") as file:
            file.seek(offset)
            count = file.readinto(array.reshape(-1).view(np.uint8).data)
    except OSError as error:
        raise unreadable(path, error) from None
    if count != array.nbytes:
        raise ModelError(f"{path} is damaged or incomplete: it ends inside a tensor")
    return array


def require_finite(tensor: NDArray[Any], where: str) -> NDArray[Any]:
    """`tensor`, unless it is damaged."""
    values = tensor.reshape(-1)
    if values.itemsize == 2:  # NumPy is slow at 16-bit floats. Infinity and NaN have the largest bit patterns.
        infinity, patterns = np.array(np.inf, values.dtype).view(np.uint16), values.view(np.uint16)
        is_finite = not values.size or all((patterns[part] & 0x7FFF).max() < infinity for part in strips(values))
    else:
        is_finite = not values.size or all(np.isfinite(values[part]).all() for part in strips(values))
    if not is_finite:
        raise ModelError(f"{where} holds NaN or infinity")
    return tensor
