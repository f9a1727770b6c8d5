"""int4 matrices fitted to what flows through the model.

Each layer is built as a float32 graph of its own and run on the calibration text, so only one layer is in memory
at a time, and a family that converts can be calibrated with no further code.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.convert.architecture import Architecture
from ortgen.convert.arrays import Floats
from ortgen.convert.decoder import TOKENS_SHAPE, DecoderBuilder, Stream
from ortgen.convert.gptq import quantize_compensated
from ortgen.convert.graph import GraphWriter
from ortgen.convert.quantize import Quantized, quantize
from ortgen.convert.session import Session
from ortgen.convert.weights import Weights

_BATCHES = 4


class Calibrator:
    """Quantises the matrices of one layer after another. `scratch` is a folder for the layers' graphs."""

    def __init__(self, model: Architecture, weights: Weights, tokens: NDArray[np.int64], scratch: Path) -> None:
        self._model, self._weights, self._path = model, weights, scratch / "layer.onnx"
        self._tokens = np.array_split(tokens, _BATCHES)
        self._streams: list[dict[str, NDArray[Any]]] = [{} for _ in self._tokens]  # what enters the next layer
        self._next_layer = 0
        self._moments: dict[str, Floats] = {}

    def matrix(self, role: str, layer: int | None) -> Quantized:
        """A MatrixSource."""
        if layer is None:
            return quantize(self._weights.matrix(role), 8)
        while self._next_layer <= layer:  # No one asks for a layer that is already quantised.
            self._moments = self._measure(self._next_layer, self._write_layer(self._next_layer))
            self._next_layer += 1
        moments = self._moments.pop(role)
        if not np.isfinite(moments).all():
            raise ModelError(f"layer {layer} overflows float32, so it cannot be calibrated: the weights are damaged")
        return quantize_compensated(self._weights.matrix(role, layer), moments)

    def _write_layer(self, layer: int) -> list[str]:
        """Write the layer's graph. It also outputs each matrix's input, named by the roles that are returned."""
        with GraphWriter(self._path) as graph:
            builder = DecoderBuilder(graph, self._model, self._weights, self._weights.matrix, np.float32)
            shape = (*TOKENS_SHAPE, self._model.hidden_size)
            if layer == 0:
                stream = builder.embed()
            else:
                stream = Stream(*(graph.input(f"in.{part}", np.float32, shape) for part in Stream._fields))
            outputs = builder.layer(layer, stream)._asdict() | builder.matrix_inputs
            for name, value in outputs.items():
                graph.output(value, name, np.float32)
        return list(builder.matrix_inputs)

    def _measure(self, layer: int, roles: Iterable[str]) -> dict[str, Floats]:
        session = Session(self._path, self._model)
        moments: dict[str, Any] = defaultdict(float)
        for batch, tokens in enumerate(self._tokens):
            outputs = session.run(tokens, 0, self._streams[batch])
            self._streams[batch] = {f"in.{part}": outputs[part] for part in Stream._fields}
            for role in roles:
                x = outputs[role].reshape(tokens.size, -1)
                moments[role] += x.T @ x
        return moments
