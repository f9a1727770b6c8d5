"""Which form each matrix takes at a precision: the checkpoint's own if that is quantised and fits, else a new one."""

from collections.abc import Callable
from functools import cache

from ortgen.convert.operators import Matrix
from ortgen.convert.quantize import Quantized, quantize
from ortgen.convert.weights import Weights

LayerMatrices = Callable[[str, int], Quantized]


class Matrices:
    """A MatrixSource. `calibrate` makes a better one for the layers, and is called only if they need rounding."""

    def __init__(self, weights: Weights, precision: str, calibrate: Callable[[], LayerMatrices] | None = None) -> None:
        self._weights, self._precision = weights, precision
        self._calibrate = cache(calibrate) if calibrate else None
        self.is_calibrated = False
        self.layer_bits: set[int] = set()
        self.notes: set[str] = set()
        """What became of each quantised format that the checkpoint has."""

    def __call__(self, role: str, layer: int | None, expert: int | None = None) -> Matrix:
        if self._precision in ("fp32", "fp16"):
            return self._weights.matrix(role, layer, expert)
        # Embeddings and the head stay at 8 bits: at 4 they cause a third of a small model's error.
        in_layer = layer is not None and role != "layer_embedding"
        bits = 4 if self._precision == "int4" and in_layer else 8
        stored = self._weights.stored(role, layer, expert)
        # Experts share their input, so none can have its columns in an order of its own.
        if stored is not None and stored.bits <= bits and (expert is None or stored.order is None):
            matrix = stored
        elif self._calibrate and layer is not None and in_layer:
            self.is_calibrated = True
            matrix = self._calibrate()(role, layer)
        else:
            matrix = quantize(self._weights.matrix(role, layer, expert), bits)
        for origin in () if stored is None else stored.origins:
            how = "repacked exactly in" if origin.is_exact and matrix is stored else "rounded again to"
            self.notes.add(f"{origin.name} {how} {matrix.bits} bits")
        if in_layer:
            self.layer_bits.add(matrix.bits)
        return matrix
