"""Tensors by name."""

from collections.abc import Iterator, Mapping, MutableMapping, Set

import numpy.typing as npt

from ortgen._errors import ArgumentError
from ortgen.api.tensor import Tensor


class _MissingTensorError(ArgumentError, KeyError):
    """onnxruntime-genai raises a RuntimeError, and a mapping a KeyError."""

    __str__ = ArgumentError.__str__


class _Names(list[str], Set[str]):
    """onnxruntime-genai gives a list, and a mapping's keys are a set; this serves both."""

    def __eq__(self, other: object) -> bool:
        return set(self) == other if isinstance(other, Set) and not isinstance(other, list) else list(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __le__, __lt__, __ge__, __gt__ = Set.__le__, Set.__lt__, Set.__ge__, Set.__gt__  # type: ignore[assignment]


class NamedTensors(MutableMapping[str, Tensor]):
    """Tensors by name, for `Generator.set_inputs`. A loop over the names may add and delete them."""

    def __init__(self, tensors: Mapping[str, npt.ArrayLike] | None = None) -> None:
        self._tensors = {name: Tensor(values) for name, values in (tensors or {}).items()}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise _MissingTensorError(f"Tensor with name: {name} not found. The names are {self.keys()}")
        return self._tensors[name]

    def __setitem__(self, name: str, values: npt.ArrayLike) -> None:
        self._tensors[name] = Tensor(values)

    def __delitem__(self, name: str) -> None:
        self._tensors.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._tensors)

    def keys(self) -> _Names:  # type: ignore[override]
        """The names as they are now."""
        return _Names(self._tensors)
