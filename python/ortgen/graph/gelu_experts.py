"""Gemma 4's mixtures in plainer operators, since ONNX Runtime's MoE and QMoE have no GeGLU on the CPU or WebGPU."""

from ortgen.graph.graph import Graph, is_one_of
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, attribute_values, make_node

_MICROSOFT = "com.microsoft"


def has_experts(file: GraphFile) -> bool:
    """Whether it has mixtures, with any activation."""
    return any(is_one_of(node, "MoE", "QMoE") for node in file.model.graph.node)


def expand_gelu_experts(file: GraphFile) -> bool:
    """Returns whether there were any. Each run multiplies all its tokens by every expert that one of them chose."""
    proto = file.model.graph
    nodes = {node.output[0]: node for node in proto.node if is_one_of(node, "MoE", "QMoE") and _can_expand(node)}
    if nodes:
        graph = Graph(proto)  # The compiler may have used up the file's own.
        graph.splice({name: _Expansion(graph, node).nodes for name, node in nodes.items()})
        graph.commit()
    return bool(nodes)


def _can_expand(node: NodeProto) -> bool:
    form, quantised = attribute_values(node), node.op_type == "QMoE"
    others = [*node.input[8:11], *node.input[13:]] if quantised else node.input[6:]
    return (
        [form.get(key) for key in ("activation_type", "swiglu_fusion", "normalize_routing_weights")] == [b"geglu", 1, 1]
        and not any([*others, form.get("use_sparse_mixer"), form.get("quant_type"), form.get("weights_prepacked")])
        and all(isinstance(form.get(key), int) for key in ("k", *(("block_size", "expert_weight_bits") * quantised)))
        and len(node.output) == 1
    )


class _Expansion:
    """In the shapes, T is tokens, E experts, U those in use, D the hidden size and I an expert's."""

    def __init__(self, graph: Graph, node: NodeProto) -> None:
        self._graph, self._name, self._form = graph, node.output[0], attribute_values(node)
        self.nodes: list[NodeProto] = []
        add, ints = self._add, self._integers
        x, logits, *rest = [*node.input, *[""] * 13][:13]
        if node.op_type == "QMoE":  # values, scales, zero points, bias
            first, second = (*rest[0:2], rest[9], rest[2]), (*rest[3:5], rest[10], rest[5])
        else:
            first, second = (rest[0], "", "", rest[1]), (rest[2], "", "", rest[3])

        best = add("TopK", logits, ints(self._form["k"]), axis=1)
        self.nodes[-1].output.append(chosen := f"{best}/indices")
        weights = add("ScatterElements", add("Sub", logits, logits), chosen, add("Softmax", best, axis=1), axis=1)
        self._used = add("Unique", chosen)
        shares = add("Unsqueeze", add("Gather", add("Transpose", weights), self._used), ints(1))  # [U, 1, T]

        both = self._multiply(first, add("Transpose", add("Flatten", x, axis=-1)))  # [U, 2I, T]
        gate, up = (add("Slice", both, ints(start), ints(1 << 62), ints(1), ints(2)) for start in (0, 1))
        results = self._multiply(second, add("Mul", add("FastGelu", gate, domain=_MICROSOFT), up))  # [U, D, T]
        total = add("ReduceSum", add("Mul", results, shares), ints(0), keepdims=0)
        self.nodes.append(make_node("Reshape", [add("Transpose", total), add("Shape", x)], self._name))

    def _multiply(self, tensors: tuple[str, ...], columns: str) -> str:
        values, scales, zeros, bias = tensors
        if scales:
            layout = {"bits": self._form["expert_weight_bits"], "block_size": self._form["block_size"]}
            reads = (values, self._used, scales, zeros)
            matrices = self._add("GatherBlockQuantized", *reads, domain=_MICROSOFT, quantize_axis=2, **layout)
        else:
            matrices = self._add("Gather", values, self._used)
        product = self._add("MatMul", matrices, columns)
        if not bias:
            return product
        return self._add(
            "Add", product, self._add("Unsqueeze", self._add("Gather", bias, self._used), self._integers(2))
        )

    def _add(self, op_type: str, *inputs: str, domain: str = "", **numbers: int) -> str:
        self.nodes.append(make_node(op_type, inputs, name := f"{self._name}/{len(self.nodes)}", domain, **numbers))
        return name

    def _integers(self, value: int) -> str:
        initializers = self._graph.proto.initializer
        name = f"{self._name}/constant.{len(initializers)}"
        initializers.add(name=name, data_type=TensorProto.INT64, dims=[1], int64_data=[value])
        return name
