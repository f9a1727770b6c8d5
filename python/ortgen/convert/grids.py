"""The form that all quantised safetensors share, once their bits are unpacked: weight = (level - zero) * scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.arrays import Floats
from ortgen.convert.quantize import BLOCK, Quantized, join_nibbles, split_nibbles
from ortgen.convert.stored import StoredMatrix


@dataclass
class Grid(StoredMatrix):
    """A matrix whose columns fall into groups, each with a scale and a zero for every row."""

    format: str
    where: str
    levels: NDArray[np.uint8]  # [rows, columns]
    scales: Floats  # [rows, groups]
    groups: NDArray[Any]  # [columns]
    bits: int = 8
    zeros: NDArray[np.uint8] | None = None  # [rows, groups]; by default the middle of the range
    values: Floats | None = None  # for a float format, the number that each level stands for

    def __post_init__(self) -> None:
        self.shape = self.levels.shape

    def _floats(self, rows: slice) -> Floats:
        levels = self.levels[rows]
        if self.values is not None:
            values = self.values.take(levels)
        else:
            values = levels.astype(np.float32)
            values -= 1 << self.bits - 1 if self.zeros is None else self.zeros[rows].take(self.groups, axis=1)
        values *= self.scales[rows].take(self.groups, axis=1)
        return values

    def _repacked(self) -> Quantized | None:
        """Each quantisation block takes its group's scale. Scattered groups (act-order) are brought together."""
        order, padding = np.argsort(self.groups, kind="stable"), -len(self.groups) % BLOCK
        blocks = np.pad(self.groups[order], (0, padding), "edge").reshape(-1, BLOCK)
        if self.values is not None or (blocks != blocks[:, :1]).any():
            return None
        is_scattered = bool((np.diff(order) != 1).any())
        bits = 4 if self.bits <= 4 else 8
        middle, shift = 1 << self.bits - 1, np.uint8((1 << bits - 1) - (1 << self.bits - 1))
        codes = (self.levels.take(order, axis=1) if is_scattered else self.levels) + shift
        codes = np.pad(codes, ((0, 0), (0, padding)), constant_values=1 << bits - 1).reshape(len(codes), -1, BLOCK)
        zeros = None if self.zeros is None or (self.zeros == middle).all() else self.zeros[:, blocks[:, 0]] + shift
        codes, scales = join_nibbles(codes) if bits == 4 else codes, self.scales.take(blocks[:, 0], axis=1)
        return Quantized(codes, scales, bits, len(order), zeros, order if is_scattered else None)


def unpack_bits(words: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """[rows, words] as [rows, fields] of `bits` each, from the lowest bit up. A field may straddle two words."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits in (4, 8):
        return data if bits == 8 else split_nibbles(data)
    single = np.unpackbits(data, axis=1, bitorder="little")
    fields = single[:, : single.shape[1] // bits * bits].reshape(len(data), -1, bits)
    return np.packbits(fields, axis=2, bitorder="little")[..., 0]
