"""The rewrite for a graph that does not match whole: our products, and logits only where they are asked for."""

from collections import Counter

from ortgen import _core
from ortgen.graph.onnx_messages import NodeProto, TensorProto, declare, make_node
from ortgen.tuning.graph import Graph, Unsupported, names_read
from ortgen.tuning.lowering import Interface
from ortgen.tuning.products import replace_products

# Indices into the flattened [batch, sequence] positions. The stock decoder feeds it, and reads logits as [rows, vocab].
_LOGIT_ROWS = declare("ortgen.logit_rows", TensorProto.INT64, [None])


def rewrite_in_part(graph: Graph, interface: Interface, program: _core.TunedProgram) -> list[str]:
    """Make the changes that apply, and describe them."""
    nodes = list(graph.proto.node)
    selects = _select_logit_rows(graph, interface, nodes)
    products = replace_products(graph, nodes, program)
    changes = [f"{products} quantised products on the {program.instruction_set} kernels"] if products else []
    if selects:
        changes.append("logits only where they are needed")
    if changes:
        graph.replace_nodes(nodes, [_LOGIT_ROWS] if selects else [])
    return changes


def _select_logit_rows(graph: Graph, interface: Interface, nodes: list[NodeProto]) -> bool:
    """Gather the wanted rows in front of the head, if it is a product that has a row for every token."""
    shapes = {value.name: value.type.tensor_type.shape.dim[:] for value in (*graph.proto.input, *graph.proto.output)}
    ids, logits = shapes.get(interface.input_ids, []), shapes.get(interface.logits, [])
    if len(ids) != 2 or len(logits) != 3 or not ids[1].dim_param or ids[1].dim_param != logits[1].dim_param:
        return False
    if not (tail := _head_and_tail(graph, interface.logits)):
        return False
    head = tail[0]
    try:
        matrix_shape = graph.shape(graph.source(head.input[1], "Transpose"))
    except Unsupported:
        return False
    if head.op_type == "MatMul" and len(matrix_shape) != 2:
        return False

    hidden, position = head.input[0], nodes.index(head)
    head.input[0] = "ortgen.selected"
    nodes[position:position] = [
        make_node("Flatten", [hidden], "ortgen.flat", axis=2),
        make_node("Gather", ["ortgen.flat", _LOGIT_ROWS.name], head.input[0], axis=0),
    ]
    changed = {node.output[0] for node in tail}
    for value in (*graph.proto.output, *graph.proto.value_info):
        if value.name in changed:
            value.type.tensor_type.ClearField("shape")
    return True


def _head_and_tail(graph: Graph, logits: str) -> list[NodeProto]:
    """The product that makes the logits and the element-wise nodes after it, unless something else reads them."""
    readers = Counter(name for node in graph.proto.node for name in names_read(node))
    readers.update(output.name for output in graph.proto.output)
    tail: list[NodeProto] = []
    name = logits
    while readers[name] == 1:
        node = graph.producer(name, "MatMul", "MatMulNBits", "Add", "Mul", "Div", "Tanh", "Cast", "Identity")
        if node is None:
            break
        tail.insert(0, node)
        if node.op_type.startswith("MatMul"):
            return tail if len(node.input) > 1 else []
        variable = [read for read in node.input if not graph.is_row_constant(read)]
        if len(variable) != 1:
            break
        name = variable[0]
    return []
