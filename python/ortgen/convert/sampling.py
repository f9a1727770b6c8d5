"""Calibration text that the model writes itself, so that no data set is needed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.architecture import Architecture
from ortgen.convert.session import Session

_SEQUENCES = 32
_LENGTH = 128


def sample_length(model: Architecture) -> int:
    """How many tokens each sampled sequence has."""
    return min(_LENGTH, model.context_length)


def sample_text(graph: Path, model: Architecture, bos: int | None, advance: Callable[[], None]) -> NDArray[np.int64]:
    """Token ids [sequences, length], drawn at temperature 1. `advance` is called once for each position."""
    session, random = Session(graph), np.random.default_rng(0)
    # Half the sequences open as a real prompt does. The others open with any token, which spreads the topics.
    tokens = random.integers(model.vocab_size, size=(_SEQUENCES, sample_length(model)), dtype=np.int64)
    if bos is not None:
        tokens[::2, 0] = bos
    advance()
    cache: dict[str, NDArray[Any]] = {}
    for position in range(1, tokens.shape[1]):
        outputs = session.run(tokens[:, position - 1 : position], position - 1, cache)
        tokens[:, position] = _draw(outputs["logits"][:, 0], random)
        cache = {_past_name(name): value for name, value in outputs.items() if name != "logits"}
        advance()
    return tokens


def _past_name(present: str) -> str:
    return present.replace("present", "past_key_values" if present.endswith(("key", "value")) else "past")


def _draw(logits: NDArray[np.float32], random: np.random.Generator) -> list[int]:
    totals = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1, dtype=np.float64)
    return [int(row[:-1].searchsorted(random.random() * row[-1])) for row in totals]
