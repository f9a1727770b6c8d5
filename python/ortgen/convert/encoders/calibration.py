"""Fitting an encoder's int8 matrices to the inputs that a few texts give them.

A few channels of those inputs are far larger than the rest, and take up the range of their quantisation blocks. So
each channel is divided by a factor, by which its column of the matrix is multiplied (SmoothQuant: Xiao et al., 2022).
The matrix is then rounded with its errors compensated. Together these at least halve the worst texts' error.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tokenizers

from ortgen.convert.arrays import Floats
from ortgen.convert.gptq import quantize_compensated
from ortgen.convert.quantize import Quantized, quantize
from ortgen.convert.session import Session

Samples = Mapping[str, Floats]
"""Inputs of each product, [tokens, channels], by the product's name."""

_QUIETEST = 0.7  # of the mean level; a channel that is quiet in these few texts may be loud in others
_UNSEEN = 0.3  # the share of the inputs' energy that is taken to lie in directions that these texts do not show
_MOST_COMPENSATED = 1 << 23  # weights in a matrix; a model with larger ones would take many minutes to convert
# The large channels are much the same for any text, and largest at special tokens and punctuation, so a few short
# texts show them.
_TEXTS = (
    "",
    "Yes.",
    "river",
    "Of course!",
    "Not now.",
    "Who?",
    "It works.",
    "Where did you leave the keys?",
    "best way to store fresh basil",
    "Error 503: the service is unavailable, try again in 30 seconds.",
    "The committee met on 4 March 1998 and, after a long debate, approved the budget.",
    'She laughed. "I never said that," she told him, and closed the door.',
    "def total(items): return sum(item.price for item in items)",
    "Der Zug nach München fährt um acht Uhr ab. ¿Dónde está la estación? 今天天气很好。",
    "Cells turn glucose into energy through a chain of reactions; the last of them need oxygen, which the blood "
    "carries from the lungs to every tissue in the body.",
)


def sample_inputs(draft: Path, tokenizer: tokenizers.Tokenizer, vocab_size: int, max_length: int) -> Samples:
    """`draft` is a graph whose outputs are the products' inputs."""
    session, found = Session(draft), dict[str, list[Floats]]()
    for text in _TEXTS:
        if ids := [token for token in tokenizer.encode(text).ids if token < vocab_size][:max_length]:
            tokens = np.array([ids], np.int64)
            for name, values in session.run(tokens, 0, {"token_type_ids": np.zeros_like(tokens)}).items():
                # Every text counts the same: in a short one, errors have few tokens over which to average out.
                found.setdefault(name, []).append(values.reshape(-1, values.shape[-1]) / np.float32(len(ids) ** 0.5))
    return {name: np.concatenate(rows) for name, rows in found.items()}


def fit_matrix(matrix: Floats, inputs: Floats) -> tuple[Quantized, Floats]:
    """The matrix at 8 bits, and what each channel of its input must first be multiplied by."""
    factors = np.sqrt(_column_levels(matrix) / _column_levels(inputs))
    if matrix.size > _MOST_COMPENSATED:
        return quantize(matrix / factors, 8), factors
    smoothed = inputs * factors
    moments = smoothed.T @ smoothed
    moments[np.diag_indices_from(moments)] += _UNSEEN * moments.diagonal().mean()
    return quantize_compensated(matrix / factors, moments, 8), factors


def _column_levels(rows: Floats) -> Floats:
    """Each column's root mean square, in units of their mean."""
    levels = np.sqrt(np.square(rows).mean(axis=0))
    relative: Floats = np.maximum(levels / max(levels.mean(), np.float32(1e-30)), _QUIETEST)
    return relative
