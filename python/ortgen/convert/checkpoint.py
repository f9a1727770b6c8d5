"""A checkpoint's tensors by name, whatever format holds them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.convert.packings import PackedTensors
from ortgen.convert.quantize import Origin, Quantized, quantize, stack_rows
from ortgen.convert.stored import Index, Tensors
from ortgen.convert.unpacked import UnpackedFolder
from ortgen.sources.folder import ModelFolder


class Checkpoint:
    """The weight files of a folder. A tensor's name may be stored with any of `prefixes` before it."""

    def __init__(self, folder: ModelFolder, prefixes: Sequence[str] = ("",)) -> None:
        self._config, self._prefixes = folder.path / "config.json", prefixes
        self._tensors: Tensors = folder.tensors if isinstance(folder, UnpackedFolder) else PackedTensors(folder)

    def __contains__(self, name: str) -> bool:
        return self._stored_name(name) in self._tensors

    def __len__(self) -> int:
        return len(self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        """Of what `read` gives."""
        return self._tensors.shape(self._required(name))

    def read(self, name: str, index: Index = ()) -> NDArray[Any]:
        """A tensor of finite floats, in the type that it is stored in. A quantised one is expanded to float32."""
        return self._tensors.floats(self._required(name), index)

    def read_shaped(self, name: str, /, *shape: int) -> NDArray[Any]:
        """`read`, as float32, for a tensor to which the config gives this shape."""
        if (tensor := self.read(name)).shape != shape:
            self.refuse_shapes(shape, {name: tensor.shape})
        return tensor.astype(np.float32, copy=False)

    def read_quantized(self, name: str) -> Quantized | None:
        """A quantised tensor, repacked or else rounded to 8 bits, with its leading axes as rows. None for floats."""
        return self._tensors.quantized(self._required(name))

    def stack_quantized(self, names: Sequence[str], shape: Sequence[int]) -> Quantized | None:
        """The rows of these tensors as one matrix of `shape`, if any of them is quantised."""
        stored = {name: self.read_quantized(name) for name in names}
        if all(part is None for part in stored.values()):
            return None
        shapes = {name: self.shape(name) if part is None else part.shape for name, part in stored.items()}
        if any(found[1:] != tuple(shape[1:]) for found in shapes.values()) or shape[0] != sum(
            found[0] for found in shapes.values()
        ):
            self.refuse_shapes(shape, shapes)
        parts = [quantize(self.read(name), 8) if part is None else part for name, part in stored.items()]
        if (matrix := stack_rows(parts)) is not None:
            return matrix
        origins = frozenset(Origin(origin.name, False) for part in parts for origin in part.origins)
        return replace(quantize(np.concatenate([self.read(name) for name in names]), 8), origins=origins)

    def read_raw(self, name: str, index: Index = ()) -> NDArray[Any]:
        """A tensor of any type, as it is stored."""
        return self._tensors.raw(self._required(name), index)

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """Raise ModelError unless the tensor has the shape that the config gives it."""
        if (found := tuple(self.shape(name))) != shape:
            self.refuse_shapes(shape, {name: found})

    def refuse_shapes(self, expected: Sequence[int], found: dict[str, tuple[int, ...]]) -> NoReturn:
        """Raise ModelError for tensors that do not stack to the shape that the config gives them."""
        parts = " + ".join(f"{self._stored_name(name)} {list(shape)}" for name, shape in found.items())
        raise ModelError(f"{self._config} implies the shape {list(expected)}, but found {parts}")

    def check_last_layer(self, layers: int, name: str) -> None:
        """Raise ModelError if a layer past the config's last has the tensor `name`, in which {} is a layer's index."""
        if (extra := name.format(layers)) in self:
            raise ModelError(f"{self._config} ends at layer {layers - 1}, but the weights have {extra}")

    def _required(self, name: str) -> str:
        if name not in self:
            raise ModelError(
                f"{self._tensors.listing} has no tensor ending in {name}: it is incomplete, or config.json is wrong"
            )
        return self._stored_name(name)

    def _stored_name(self, name: str) -> str:
        return next((prefix + name for prefix in self._prefixes if prefix + name in self._tensors), name)
