"""Working on a large matrix a few rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]  # float32; NumPy's type stubs do not keep the width through arithmetic

_STRIP_VALUES = 1 << 16  # small enough to stay in the processor's cache


def strips(matrix: NDArray[Any]) -> Iterator[slice]:
    """Ranges of rows that cover `matrix`, for work whose temporaries must stay small."""
    step = max(1, _STRIP_VALUES * len(matrix) // matrix.size)
    return (slice(start, start + step) for start in range(0, len(matrix), step))
