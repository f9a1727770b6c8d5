"""Block quantisation, in the layout of MatMulNBits: weight = (code - zero point) * scale.

A matrix without zero points has 2^(bits - 1) for each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.arrays import Floats, strips

BLOCK = 32
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FLOAT16_LEAST = float(np.finfo(np.float16).smallest_subnormal)
# The 4-bit levels at which the scale search tries a block's largest weight. Past 8, that weight is clipped.
_PEAK_LEVELS = (8.0, 7.0, 7.5, 8.5, 9.0, 6.5, 7.25, 7.75, 8.25, 9.5)


class Origin(NamedTuple):
    """The quantised format that a checkpoint held some weights in."""

    name: str
    is_exact: bool  # repacked; else rounded again


@dataclass(frozen=True)
class Quantized:
    """A matrix [rows, columns], quantised in blocks along each row."""

    codes: NDArray[np.uint8]  # [rows, blocks, BLOCK * bits / 8]
    scales: Floats  # [rows, blocks]
    bits: int
    columns: int
    zero_points: NDArray[np.uint8] | None = None  # [rows, blocks]
    order: NDArray[np.intp] | None = None  # column i of the codes multiplies input order[i]
    origins: frozenset[Origin] = frozenset()

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.columns

    @property
    def is_plain(self) -> bool:
        """Whether the codes and the scales say everything."""
        return self.zero_points is None and self.order is None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "Quantized":
        zero_points = None if self.zero_points is None else self.zero_points[rows]
        return replace(self, codes=self.codes[rows], scales=self.scales[rows], zero_points=zero_points)

    def widened(self, bits: int) -> "Quantized":
        """The same weights, in codes of at least `bits`."""
        if bits <= self.bits:
            return self
        shift = np.uint8(128 - 8)
        zero_points = None if self.zero_points is None else self.zero_points + shift
        return replace(self, codes=split_nibbles(self.codes) + shift, bits=8, zero_points=zero_points)


def stack_rows(parts: Sequence[Quantized | None]) -> Quantized | None:
    """One matrix with the rows of all, unchanged. None if a part is, or if their columns differ."""
    found = [part for part in parts if part is not None]
    if len(found) < len(parts):
        return None
    first = found[0]
    if any(part.columns != first.columns or not np.array_equal(part.order, first.order) for part in found):  # type: ignore[arg-type]
        return None
    if len(found) == 1:
        return first
    bits = max(part.bits for part in found)
    found, zero_points = [part.widened(bits) for part in found], None
    if any(part.zero_points is not None for part in found):
        middle = np.uint8(1 << bits - 1)
        zero_points = np.concatenate(
            [np.full(part.scales.shape, middle) if part.zero_points is None else part.zero_points for part in found]
        )
    codes, scales = np.concatenate([part.codes for part in found]), np.concatenate([part.scales for part in found])
    origins = frozenset().union(*(part.origins for part in found))
    return Quantized(codes, scales, bits, first.columns, zero_points, first.order, origins)


def quantize(matrix: NDArray[Any], bits: int) -> Quantized:
    """Round each weight to the nearest level."""
    return quantize_rows(matrix.__getitem__, (len(matrix), matrix.shape[1]), bits)


def quantize_rows(read: Callable[[slice], NDArray[Any]], shape: tuple[int, int], bits: int) -> Quantized:
    """`quantize`, for a matrix that `read` gives a few rows at a time."""
    count = -(-shape[1] // BLOCK)
    codes = np.empty((shape[0], count, BLOCK * bits // 8), np.uint8)
    scales = np.empty((shape[0], count), np.float32)
    for rows in strips(codes):
        blocks = to_blocks(read(rows))
        scales[rows] = choose_scales(blocks, bits)
        codes[rows] = pack(nearest_levels(blocks / scales[rows, :, None], bits), bits)
    return Quantized(codes, scales, bits, shape[1])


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
    return codes if bits == 8 else join_nibbles(codes)


def join_nibbles(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """4-bit codes [..., n] as bytes [..., ceil(n / 2)]."""
    if codes.shape[-1] % 2:
        codes = np.concatenate([codes, np.zeros_like(codes[..., :1])], axis=-1)
    pairs: NDArray[np.uint16] = np.ascontiguousarray(codes).view("<u2")
    return (pairs | pairs >> 4).astype(np.uint8)


def split_nibbles(packed: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The inverse of `join_nibbles`."""
    pairs: NDArray[np.uint16] = packed.astype("<u2", order="C")
    return ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)


def choose_scales(blocks: Floats, bits: int, importance: Floats | None = None) -> Floats:
    """One for each block. At 8 bits, a search would gain little."""
    return search_scales(blocks, importance) if bits == 4 else _storable(_peaks(blocks) / -127)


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
