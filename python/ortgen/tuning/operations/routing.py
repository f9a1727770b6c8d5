"""How a token's experts are chosen, read from the nodes between a router's product and its MoE node."""

import math
from dataclasses import dataclass, replace

from ortgen.graph.graph import Constant
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.nodes import Unsupported, attributes, constant, describe, inputs, integers
from ortgen.tuning.operations.base import ConstantRow

_SCORE_FLOOR = 1e-30  # As in cpp/ops/routing.cc.
_NEGLIGIBLE_LOGIT = -1000  # Far below the logarithm of any score.
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Routing:
    """A score is exp(logit), or its sigmoid. An expert's weight is factor * score / (total + epsilon)."""

    chosen: int
    normalise: bool
    """The total is that of the chosen scores, and not of all."""
    sigmoid: bool = False
    bias: ConstantRow | None = None
    """Added to the scores to choose, but not to weigh."""
    epsilon: float = 0
    factor: float = 1


class Router:
    """What feeds the routing input of one MoE node. Raises Unsupported unless it is one of two forms.

    Either the logits are only flattened, or the graph chooses by their sigmoids, as LFM2 does: it then hands the node
    the logarithms of the chosen scores, and may rescale the node's output.
    """

    def __init__(self, file: GraphFile, node: NodeProto) -> None:
        self._file, self._node = file, node
        self.nodes: list[NodeProto] = []
        """Those that the Experts operation stands for, besides its own."""
        self.rescaled: tuple[str, Routing] | None = None
        """The name of the rescaled output, and the routing that gives it."""
        found = {item.name: item.i for item in node.attribute}
        self.routing = Routing(found.get("k", 1), bool(found.get("normalize_routing_weights")))
        dims = constant(file, [*node.input, "", ""][2]).proto.dims
        self._experts = dims[0] if dims else 0
        logits = self._uncast(node.input[1])
        if scatter := self._take(logits, "ScatterElements"):
            logits = self._uncast(self._read_sigmoid_choice(scatter))
        flatten = self._take(logits, "Reshape")
        self._expect(not flatten or integers(file, inputs(flatten, 2)[1]) == [-1, self._experts])
        self.logits = flatten.input[0] if flatten else logits

    def _read_sigmoid_choice(self, scatter: NodeProto) -> str:
        """Returns the name of the logits."""
        blank, indices, logarithms = inputs(scatter, 3)
        floored, floor = inputs(self._need(self._need(logarithms, "Log").input[0], "Clip"), 2)
        gather = self._need(floored, "GatherElements")
        scores, gathered_at = inputs(gather, 2)
        top = self._need(indices, "TopK")
        ranked, count = inputs(top, 2)
        order = attributes(top, axis=-1, largest=1, sorted=1)
        axes = {order["axis"], *(attributes(node, axis=0)["axis"] for node in (scatter, gather))}
        self._expect(axes <= {1, -1} and order["largest"] and gathered_at == indices and top.output[1:] == [indices])
        self._expect(integers(self._file, count) == [self.routing.chosen])
        self._expect(math.isclose(self._scalar(floor), _SCORE_FLOOR, rel_tol=1e-6))
        self._check_blank(blank, scores)

        bias = None
        if ranked != scores:
            biased, offsets = inputs(self._need(ranked, "Add"), 2)
            bias = ConstantRow(constant(self._file, offsets, TensorProto.FLOAT), self._experts)
            self._expect(biased == scores and bias.source.proto.dims == [self._experts])
        # The experts that were not chosen weigh nothing, so the node normalises whether it is asked to or not.
        self.routing = Routing(self.routing.chosen, normalise=True, sigmoid=True, bias=bias)
        self._read_rescaling(floored)
        return self._before_sigmoid(scores)

    def _check_blank(self, blank: str, scores: str) -> None:
        fill = self._need(blank, "ConstantOfShape")
        shape = self._need(fill.input[0], "Shape")
        self._expect(shape.input[0] == scores and not shape.attribute and len(fill.attribute) == 1)
        value = fill.attribute[0].t
        self._expect(value.data_type == TensorProto.FLOAT and value.dims == [1])
        self._expect(Constant(value).read(self._file.path.parent).item() <= _NEGLIGIBLE_LOGIT)

    def _before_sigmoid(self, scores: str) -> str:
        if sigmoid := self._take(scores, "Sigmoid"):
            return sigmoid.input[0]
        power, one = inputs(self._need(self._need(scores, "Reciprocal").input[0], "Add"), 2)
        self._expect(self._scalar(one) == 1)
        return self._need(self._need(power, "Exp").input[0], "Neg").input[0]

    def _read_rescaling(self, chosen_scores: str) -> None:
        """output * factor * total / (total + epsilon), where `total` is the sum of the chosen scores."""
        graph, output = self._file.graph, self._node.output[0]
        products = [node for node in graph.readers(output) if node.op_type == "Mul" and node.output]
        if not products or not (unflatten := self._take(self._uncast(inputs(products[0], 2)[1]), "Reshape")):
            return
        scale, shape = inputs(unflatten, 2)
        factor = 1.0
        if scaled := self._take(scale, "Mul"):
            scale, factor = scaled.input[0], self._scalar(inputs(scaled, 2)[1])
        total, padded = inputs(self._need(scale, "Div"), 2)
        same_total, epsilon = inputs(self._need(padded, "Add"), 2)
        reduction = self._need(total, "ReduceSum")
        summed, axes = inputs(reduction, 2)
        self._expect(same_total == total and summed == chosen_scores and integers(self._file, axes) in ([1], [-1]))
        self._expect(attributes(reduction, keepdims=1, noop_with_empty_axes=0)["keepdims"])
        self._check_one_per_token(shape)
        name = self._need(products[0].output[0], "Mul").output[0]
        self.rescaled = name, replace(self.routing, epsilon=self._scalar(epsilon), factor=factor)

    def _check_one_per_token(self, shape: str) -> None:
        """That `shape` is the MoE node's input's, with 1 as its last size."""
        leading, last = inputs(self._need(shape, "Concat"), 2)
        whole, start, end = inputs(self._need(leading, "Slice"), 3)
        measure = self._need(whole, "Shape")
        self._expect([integers(self._file, name) for name in (start, end, last)] == [[0], [-1], [1]])
        self._expect(measure.input[0] == self._node.input[0] and not measure.attribute)

    def _uncast(self, name: str) -> str:
        """A 16-bit graph makes its choice in float32, in which we compute everything."""
        if cast := self._take(name, "Cast"):
            self._expect(attributes(cast, to=0, saturate=1)["to"] in _FLOAT_TYPES)
            return inputs(cast, 1)[0]
        return name

    def _take(self, name: str, op_type: str) -> NodeProto | None:
        """The node that computes `name`, if it is of that type."""
        if node := self._file.graph.producer(name, op_type):
            self.nodes.append(node)
        return node

    def _need(self, name: str, op_type: str) -> NodeProto:
        if node := self._take(name, op_type):
            return node
        raise self._refusal()

    def _scalar(self, name: str) -> float:
        values = constant(self._file, name, TensorProto.FLOAT).read(self._file.path.parent)
        self._expect(values.shape in ((), (1,)) and math.isfinite(values.item()))
        return float(values.item())

    def _expect(self, condition: object) -> None:
        if not condition:
            raise self._refusal()

    def _refusal(self) -> Unsupported:
        return Unsupported(f"the router of {describe(self._node)} has no tuned form")
