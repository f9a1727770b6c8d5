"""Error-compensated rounding (GPTQ: Frantar et al., 2022).

Columns are rounded one after another, and the columns still to come absorb each one's error as far as their inputs
are correlated with its input. The scales are fixed beforehand, so the order leaves no trace in the stored matrix.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.arrays import Floats, strips
from ortgen.convert.quantize import BLOCK, Quantized, choose_scales, nearest_levels, pack, to_blocks

_DAMPING = 0.03  # added to the correlations' diagonal: a few thousand tokens only estimate them
_PANEL = 64  # columns whose share of all earlier errors comes from one matrix product


def quantize_compensated(matrix: NDArray[Any], moments: Floats, bits: int = 4) -> Quantized:
    """Quantise `matrix` [rows, columns] for inputs x whose sum of outer(x, x) is `moments`."""
    energy = moments.diagonal() + np.float32(1e-6 * moments.diagonal().mean() + 1e-30)
    blocks = (to_blocks(matrix[rows]) for rows in strips(matrix))
    scales = np.concatenate([choose_scales(strip, bits, energy) for strip in blocks])
    order = np.argsort(-energy, kind="stable")  # the columns that matter most leave the most room for correction
    columns = np.asarray(matrix, np.float32).T[order]
    levels = np.empty_like(columns)
    levels[order] = _round_in_order(columns, scales.T[order // BLOCK], _feedback(moments, energy, order), bits)
    return Quantized(pack(to_blocks(levels.T), bits), scales, bits, matrix.shape[1])


def _feedback(moments: Floats, energy: Floats, order: NDArray[np.intp]) -> Floats:
    """[j, i], for i < j: how much of column i's error column j takes on.

    That is U's transpose, where moments = U D U^T with U upper triangular and a unit diagonal: a Cholesky
    factorisation from the last column back. It is taken on the correlations, which float32 holds well.
    """
    backwards = order[::-1]
    size = np.sqrt(energy[backwards])
    correlations = moments[np.ix_(backwards, backwards)] / size / size[:, None]
    np.fill_diagonal(correlations, 1 + _DAMPING)
    factor = np.linalg.cholesky(correlations) * size[:, None]
    return np.ascontiguousarray((factor / factor.diagonal())[::-1, ::-1].T, dtype=np.float32)


def _round_in_order(columns: Floats, scales: Floats, feedback: Floats, bits: int) -> Floats:
    """The levels of `columns` [columns, rows], given each weight's scale."""
    levels, errors = np.empty_like(columns), np.empty_like(columns)
    for start in range(0, len(columns), _PANEL):
        panel = slice(start, start + _PANEL)
        targets = columns[panel] + feedback[panel, :start] @ errors[:start]
        for j, target in enumerate(targets, start):
            target += feedback[j, start:j] @ errors[start:j]
            levels[j] = nearest_levels(target / scales[j], bits)
            errors[j] = columns[j] - levels[j] * scales[j]
    return levels
