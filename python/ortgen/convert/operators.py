"""The operators that hold a matrix, in their float and their quantised forms, and the activations."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from ortgen.config.settings import Settings
from ortgen.convert.graph import MICROSOFT, GraphWriter
from ortgen.convert.quantize import BLOCK, Quantized, join_nibbles

Matrix = NDArray[Any] | Quantized  # [out, in]

_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy_level

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_fast": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "relu2": "relu2",
    "silu": "silu",
    "swish": "silu",
}
"""From transformers' names to those that `activate` takes."""


def activation_of(config: Settings, key: str, name: str, known: Mapping[str, str] = ACTIVATIONS) -> str:
    """What `activate` calls the activation `name`, which the config's `key` gives. Raises ModelError if it has none."""
    if name not in known:
        config.refuse(f"the activation {name!r:.80} is not supported; {key} must be one of {', '.join(known)}")
    return known[name]


def read_activation(config: Settings, key: str, default: str) -> str:
    """`activation_of` the name under `key`."""
    return activation_of(config, key, config.word(key, default))


def activate(graph: GraphWriter, name: str, x: ir.Value, activation: str) -> ir.Value:
    if activation == "silu":
        return graph.node("Mul", name, x, graph.node("Sigmoid", name, x))
    if activation in ("relu", "relu2"):
        rectified = graph.node("Relu", name, x)
        return rectified if activation == "relu" else graph.node("Mul", name, rectified, rectified)
    return graph.node("Gelu" if activation == "gelu" else "FastGelu", name, x, domain=MICROSOFT)


def multiply(graph: GraphWriter, name: str, x: ir.Value, matrix: Matrix, dtype: DTypeLike) -> ir.Value:
    """x @ matrix.T"""
    if isinstance(matrix, Quantized):
        return _multiply_quantized(graph, name, x, Table(graph, name, matrix, dtype))
    return graph.node("MatMul", name, x, graph.weight(f"{name}.weight", matrix.T, dtype))


class Table:
    """A matrix that is stored once, and serves both as an embedding and as a head."""

    def __init__(self, graph: GraphWriter, name: str, matrix: Matrix, dtype: DTypeLike) -> None:
        self._graph = graph
        self.rows, self.dtype = len(matrix), np.dtype(dtype)
        self.order: ir.Value | None = None
        if isinstance(matrix, Quantized):
            self.bits, self.columns = matrix.bits, matrix.columns
            self.stored = [
                graph.weight(f"{name}.weight_Q{matrix.bits}", matrix.codes, np.uint8),
                graph.weight(f"{name}.weight_scales", matrix.scales, dtype),
            ]
            if matrix.zero_points is not None:
                zero_points = join_nibbles(matrix.zero_points) if matrix.bits == 4 else matrix.zero_points
                self.stored.append(graph.weight(f"{name}.weight_zero_points", zero_points, np.uint8))
            if matrix.order is not None:
                self.order = graph.weight(f"{name}.order", matrix.order, np.int32)
        else:
            self.bits, self.columns = 0, matrix.shape[1]
            self.stored = [graph.weight(f"{name}.weight", matrix, dtype)]

    def lent_to(self, graph: GraphWriter) -> "Table":
        """For another graph in the same folder to look up, from the same bytes on disk."""
        lent = copy.copy(self)
        lent._graph, lent.stored = graph, [graph.borrow(value) for value in self.stored]
        return lent

    def look_up(self, name: str, ids: ir.Value) -> ir.Value:
        """matrix[ids]. A quantised matrix must be a whole number of blocks wide, with its columns in order."""
        graph = self._graph
        if not self.bits:
            return graph.node("Gather", name, self.stored[0], ids, axis=0)
        codes, *factors = self.stored
        rows = graph.node("Reshape", name, codes, graph.constant([self.rows, self.columns * self.bits // 8]))
        layout = {"bits": self.bits, "block_size": BLOCK, "gather_axis": 0, "quantize_axis": 1}
        return graph.node("GatherBlockQuantized", name, rows, ids, *factors, domain=MICROSOFT, **layout)

    def multiply(self, name: str, x: ir.Value) -> ir.Value:
        """x @ matrix.T"""
        if self.bits:
            return _multiply_quantized(self._graph, name, x, self)
        return self._graph.node("MatMul", name, x, self._graph.node("Transpose", name, self.stored[0], perm=[1, 0]))


def _multiply_quantized(graph: GraphWriter, name: str, x: ir.Value, table: Table) -> ir.Value:
    layout = {"K": table.columns, "N": table.rows, "bits": table.bits, "block_size": BLOCK}
    accuracy = {"accuracy_level": _INT8_ACTIVATIONS} if table.dtype == np.float32 else {}  # A GPU stays in float16.
    if table.order is not None:
        x = graph.node("Gather", f"{name}/order", x, table.order, axis=-1)
    return graph.node("MatMulNBits", name, x, *table.stored, domain=MICROSOFT, **accuracy, **layout)
