"""What a conversion is to write."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ortgen.runtime.providers import ProviderList


@dataclass(frozen=True)
class Format:
    """A precision, on a device."""

    precision: str
    providers: ProviderList
    """Empty for the CPU."""

    @property
    def dtype(self) -> DTypeLike:
        """Of the activations, the scales and the cache. CUDA has no float32 GroupQueryAttention."""
        is_half = self.precision == "fp16" or (self.providers and self.precision != "fp32")
        return np.float16 if is_half else np.float32
