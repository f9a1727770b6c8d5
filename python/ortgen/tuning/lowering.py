"""Translating a whole graph into row-wise operations. One node without an exact equal stops it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning import operations as ops
from ortgen.tuning.attention import Rotation, read_attention, read_rotation, with_rotations
from ortgen.tuning.graph import Graph, Unsupported, attributes, describe, inputs, is_one_of, names_read
from ortgen.tuning.matrices import Floats, Matrix, float_matrix, quantised_matrix


@dataclass(frozen=True)
class Interface:
    """The names under which the config says that the decoder feeds and reads the graph."""

    input_ids: str
    attention_mask: str
    position_ids: str
    logits: str
    vocab_size: int

    @staticmethod
    def of(genai_config: dict[str, Any]) -> "Interface":
        decoder = genai_config["model"]["decoder"]
        fed = (decoder.get("inputs", {}).get(name, name) for name in ("input_ids", "attention_mask", "position_ids"))
        ids, mask, positions = fed
        logits = decoder.get("outputs", {}).get("logits", "logits")
        return Interface(ids, mask, positions, logits, genai_config["model"].get("vocab_size", 0))


def lower(graph: Graph, interface: Interface) -> ops.Operations:
    """The graph's operations, up to its logits. Raises Unsupported."""
    attention = [node for node in graph.proto.node if node.op_type == "GroupQueryAttention"]
    if not attention:
        raise Unsupported("the graph does not use GroupQueryAttention")
    known = {interface.input_ids, interface.attention_mask, interface.position_ids, interface.logits}
    known.update(name for node in attention for name in (*node.input[3:5], *node.output[1:3]))
    for value in (*graph.proto.input, *graph.proto.output):
        if value.name not in known:
            raise Unsupported(f"the graph has an extra input or output, {value.name!r}")

    lowering = _Lowering(graph, interface)
    for node in graph.proto.node:
        lowering.visit(node)
    logits = lowering.value(interface.logits)
    if logits != next(reversed(lowering.operations)) or lowering.width(logits) != interface.vocab_size:
        raise Unsupported(f"the graph does not end in {interface.vocab_size} logits a token")
    return lowering.operations


