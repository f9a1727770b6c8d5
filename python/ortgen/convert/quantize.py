"""Block quantisation, in the layout of MatMulNBits: weight = (code - 2^(bits - 1)) * scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.arrays import Floats, strips

BLOCK = 32
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FLOAT16_LEAST = float(np.finfo(np.float16).smallest_subnormal)
# The 4-bit levels at which the scale search tries a block's largest weight. Past 8, that weight is clipped.
_PEAK_LEVELS = (8.0, 7.0, 7.5, 8.5, 9.0, 6.5, 7.25, 7.75, 8.25, 9.5)


@dataclass(frozen=True)
class Quantized:
    """A matrix [rows, columns], quantised in blocks along each row."""

    codes: NDArray[np.uint8]  # [rows, blocks, BLOCK * bits / 8]
    scales: Floats  # [rows, blocks]
    bits: int
    columns: int

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> "Quantized":
        return Quantized(self.codes[rows], self.scales[rows], self.bits, self.columns)


def quantize(matrix: NDArray[Any], bits: int) -> Quantized:
    """Round each weight to the nearest level."""
    count = -(-matrix.shape[1] // BLOCK)
    codes = np.empty((len(matrix), count, BLOCK * bits // 8), np.uint8)
    scales = np.empty((len(matrix), count), np.float32)
    for rows in strips(matrix):
        blocks = to_blocks(matrix[rows])
        scales[rows] = search_scales(blocks) if bits == 4 else _storable(_peaks(blocks) / -127)
        codes[rows] = pack(nearest_levels(blocks / scales[rows, :, None], bits), bits)
    return Quantized(codes, scales, bits, matrix.shape[1])


def to_blocks(matrix: NDArray[Any]) -> Floats:
    """[rows, columns] as [rows, blocks, BLOCK], the last block filled with zeros."""
    values = np.ascontiguousarray(matrix, dtype=np.float32)
    if missing := -values.shape[1] % BLOCK:
        values = np.pad(values, ((0, 0), (0, missing)))
    return values.reshape(len(values), -1, BLOCK)


def nearest_levels(values: Floats, bits: int) -> Floats:
    """Round, in place, to the signed whole numbers that `bits` can hold."""
    np.rint(values, out=values)
    return values.clip(-(1 << bits - 1), (1 << bits - 1) - 1, out=values)


def pack(levels: Floats, bits: int) -> NDArray[np.uint8]:
    """Signed levels [..., BLOCK] as bytes; at 4 bits the earlier weight takes the low half."""
    codes = (levels + (1 << bits - 1)).astype(np.uint8)
    return codes if bits == 8 else np.bitwise_or(codes[..., 0::2], codes[..., 1::2] << 4, dtype=np.uint8)


def search_scales(blocks: Floats, importance: Floats | None = None) -> Floats:
    """For each block, the 4-bit scale with the least squared error, each column's error weighted by `importance`."""
    emphasis = np.ones(blocks.shape[1:], np.float32) if importance is None else to_blocks(importance[None])[0]
    peaks = _peaks(blocks)
    # The levels run from -8 to 7, so the scale takes the sign that puts the largest weight on the longer side.
    best, best_gain = peaks / -8, np.zeros_like(peaks)
    unit = blocks / np.where(peaks == 0, 1, -peaks)[..., None]
    for peak_level in _PEAK_LEVELS:
        levels = nearest_levels(unit * np.float32(peak_level), 4)
        weighted = levels * emphasis
        overlap, energy = np.einsum("rbk,rbk->rb", weighted, blocks), np.einsum("rbk,rbk->rb", weighted, levels)
        fitted = overlap / np.maximum(energy, 1e-30)  # least squares; it takes fitted * overlap off the error
        gain = fitted * overlap
        best, best_gain = np.where(gain > best_gain, fitted, best), np.maximum(gain, best_gain)
    return _storable(best)


def _peaks(blocks: Floats) -> Floats:
    """The weight of the largest magnitude in each block, with its sign."""
    peaks: Floats = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1)[..., None], axis=-1)[..., 0]
    return peaks


def _storable(scales: Floats) -> Floats:
    """Non-zero scales that float16 holds exactly, so that kernels which keep them in float16 lose nothing."""
    magnitudes = np.abs(scales).clip(_FLOAT16_LEAST, _FLOAT16_MAX)
    rounded: Floats = np.copysign(magnitudes, scales).astype(np.float16).astype(np.float32)
    return rounded
