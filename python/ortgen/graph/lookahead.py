"""Letting an image's tokens see each other, in a graph whose attention is causal GroupQueryAttention.

Each such node still runs, and fills the cache. In a pass that holds an image, plain operators then attend again.
"""

from typing import Any

from ortgen.graph.graph import Graph, is_one_of
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import (
    AttributeProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    attribute_values,
    declare,
    make_node,
)

# cpp/model/graph_inputs.cc feeds both. A pass in which any token sees ahead has one row.
_AHEAD = declare("ortgen.ahead", TensorProto.INT64, [None, None])  # For each token, how many later ones it sees.
_SEES_AHEAD = declare("ortgen.sees_ahead", TensorProto.BOOL, [])
_FOLLOWED = {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary", "rotary_interleaved"}
_QUERY_NORM = 14  # Which input holds its weights, if any.


def let_tokens_look_ahead(file: GraphFile) -> bool:
    """Returns whether that could be done. It cannot if some attention is of another form."""
    proto = file.model.graph
    layers = [node for node in proto.node if is_one_of(node, "GroupQueryAttention")]
    if not layers or not all(map(_can_repeat, layers)):
        return False
    graph = Graph(proto)  # The compiler may have used up the file's own.
    types = {value.name: value.type.tensor_type.elem_type for value in proto.input}
    graph.splice({node.output[0]: _with_choice(node, types.get(node.input[3], TensorProto.FLOAT)) for node in layers})
    proto.input.extend([_AHEAD, _SEES_AHEAD])
    graph.commit()
    return True


def _can_repeat(node: NodeProto) -> bool:
    form = {name: value for name, value in attribute_values(node).items() if value and name != "qk_norm_epsilon"}
    others = [*node.input[9:_QUERY_NORM], *node.input[_QUERY_NORM + 2 :]]
    has_sizes = all(isinstance(form.get(name), int) for name in ("num_heads", "kv_num_heads"))
    has_inputs = len(node.input) >= (9 if form.get("do_rotary") else 7) and len(node.output) == 3
    return has_sizes and has_inputs and form.keys() <= _FOLLOWED and not any(others) and all(node.output)


def _with_choice(node: NodeProto, element: int) -> list[NodeProto]:
    causal, name = NodeProto(), node.output[0]
    causal.CopyFrom(node)
    causal.output[0] = f"{name}/causal"
    choice = make_node("If", [_SEES_AHEAD.name], name)
    again, kept = (
        _Attention(causal, element).graph,
        GraphProto(node=[make_node("Identity", causal.output[:1], f"{name}/kept")]),
    )
    for attribute, branch in (("then_branch", again), ("else_branch", kept)):
        branch.name = f"{name}/{attribute}"
        branch.output.append(ValueInfoProto(name=branch.node[-1].output[0]))
        choice.attribute.add(name=attribute, type=AttributeProto.GRAPH, g=branch)
    return [causal, choice]


class _Attention:
    """In the shapes, S is the new tokens, T all of them, K the KV heads and G the query heads that share each."""

    def __init__(self, node: NodeProto, element: int) -> None:
        self.graph, self._name, self._form = GraphProto(), node.output[0], attribute_values(node)
        add, ints, heads = self._add, self._integers, self._form["num_heads"]
        total = add("Reshape", add("Cast", node.input[6], to=TensorProto.INT64), ints(1))
        keys, values = (  # [K, 1, T, head size]
            self._transpose(add("Cast", add("Slice", cache, ints(0), total, ints(2)), to=TensorProto.FLOAT), 1, 0, 2, 3)
            for cache in node.output[1:]
        )
        size, count = add("Gather", add("Shape", keys), ints(3)), add("Gather", add("Shape", _AHEAD.name), ints(1))
        columns = add("Range", add("Squeeze", ints(0)), add("Squeeze", total), add("Squeeze", ints(1)))
        positions = add("Slice", columns, add("Neg", count), total)

        queries = add("Cast", self._queries(node, size, positions), to=TensorProto.FLOAT)  # [1, heads, S, head size]
        grouped = add("Reshape", queries, add("Concat", ints(self._form["kv_num_heads"], -1), count, size, axis=0))
        scores = add("MatMul", grouped, self._transpose(keys, 0, 1, 3, 2))  # [K, G, S, T]
        if scale := self._form.get("scale"):
            scores = add("Mul", scores, self._float(scale))
        else:
            scores = add("Div", scores, add("Sqrt", add("Cast", size, to=TensorProto.FLOAT)))
        if cap := self._form.get("softcap"):
            scores = add("Mul", add("Tanh", add("Div", scores, self._float(cap))), self._float(cap))
        weights = add("Softmax", add("Where", self._seen(columns, positions), scores, self._float(-3e38)), axis=-1)
        mixed = add("Reshape", add("MatMul", weights, values), add("Concat", ints(1, heads), count, size, axis=0))
        add("Cast", add("Reshape", self._transpose(mixed, 0, 2, 1, 3), ints(0, 0, -1)), to=element)

    def _queries(self, node: NodeProto, size: str, positions: str) -> str:
        """As the node prepares them. They may be packed with the keys and the values."""
        add, ints, form = self._add, self._integers, self._form
        by_head = add("Reshape", node.input[0], add("Concat", ints(0, 0, -1), size, axis=0))
        queries = self._transpose(add("Slice", by_head, ints(0), ints(form["num_heads"]), ints(2)), 0, 2, 1, 3)
        if any(norm := node.input[_QUERY_NORM : _QUERY_NORM + 1]):
            queries = add("SimplifiedLayerNormalization", queries, *norm, epsilon=form.get("qk_norm_epsilon", 1e-6))
        if not form.get("do_rotary"):
            return queries
        reads = (queries, add("Unsqueeze", positions, ints(0)), *node.input[7:9])
        return add("RotaryEmbedding", *reads, domain="com.microsoft", interleaved=form.get("rotary_interleaved", 0))

    def _seen(self, columns: str, positions: str) -> str:
        """[S, T]"""
        add, ints = self._add, self._integers
        gaps = add("Sub", columns, add("Unsqueeze", positions, ints(1)))  # How far each key is after each query.
        seen = add("LessOrEqual", gaps, add("Reshape", _AHEAD.name, ints(-1, 1)))
        window = self._form.get("local_window_size", -1)
        return add("And", seen, add("Greater", gaps, ints(-window))) if window > 0 else seen

    def _add(self, op_type: str, *inputs: str, domain: str = "", **numbers: float) -> str:
        name = f"{self._name}/{len(self.graph.node)}"
        self.graph.node.append(make_node(op_type, inputs, name, domain, **numbers))
        return name

    def _transpose(self, source: str, *order: int) -> str:
        name = self._add("Transpose", source)
        self.graph.node[-1].attribute.add(name="perm", type=AttributeProto.INTS, ints=order)
        return name

    def _integers(self, *values: int) -> str:
        return self._constant(data_type=TensorProto.INT64, dims=[len(values)], int64_data=values)

    def _float(self, value: float) -> str:
        return self._constant(data_type=TensorProto.FLOAT, float_data=[value])

    def _constant(self, **fields: Any) -> str:
        name = f"{self._name}/constant.{len(self.graph.initializer)}"
        self.graph.initializer.add(name=name, **fields)
        return name
