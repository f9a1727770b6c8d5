"""onnxruntime-genai's `Tensor`, as a NumPy array."""

from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen._errors import ArgumentError


class _Shape(tuple[int, ...]):
    """NumPy reads `shape` as a tuple and onnxruntime-genai calls it; this serves both."""

    def __call__(self) -> list[int]:
        return list(self)


class Tensor(np.ndarray[Any, np.dtype[Any]]):
    """A copy of an array. It is a NumPy array too, so it goes wherever one does."""

    def __new__(cls, array: npt.ArrayLike) -> "Tensor":
        values = np.array(array, order="C")
        if values.dtype.kind not in "biuf":
            raise ArgumentError(f"a Tensor holds numbers or booleans; got {values.dtype} values")
        return values.view(cls)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Makes arithmetic and reductions give plain arrays and scalars."""
        return np.asarray(array)[()]

    @property  # type: ignore[misc]
    def shape(self) -> _Shape:
        """The size of each dimension: a tuple, or a list when called."""
        return _Shape(np.asarray(self).shape)

    def type(self) -> int:
        """The ONNX element type, an integer enum."""
        import onnx_ir  # Slow to import, and rarely needed.

        return onnx_ir.DataType.from_numpy(self.dtype)

    def as_numpy(self) -> npt.NDArray[Any]:
        """A plain array over the same memory."""
        return np.asarray(self)
