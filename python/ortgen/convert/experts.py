"""The matrices of a mixture's experts, one at a time, however the checkpoint stores them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.architecture import Architecture
from ortgen.convert.arrays import Floats
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.grids import Grid
from ortgen.convert.quantize import BLOCK, Quantized, split_nibbles
from ortgen.convert.tensor_names import stored_name

# For each role: the tensor that stacks it for all experts, and the modules that hold it for one.
_NAMES = {"experts_in": ("gate_up_proj", ("gate_proj", "up_proj")), "experts_out": ("down_proj", ("down_proj",))}
# Doubled, MXFP4's values are whole numbers, which 8-bit codes hold exactly.
_MXFP4_CODES = (128 + np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12])).astype(np.uint8).reshape(-1)


class ExpertWeights:
    """Gives `experts_in` as [2 * size, hidden], its gates and ups as the family orders them, and `experts_out`."""

    def __init__(self, checkpoint: Checkpoint, model: Architecture) -> None:
        self._checkpoint, self._model = checkpoint, model
        self._latest: dict[str, Quantized | None] = {}  # A quantised stack is read whole, and once.

    def shape(self, role: str, layer: int) -> tuple[int, int, int]:
        """[experts, out, in]"""
        mixture, hidden = self._model.layers[layer].mixture, self._model.hidden_size
        assert mixture
        return (mixture.experts, *((2 * mixture.size, hidden) if role == "experts_in" else (hidden, mixture.size)))

    def matrix(self, role: str, layer: int, expert: int) -> NDArray[Any]:
        """[out, in], in floats."""
        count, rows, columns = self.shape(role, layer)
        if grid := self._mxfp4(role, layer, expert):
            return grid.floats()
        if names := self._own_names(role, layer, expert):
            parts = [self._read(name, (rows // len(names), columns)) for name in names]
            return np.concatenate([part.astype(np.float32) for part in parts])
        if self._model.family.interleaved_experts:
            return self._read(self._stack_name(role, layer), (count, columns, rows), expert).T
        return self._read(self._stack_name(role, layer), (count, rows, columns), expert)

    def stored(self, role: str, layer: int, expert: int) -> Quantized | None:
        """[out, in], if the checkpoint holds the matrix quantised."""
        count, rows, columns = self.shape(role, layer)
        if grid := self._mxfp4(role, layer, expert):
            return grid.quantized()
        if names := self._own_names(role, layer, expert):
            return self._checkpoint.stack_quantized(names, (rows, columns))
        if (name := self._stack_name(role, layer)) not in self._latest:
            self._latest = {name: self._checkpoint.stack_quantized([name], (count * rows, columns))}
        stack = self._latest[name]
        return None if stack is None else stack[expert * rows : (expert + 1) * rows]

    def biases(self, role: str, layer: int) -> Floats | None:
        """[experts, out], if the family has them."""
        if "experts" not in self._model.family.biases:
            return None
        return self._read(self._stack_name(role, layer, "_bias"), self.shape(role, layer)[:2]).astype(np.float32)

    def _mxfp4(self, role: str, layer: int, expert: int) -> Grid | None:
        blocks, exponents = (self._stack_name(role, layer, suffix) for suffix in ("_blocks", "_scales"))
        if blocks not in self._checkpoint:
            return None
        count, rows, columns = self.shape(role, layer)
        self._checkpoint.check_shape(blocks, (count, rows, -(-columns // BLOCK), BLOCK // 2))
        self._checkpoint.check_shape(exponents, (count, rows, -(-columns // BLOCK)))
        packed, powers = (self._checkpoint.read_raw(name, expert) for name in (blocks, exponents))
        if packed.dtype != np.uint8 or powers.itemsize != 1:
            self._model.config.refuse(f"{blocks} and {exponents} must hold bytes")
        levels = _MXFP4_CODES.take(split_nibbles(packed).reshape(rows, -1)[:, :columns])
        powers = powers.view(np.uint8)
        scales = np.where(powers == 255, np.float32(np.nan), np.ldexp(np.float32(1), powers.astype(np.int32) - 128))
        return Grid("MXFP4", exponents, levels, scales, np.arange(columns) // BLOCK)

    def _read(self, name: str, shape: tuple[int, ...], index: int | tuple[()] = ()) -> NDArray[Any]:
        self._checkpoint.check_shape(name, shape)
        return self._checkpoint.read(name, index)

    def _own_names(self, role: str, layer: int, expert: int) -> list[str]:
        """Empty unless each expert has modules of its own."""
        if self._name(layer, "0.down_proj.weight") not in self._checkpoint:
            return []
        return [self._name(layer, f"{expert}.{module}.weight") for module in _NAMES[role][1]]

    def _stack_name(self, role: str, layer: int, suffix: str = "") -> str:
        return self._name(layer, _NAMES[role][0] + suffix)

    def _name(self, layer: int, ending: str) -> str:
        family = self._model.family
        return stored_name(f"{family.modules['experts'][0].format(layer)}.{ending}", family, self._checkpoint)
