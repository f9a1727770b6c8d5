"""Lowering an encoder whole: its layers are one region, which spends no work on padding."""

from ortgen.graph.facts import declared_shape
from ortgen.graph.graph import Graph, is_one_of, names_read, reachable
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.interface import Interface
from ortgen.tuning.lowering import Region, lower_encoder
from ortgen.tuning.nodes import Unsupported, attributes, describe, find_constant, integers
from ortgen.tuning.operations.base import Operations
from ortgen.tuning.operations.rowwise import Copy
from ortgen.tuning.tracing.encoder import ATTENTION_NODES, trace_encoder


def has_attention(graph: Graph) -> bool:
    return any(is_one_of(node, *ATTENTION_NODES) for node in graph.nodes)


def encoder_regions(file: GraphFile, interface: Interface) -> list[Region]:
    """Raises Unsupported unless one region holds all the attention, and nothing needs what it makes of padding."""
    _drop_attention_weights(file)
    operations, outputs = trace_encoder(file, interface), file.graph.output_names
    regions = lower_encoder(file.graph, operations, outputs)
    stock = _stock_nodes(file, regions, outputs)
    bodies = [region for region in regions if region.attention]
    if len(bodies) != 1:
        raise Unsupported("more than its last layer's output is read")
    body = bodies[0]
    if len({layer.skips_padding for layer in body.attention}) > 1:
        raise Unsupported("only some of its layers take the attention mask")

    readers = [node for node in stock if body.output in names_read(node)]
    is_private = body.output not in outputs and not any(body.output in region.inputs for region in regions)
    if is_private and len(readers) == 1 and _takes_first_rows(file, readers[0]):
        first = readers[0].output[0]
        operations = _insert(operations, body.output, first)
        return lower_encoder(file.graph, operations, outputs, first_rows=True)
    if body.attention[0].skips_padding:
        _check_padding_is_unread(file, regions, stock, body.output, interface.attention_mask)
    return regions


def _drop_attention_weights(file: GraphFile) -> None:
    """Some exports give those of every layer, after their main output. Nothing reads them."""
    outputs = file.graph.proto.output
    for index in reversed(range(1, len(outputs))):
        if "attentions" in str(outputs[index].name) and len(declared_shape(outputs[index])) == 4:
            del outputs[index]


def _stock_nodes(file: GraphFile, regions: list[Region], outputs: list[str]) -> list[NodeProto]:
    """Those that ONNX Runtime will still run."""
    inputs = {region.output: list(region.inputs) for region in regions}
    names = reachable(outputs, lambda name: inputs[name] if name in inputs else file.graph.operands(name))
    nodes = (file.graph.producer(name) for name in names if name not in inputs)
    return list({id(node): node for node in nodes if node}.values())


def _insert(operations: Operations, source: str, name: str) -> Operations:
    """With `name` as a copy of `source`, just after it."""
    result: Operations = {}
    for key, operation in operations.items():
        result.setdefault(key, operation)
        if key == source:
            result[name] = Copy(operation.width, (source,))
    return result


def _takes_first_rows(file: GraphFile, node: NodeProto) -> bool:
    """Whether the node is x[:, 0]."""
    index = find_constant(file, node.input[1]) if is_one_of(node, "Gather") and len(node.input) == 2 else None
    is_scalar = index is not None and not index.proto.dims
    return is_scalar and attributes(node, axis=0)["axis"] == 1 and integers(file, node.input[1]) == [0]


def _check_padding_is_unread(
    file: GraphFile, regions: list[Region], stock: list[NodeProto], name: str, mask: str
) -> None:
    """The rows of padding in `name` become zeros. Its readers must treat each row alone, or leave those out."""
    for region in regions:
        if name in region.inputs:
            _check_padding_is_unread(file, regions, stock, region.output, mask)
    for node in (node for node in stock if name in names_read(node)):
        if is_one_of(node, "Identity", "Cast"):
            _check_padding_is_unread(file, regions, stock, node.output[0], mask)
        elif not (is_one_of(node, "Shape") or _takes_first_rows(file, node) or _zeroes_padding(file, node, mask)):
            raise Unsupported(f"{describe(node)} may read the rows of padding")


def _zeroes_padding(file: GraphFile, node: NodeProto, mask: str) -> bool:
    """Whether the node multiplies by mask[:, :, None], as a mean over each text's tokens does."""
    for factor in node.input if is_one_of(node, "Mul") else ():
        column = file.graph.producer(file.graph.source(factor, "Cast", "Expand"), "Unsqueeze")
        if column and file.graph.source(column.input[0], "Cast") == mask:
            axes = integers(file, column.input[1]) if column.input[1:] else attributes(column, axes=[])["axes"]
            return axes in ([-1], [2])
    return False
