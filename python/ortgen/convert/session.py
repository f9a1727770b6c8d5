"""Runs the converter's own graphs, for calibration."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen import _os
from ortgen.runtime.python_session import cpu_session


class Session:
    """A graph on the CPU. Its caches are empty, and its states zero, unless they are fed."""

    def __init__(self, path: Path) -> None:
        self._session = cpu_session(path, _thread_count())

    def run(self, tokens: NDArray[np.int64], start: int, feed: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Every output, for `tokens` [batch, count] that follow `start` cached ones."""
        batch, count = tokens.shape
        known = {
            "input_ids": tokens,
            "attention_mask": np.ones((batch, start + count), np.int64),
            "position_ids": np.tile(np.arange(start, start + count, dtype=np.int64), (batch, 1)),
            **feed,
        }
        inputs = {
            value.name: known[value.name] if value.name in known else _blank(batch, value.shape)
            for value in self._session.get_inputs()
        }
        names = [value.name for value in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))


def _blank(batch: int, shape: Sequence[int | str]) -> NDArray[np.float32]:
    return np.zeros([batch, *(size if isinstance(size, int) else 0 for size in shape[1:])], np.float32)


def _thread_count() -> int:
    """OMP_NUM_THREADS, which NumPy obeys too, or else the CPUs that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal():
        return int(asked)
    return len(_os.allowed_cpus())
