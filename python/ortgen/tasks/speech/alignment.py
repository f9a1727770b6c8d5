"""When each token is spoken, judged from where some heads of cross-attention look as Whisper writes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen._errors import ModelError
from ortgen.model.loaded import LoadedModel

Matrix = NDArray[np.float32]

_HEADS_AT_ONCE = 32  # A head's weights take up to 1.3 MiB, and a large model may use 320 heads.
# Compare-and-swap steps that leave the median of seven values in the middle. np.median takes ten times as long.
_MEDIAN_STEPS = ((0, 5), (0, 3), (1, 6), (2, 4), (0, 1), (3, 5), (2, 6), (2, 3), (3, 6), (4, 5), (1, 4), (1, 3), (3, 4))


def alignment_heads(model: LoadedModel, listed: Any) -> list[tuple[int, int]]:
    """The layers and heads that generation_config.json lists. With no list, OpenAI takes the later half of them all."""
    layers, heads = model.spec.layers, model.spec.kv_heads
    every = [(layer, head) for layer in range(layers) for head in range(heads)]
    if not listed:
        return every[layers // 2 * heads :]
    if not isinstance(listed, list) or not all(isinstance(pair, list) and tuple(pair) in every for pair in listed):
        raise ModelError(
            f"alignment_heads in the generation_config.json of {model.id} must be pairs of a layer below {layers} "
            f"and a head below {heads}, not {listed!r:.80}: correct the list or remove it"
        )
    return [(int(layer), int(head)) for layer, head in listed]


def align(
    model: LoadedModel,
    clip: _core.Conditioning,
    heads: Sequence[tuple[int, int]],
    prompt: Sequence[int],
    text: Sequence[int],
    positions: int,
) -> list[int]:
    """For each token of `text`, which includes the end token, the first of the encoder's positions that is its own."""
    scores = np.zeros((len(text), positions), np.float32)
    for first in range(0, len(heads), _HEADS_AT_ONCE):
        group = heads[first : first + _HEADS_AT_ONCE]
        for weights in _core.cross_attention_weights(model.core, [*prompt, *text], clip, group, positions):
            # Some positions draw every token's attention, so each is scored against its own mean.
            weights -= weights.mean(axis=0)
            weights /= np.sqrt(np.square(weights).mean(axis=0)) + np.finfo(np.float32).tiny
            scores += median_filter(weights[len(prompt) - 1 : -1])  # A row looks at the token that comes next.
    return best_path(scores)


def median_filter(matrix: Matrix) -> Matrix:
    """Along each row, over seven columns."""
    padded = np.pad(matrix, ((0, 0), (3, 3)), mode="reflect")
    values = [padded[:, shift : shift + matrix.shape[1]] for shift in range(7)]
    for low, high in _MEDIAN_STEPS:
        values[low], values[high] = np.minimum(values[low], values[high]), np.maximum(values[low], values[high])
    return values[3]


def best_path(scores: Matrix) -> list[int]:
    """Dynamic time warping: the column at which the best path from corner to corner enters each row.

    A path steps right, down or both. With the sums along a row in hand, a whole row is solved at once.
    """
    columns = np.arange(scores.shape[1])
    above = np.full(len(columns) + 1, -np.inf)  # The best totals in the last row, from column -1.
    above[0] = 0
    steps = []
    for row in scores:
        sums = np.cumsum(row, dtype=np.float64)
        gains = np.maximum(above[:-1], above[1:]) - (sums - row)  # Of entering at each column.
        best = np.maximum.accumulate(gains)
        entries = np.maximum.accumulate(np.where(gains == best, columns, 0))
        steps.append((entries, above[:-1] > above[1:]))
        above = np.concatenate([[-np.inf], best + sums])
    column, path = len(columns) - 1, []
    for entries, is_diagonal in reversed(steps):
        path.append(entry := int(entries[column]))
        column = entry - int(is_diagonal[entry])
    return path[::-1]