class _Lowering:
    def __init__(self, graph: Graph, interface: Interface) -> None:
        self.operations: ops.Operations = {}
        self._graph = graph
        self._interface = interface
        self._lookup_indices = ([interface.input_ids], [interface.position_ids])
        self._aliases: dict[str, str] = {}  # Every tensor that holds activations, and the operation that makes it.
        self._head_sizes: dict[str, int] = {}  # Those among them that are reshaped to one head a row.
        self._rotations: dict[str, tuple[str, Rotation]] = {}  # Rotated tensors, which only attention may read.

    def visit(self, node: NodeProto) -> None:
        if not node.output:
            raise Unsupported(f"a {node.op_type} node has no output")
        if any(name in self._aliases or name in self._rotations for name in names_read(node)):
            if not is_one_of(node, *_NODES):
                raise Unsupported(f"{describe(node)} has no tuned form")
            _NODES[node.op_type](self, node)
        elif is_one_of(node, "Gather", "GatherBlockQuantized") and node.input[1:2] in self._lookup_indices:
            self._embedding(node)
        # Any other node computes a constant or a length. Whoever reads it checks it.

    def value(self, name: str, *, per_head: bool = False) -> str:
        if name not in self._aliases or (name in self._head_sizes and not per_head):
            raise Unsupported(f"{name!r} is not one row of activations a token")
        return self._aliases[name]

    def width(self, name: str) -> int:
        return self.operations[self.value(name, per_head=True)].width

    def _define(self, name: str, operation: ops.Operation) -> str:
        if name in self._aliases:
            raise Unsupported(f"{name!r} is computed twice")
        self.operations[name] = operation
        self._aliases[name] = name
        return name

    def _row(self, name: str, width: int) -> Floats:
        constant = self._graph.floats(name)
        if constant.ndim > 3 or constant.size not in (1, width) or constant.size not in (1, *constant.shape[-1:]):
            raise Unsupported(f"{name!r} is neither a scalar nor a row of {width}")
        return np.broadcast_to(constant.reshape(-1), width).copy()

    def _embedding(self, node: NodeProto) -> None:
        table = self._table(node)
        tied = node.input[1] == self._interface.input_ids and table == self._head()
        self._define(
            node.output[0], ops.TiedEmbedding(table.inputs, (), table) if tied else ops.Lookup(table.inputs, ())
        )

    def _table(self, node: NodeProto) -> Matrix:
        """An embedding table, as the matrix that would compute logits from it."""
        if node.op_type == "Gather":
            if attributes(node, axis=0)["axis"] != 0:
                raise Unsupported(f"{describe(node)} does not gather rows")
            return float_matrix(self._graph, node.input[0], transposed=True)
        values, _, scales, zero_points = (self._graph.source(name, "Reshape") for name in inputs(node, 4))
        form = attributes(node, bits=4, block_size=128, gather_axis=0, quantize_axis=1)
        self._graph.constant(scales)
        shape = self._graph.shape(node.input[0])
        if (form["gather_axis"], form["quantize_axis"], len(shape)) != (0, 1, 2) or form["bits"] not in (4, 8):
            raise Unsupported(f"{describe(node)} does not gather quantised rows")
        packed = self._graph.element_type(values) == TensorProto.UINT8
        width = shape[1] * 8 // form["bits"] if packed else shape[1]
        return Matrix(width, shape[0], values, False, form["bits"], form["block_size"], scales, zero_points)

    def _head(self) -> Matrix | None:
        products = [node for node in self._graph.proto.node if node.op_type in ("MatMul", "MatMulNBits")]
        with suppress(Unsupported):
            return self._matrix(products[-1]) if products else None
        return None

    def _matrix(self, node: NodeProto) -> Matrix:
        if node.op_type == "MatMul":
            return float_matrix(self._graph, inputs(node, 2)[1])
        return quantised_matrix(self._graph, node)

    def linear(self, node: NodeProto) -> None:
        matrix = self._matrix(node)
        self._define(node.output[0], ops.Linear(matrix.outputs, (self.value(node.input[0]),), matrix))

    def arithmetic(self, node: NodeProto) -> None:
        left, right = inputs(node, 2)
        if node.op_type == "Div":
            width = self.width(left)
            with np.errstate(divide="ignore"):
                reciprocal = np.reciprocal(self._row(right, width))
            self._define(node.output[0], ops.Arithmetic(width, (self.value(left),), True, reciprocal))
        else:
            self._combine(node.output[0], left, right, multiply=node.op_type == "Mul")

    def _combine(self, name: str, left: str, right: str, *, multiply: bool = False) -> str:
        if left not in self._aliases:
            left, right = right, left
        width = self.width(left)
        if right not in self._aliases:
            return self._define(name, ops.Arithmetic(width, (self.value(left),), multiply, self._row(right, width)))
        if self.width(right) != width:
            raise Unsupported(f"{name!r} is computed by broadcasting")
        return self._define(name, ops.Arithmetic(width, (self.value(left), self.value(right)), multiply))

    def activation(self, node: NodeProto) -> None:
        source, bias = inputs(node, 2)
        if bias:
            source = self._combine(f"{node.output[0]}/biased", source, bias)
        approximate = attributes(node, approximate=b"none")["approximate"] == b"tanh"
        name = "gelu_tanh" if approximate else _ACTIVATIONS[node.op_type]
        self._define(node.output[0], ops.Activation(self.width(source), (self.value(source),), name))

    def norm(self, node: NodeProto) -> None:
        source, weight, bias = inputs(node, 3)
        form = attributes(node, axis=-1, epsilon=1e-5, stash_type=1)
        if form["axis"] != -1:
            raise Unsupported(f"{describe(node)} is not over the last axis")
        self._normalise(node, source, weight, bias, form["epsilon"])

    def skip_norm(self, node: NodeProto) -> None:
        if node.op_type == "SkipLayerNormalization":
            source, skip, weight, bias, input_bias = inputs(node, 5)
        else:
            (source, skip, weight, input_bias), bias = inputs(node, 4), ""
        name = node.output[0]
        total = self._combine(f"{name}/sum", source, skip)
        if input_bias:
            total = self._combine(f"{name}/biased", total, input_bias)
        if len(node.output) > 3 and node.output[3]:
            self._aliases[node.output[3]] = total
        self._normalise(node, total, weight, bias, attributes(node, epsilon=1e-12)["epsilon"])

    def _normalise(self, node: NodeProto, source: str, weight: str, bias: str, epsilon: float) -> None:
        width = self.width(source)
        size = self._head_sizes.get(source, width)
        centre = node.op_type in ("LayerNormalization", "SkipLayerNormalization")
        biases = self._row(bias, size) if bias else None
        reads = (self.value(source, per_head=True),)
        self._define(node.output[0], ops.Norm(width, reads, self._row(weight, size), biases, epsilon, centre))
        if source in self._head_sizes:
            self._head_sizes[node.output[0]] = size

    def reshape(self, node: NodeProto) -> None:
        source, shape = inputs(node, 2)
        target, width = self._graph.integers(shape), self.width(source)
        size = target[-1] if target else 0
        leading = ([0, -1], [0, 0]) if size == width else ([0, -1], [0, 0, -1], [0, 0, width // max(size, 1)])
        if attributes(node, allowzero=0)["allowzero"] or size < 1 or width % size or target[:-1] not in leading:
            raise Unsupported(f"{describe(node)} does more than split or join heads")
        self._aliases[node.output[0]] = self.value(source, per_head=True)
        if size != width:
            self._head_sizes[node.output[0]] = size

    def copy(self, node: NodeProto) -> None:
        if attributes(node, to=TensorProto.FLOAT, saturate=1)["to"] != TensorProto.FLOAT:
            raise Unsupported(f"{describe(node)} leaves float32")
        self._aliases[node.output[0]] = self.value(node.input[0])

    def split(self, node: NodeProto) -> None:
        source, sizes = inputs(node, 2)
        count = len(node.output)
        widths = self._graph.integers(sizes) if sizes else [self.width(source) // count] * count
        axis = attributes(node, axis=0, num_outputs=0)["axis"]
        if axis not in (-1, 2) or len(widths) != count or min(widths) < 1 or sum(widths) != self.width(source):
            raise Unsupported(f"{describe(node)} does not split the last axis")
        for index, name in enumerate(node.output):
            self._define(name, ops.Columns(widths[index], (self.value(source),), sum(widths[:index])))

    def rotation(self, node: NodeProto) -> None:
        source, names = node.input[0], self._interface
        rotation = read_rotation(self._graph, node, names.attention_mask, names.position_ids, self.width(source))
        self._rotations[node.output[0]] = (source, rotation)

    def attention(self, node: NodeProto) -> None:
        def unrotated(name: str) -> tuple[str, Rotation | None]:
            return self._rotations.get(name) or (name, None)

        mask = self._interface.attention_mask
        found = read_attention(self._graph, node, mask, lambda name: self.width(unrotated(name)[0]))
        sources = [unrotated(name) for name in found.reads]
        found = with_rotations(node, found, [rotation for _, rotation in sources])
        self._define(node.output[0], replace(found, reads=tuple(self.value(name) for name, _ in sources)))


_ACTIVATIONS = {
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Relu": "relu",
    "Gelu": "gelu",
    "BiasGelu": "gelu",
    "FastGelu": "gelu_tanh",
}
_NODES = {
    **dict.fromkeys(("MatMul", "MatMulNBits"), _Lowering.linear),
    **dict.fromkeys(("Add", "Mul", "Div"), _Lowering.arithmetic),
    **dict.fromkeys(_ACTIVATIONS, _Lowering.activation),
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization"), _Lowering.norm),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _Lowering.skip_norm),
    **dict.fromkeys(("Identity", "Cast"), _Lowering.copy),
    "Reshape": _Lowering.reshape,
    "Split": _Lowering.split,
    "RotaryEmbedding": _Lowering.rotation,
    "GroupQueryAttention": _Lowering.attention,
}
