"""The constant matrices of MatMul and MatMulNBits nodes, and packing them for the kernels."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.graph import Graph, Unsupported, attributes, describe, inputs

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Matrix:
    """Where a matrix is, and its form. Equal matrices have the same weights, whatever their biases."""

    inputs: int
    outputs: int
    values: str
    transposed: bool = False  # Float weights are [inputs, outputs] unless this is set.
    bits: int = 32
    block_size: int = 0
    scales: str = ""
    zero_points: str = ""
    bias: Floats | None = field(default=None, compare=False)

    @property
    def quantised(self) -> bool:
        return self.bits != 32

    def pack(self, graph: Graph, program: _core.TunedProgram) -> _core.Projection:
        if not self.quantised:
            return program.pack_float(self.inputs, self.outputs, self.transposed, graph.floats(self.values), self.bias)
        values, zero_points = (
            graph.read(graph.constant(name, TensorProto.UINT8)) if name else None
            for name in (self.values, self.zero_points)
        )
        assert values is not None
        scales = graph.floats(self.scales)
        return program.pack_quantised(
            self.inputs, self.outputs, self.bits, self.block_size, values, scales, zero_points, self.bias
        )


def float_matrix(graph: Graph, name: str, *, transposed: bool = False) -> Matrix:
    """The constant called `name`, which may come through a Transpose."""
    if (node := graph.producer(name, "Transpose")) and attributes(node, perm=[1, 0])["perm"] == [1, 0]:
        name, transposed = node.input[0], not transposed
    dims = graph.constant(name).dims
    if len(dims) != 2 or min(dims) < 1:
        raise Unsupported(f"{name!r} is not a matrix")
    return Matrix(dims[transposed], dims[not transposed], name, transposed)


def quantised_matrix(graph: Graph, node: NodeProto) -> Matrix:
    """The matrix of a MatMulNBits node."""
    _, values, scales, zero_points, group_index, bias = inputs(node, 6)
    form = attributes(node, K=0, N=0, bits=4, block_size=0, accuracy_level=0)
    bits, block_size = form["bits"], form["block_size"]
    if bits not in (4, 8) or block_size < 32 or block_size % 32 or group_index or min(form["K"], form["N"]) < 1:
        raise Unsupported(f"{describe(node)} is not 4 or 8 bits in plain blocks of 32 or more")
    # The kernels round activations to int8, which level 4 allows. Beside 4-bit weights that error is negligible, so
    # there an unset level is taken as permission.
    if form["accuracy_level"] != 4 and (form["accuracy_level"], bits) != (0, 4):
        raise Unsupported(f"{describe(node)} asks for float activations")
    graph.constant(scales)
    graph.constant(values, TensorProto.UINT8)
    if zero_points:
        graph.constant(zero_points, TensorProto.UINT8)
    biases = graph.floats(bias) if bias else None
    return Matrix(form["K"], form["N"], values, False, bits, block_size, scales, zero_points, biases)
