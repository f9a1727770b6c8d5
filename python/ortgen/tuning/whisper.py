"""The rewrite of one Whisper graph: our quantised products, and one cross-attention cache for many rows."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ortgen import _core
from ortgen.graph.onnx_messages import ModelProto, NodeProto, TensorProto, make_node
from ortgen.tuning.graph import Graph, Unsupported, attributes, names_read
from ortgen.tuning.products import replace_products


@dataclass(frozen=True)
class WhisperTuning:
    """A rewritten graph and its program, or None for both."""

    graph: bytes | None = None
    program: _core.TunedProgram | None = None
    products: int = 0
    shares_cross: bool = False


def tune_whisper(model: ModelProto, folder: Path, *, batches: bool) -> WhisperTuning:
    """Rewrite `model` in place. Its external data is in `folder`, and is not loaded yet.

    `batches` says that the core would run rows together, if the graph took one cross-attention cache for them all.
    """
    graph, program = Graph(model, folder), _core.TunedProgram()
    nodes = list(graph.proto.node)
    products = 0 if _core.instruction_sets() == ["portable"] else replace_products(graph, nodes, program)
    slices_shapes = any(not opset.domain and opset.version >= 15 for opset in model.opset_import)
    shares_cross = batches and slices_shapes and _share_cross_cache(graph, nodes)
    if not products and not shares_cross:
        return WhisperTuning()
    graph.replace_nodes(nodes)
    return WhisperTuning(model.SerializeToString(), program, products, shares_cross)


def _share_cross_cache(graph: Graph, nodes: list[NodeProto]) -> bool:
    """Let a batch attend to one clip. Cross-attention has no mask, so all its rows can go as one row of queries."""
    cross = {value.name for value in graph.proto.input if "cross" in value.name}
    readers = [node for node in nodes if not cross.isdisjoint(names_read(node))]
    if not readers or not all(_is_plain_cross_attention(node, cross) for node in readers):
        return False
    # Sizes that share a name are taken to be equal.
    for value in graph.proto.input:
        if value.name in cross and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_value = 1
    lead = graph.proto.initializer.add(name="ortgen.one_row", data_type=TensorProto.INT64, dims=[2], int64_data=[1, -1])
    for node in readers:
        query, output = node.input[0], node.output[0]
        shape, width, flat_shape = (f"{output}/ortgen.{name}" for name in ("shape", "width", "flat_shape"))
        node.input[0], node.output[0] = f"{output}/ortgen.queries", f"{output}/ortgen.mixed"
        at = nodes.index(node)
        nodes[at : at + 1] = [
            make_node("Shape", [query], shape),
            make_node("Shape", [query], width, start=2),
            make_node("Concat", [lead.name, width], flat_shape, axis=0),
            make_node("Reshape", [query, flat_shape], node.input[0]),
            node,
            make_node("Reshape", [node.output[0], shape], output),
        ]
    return True


def _is_plain_cross_attention(node: NodeProto, cross: set[str]) -> bool:
    with suppress(Unsupported):
        return (
            (node.domain, node.op_type) == ("com.microsoft", "MultiHeadAttention")
            and len(cross.intersection(node.input[1:3])) == 2
            and bool(node.output)
            and not any([*node.input[4:], *node.output[1:]])
            and not attributes(node, num_heads=0, scale=0.0, unidirectional=0)["unidirectional"]
        )
    return False
