"""An edit for an encoder-decoder's decoder: one cross-attention cache serves all the rows of a batch."""

from contextlib import suppress

from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, make_node
from ortgen.tuning.nodes import Unsupported, attributes


def share_cross_cache(file: GraphFile) -> bool:
    """Cross-attention has no mask, so all its rows can go as one row of queries. Returns whether the edit applied."""
    graph, proto = file.graph, file.graph.proto
    if not any(not opset.domain and opset.version >= 15 for opset in file.model.opset_import):
        return False  # Shape has no `start` before that.
    cross = {value.name for value in proto.input if "cross" in value.name}
    readers = [node for name in cross for node in graph.readers(name)]
    if not readers or not all(_is_plain_cross_attention(node, cross) for node in readers):
        return False
    # Sizes that share a name are taken to be equal.
    for value in proto.input:
        if value.name in cross and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_value = 1
    lead = proto.initializer.add(name="ortgen.one_row", data_type=TensorProto.INT64, dims=[2], int64_data=[1, -1])
    by_output = {node.output[0]: node for node in readers}
    graph.splice({output: _as_one_row(node, lead.name) for output, node in by_output.items()})
    return True


def _as_one_row(node: NodeProto, lead: str) -> list[NodeProto]:
    query, output = node.input[0], node.output[0]
    shape, width, flat_shape = (f"{output}/ortgen.{name}" for name in ("shape", "width", "flat_shape"))
    node.input[0], node.output[0] = f"{output}/ortgen.queries", f"{output}/ortgen.mixed"
    return [
        make_node("Shape", [query], shape),
        make_node("Shape", [query], width, start=2),
        make_node("Concat", [lead, width], flat_shape, axis=0),
        make_node("Reshape", [query, flat_shape], node.input[0]),
        node,
        make_node("Reshape", [node.output[0], shape], output),
    ]


def _is_plain_cross_attention(node: NodeProto, cross: set[str]) -> bool:
    with suppress(Unsupported):
        return (
            (node.domain, node.op_type) == ("com.microsoft", "MultiHeadAttention")
            and len(cross.intersection(node.input[1:3])) == 2
            and any(node.output[:1])
            and not any([*node.input[4:], *node.output[1:]])
            and not attributes(node, num_heads=0, scale=0.0, unidirectional=0)["unidirectional"]
        )
    return False
