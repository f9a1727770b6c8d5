"""What a model makes of tokens that are given."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen.api.handle import loaded_model
from ortgen.api.model import Model


def score(model: Model, texts: Iterable[npt.ArrayLike], *, batch_size: int = 8) -> list[npt.NDArray[np.float32]]:
    """For each list of token ids, the log-probability of each token after the first.

    Up to `batch_size` texts share a pass. Only one chunk's logits are held at a time, however long the texts are.
    """
    return loaded_model(model).score(texts, batch_size)


def position_logits(model: Model, tokens: npt.ArrayLike) -> npt.NDArray[np.float32]:
    """The logits that follow each of the tokens, `[length, vocab_size]`."""
    return _core.position_logits(loaded_model(model).core, tokens)
