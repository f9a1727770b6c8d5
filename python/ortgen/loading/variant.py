"""Which of a model's forms a caller wants."""

from dataclasses import dataclass, replace

from ortgen.runtime.providers import gpu_of
from ortgen.sources.layouts import check_precision, default_precision

ENCODER = "encoder"
BESIDE_EXPORT = "encoder-beside-export"
"""Made for a precision that the repository's exports lack. It must not become the default in their place."""


@dataclass(frozen=True)
class Variant:
    """What a checkpoint converts to, or which of several exports runs."""

    precision: str | None
    gpu: str | None = None
    encoder: str = ""
    """For the conversion of an encoder: ENCODER or BESIDE_EXPORT."""

    @classmethod
    def parse(cls, precision: str | None, device: str | None) -> "Variant":
        """From the arguments of these names."""
        check_precision(precision)
        return cls(precision, gpu_of(device))

    @property
    def label(self) -> str:
        """Its part of a cache key."""
        return "-".join(filter(None, [self.encoder, self.precision, self.gpu]))

    def for_checkpoint(self) -> "Variant":
        """With the device's default precision, if it has none."""
        return replace(self, precision=self.precision or default_precision(self.gpu))

    def on_cpu(self) -> list["Variant"]:
        """The CPU's variants that can stand in for a GPU's, best first."""
        return [Variant(self.for_checkpoint().precision), Variant(self.precision)] if self.gpu else []
