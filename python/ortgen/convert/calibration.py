"""int4 matrices fitted to what flows through the model.

Each layer is built as a float32 graph of its own and run on the calibration text, so only one layer is in memory
at a time, and a family that converts can be calibrated with no further code.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.convert.architecture import Architecture
from ortgen.convert.arrays import Floats
from ortgen.convert.decoder.builder import DecoderBuilder, Stream
from ortgen.convert.decoder.parts import TOKENS_SHAPE, Parts
from ortgen.convert.format import Format
from ortgen.convert.gptq import quantize_compensated
from ortgen.convert.graph import GraphWriter
from ortgen.convert.quantize import Quantized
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

    def matrix(self, role: str, layer: int) -> Quantized:
        """Layers must be asked for in order."""
        while self._next_layer <= layer:  # No one asks for a layer that is already quantised.
            self._moments = self._measure(*self._write_layer(self._next_layer))
            self._next_layer += 1
        moments = self._moments.pop(role)
        if not np.isfinite(moments).all():
            raise ModelError(f"layer {layer} overflows float32, so it cannot be calibrated: the weights are damaged")
        return quantize_compensated(self._weights.matrix(role, layer), moments)

    def _write_layer(self, layer: int) -> tuple[dict[str, str], dict[str, str]]:
        """Write the layer's graph. Returns the outputs that hold each matrix's input, and what later layers read."""
        with GraphWriter(self._path) as graph:
            parts = Parts(graph, self._model, self._weights, self._weights.matrix, Format("fp32", []))
            builder = DecoderBuilder(parts)
            parts.carried = {
                name: graph.input(name, np.float32, (*TOKENS_SHAPE, array.shape[-1]))
                for name, array in self._streams[0].items()
            }
            if layer == 0:
                stream = builder.embed()
            else:
                stream = Stream(parts.carried.pop("total"), parts.carried.pop("update", None))
            passed = builder.layer(layer, stream)._asdict() | parts.carried

            def outputs(prefix: str, values: Mapping[str, ir.Value | None]) -> dict[str, str]:
                found = {name: f"{prefix}.{name}" for name, value in values.items() if value is not None}
                for name, output in found.items():  # Copies, as one value may be several outputs, or an input.
                    graph.output(graph.node("Identity", output, values[name]), output, np.float32)
                return found

            return outputs("matrix", parts.matrix_inputs), outputs("next", passed)

    def _measure(self, matrix_inputs: dict[str, str], passed: dict[str, str]) -> dict[str, Floats]:
        session = Session(self._path)
        moments: dict[str, Any] = defaultdict(float)
        for batch, tokens in enumerate(self._tokens):
            outputs = session.run(tokens, 0, self._streams[batch])
            self._streams[batch] = {name: outputs[output] for name, output in passed.items()}
            for role, output in matrix_inputs.items():
                x = outputs[output].reshape(tokens.size, -1)
                moments[role] += x.T @ x
        return moments
