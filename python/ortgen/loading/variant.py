"""Which of a model's forms a caller wants."""

from dataclasses import dataclass

from ortgen.runtime.providers import gpu_of
from ortgen.sources.layouts import check_precision, default_precision


@dataclass(frozen=True)
class Variant:
    """What a checkpoint converts to, or which of several exports runs."""

    precision: str | None
    gpu: str | None = None

    @classmethod
    def parse(cls, precision: str | None, device: str | None) -> "Variant":
        """From the arguments of these names."""
        check_precision(precision)
        return cls(precision, gpu_of(device))

    @property
    def label(self) -> str:
        """Its part of a cache key."""
        return "-".join(filter(None, [self.precision, self.gpu]))

    def for_checkpoint(self) -> "Variant":
        """With the device's default precision, if it has none."""
        return Variant(self.precision or default_precision(self.gpu), self.gpu)

    def on_cpu(self) -> list["Variant"]:
        """The CPU's variants that can stand in for a GPU's, best first."""
        return [Variant(self.for_checkpoint().precision), Variant(self.precision)] if self.gpu else []
