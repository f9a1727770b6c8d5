"""What a model makes of tokens that are given."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import count, instance
from ortgen.api.model import Model


def score(model: Model, texts: Iterable[npt.ArrayLike], *, batch_size: int = 8) -> list[npt.NDArray[np.float32]]:
    """For each list of token ids, the log-probability of each token after the first.

    Up to `batch_size` texts share a pass. Only one chunk's logits are held at a time, however long the texts are.
    """
    instance("model", model, Model)
    batch_size = count("batch_size", batch_size, 1)
    rows = list(texts)
    scores: list[npt.NDArray[np.float32]] = []
    for start in range(0, len(rows), batch_size):
        scores += _core.score(model, rows[start : start + batch_size])
    return scores


def position_logits(model: Model, tokens: npt.ArrayLike) -> npt.NDArray[np.float32]:
    """The logits that follow each of the tokens, `[length, vocab_size]`."""
    return _core.position_logits(instance("model", model, Model), tokens)
