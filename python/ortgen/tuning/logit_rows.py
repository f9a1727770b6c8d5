"""Edits to which rows a graph's head sees. It should see only those that need logits."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, ValueInfoProto, attribute_values, declare, make_node
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported, constant_shape, find_constant, integers
from ortgen.tuning.operations.base import Input, Operations

# Indices into the flattened [batch, sequence] positions. The dense decoder feeds it, and reads logits as [rows, vocab].
_LOGIT_ROWS = declare("ortgen.logit_rows", TensorProto.INT64, [None])
_SELECTED = "ortgen.selected"
_PAGED_ROWS = "logits_indices"  # The builder's input for the same.


def undo_pruning(file: GraphFile, interface: Interface) -> None:
    """Give the head every token's row again, where the builder's `prune_lm_head` left it only some.

    The graph then has the form that the compiler knows, and the rows are chosen in its own way.
    """
    if file.facts.is_paged:
        _ignore_paged_rows(file)
        return
    shapes, tail = _declared_shapes(file), _head_and_tail(file, interface.logits)
    ids, logits = shapes.get(interface.input_ids, []), shapes.get(interface.logits, [])
    if len(ids) != 2 or len(logits) != 3 or not ids[1].dim_param or not tail:
        return
    if pruning := _last_position(file, tail[0].input[0]):
        tail[0].input[0] = pruning[0].input[0]
        file.graph.splice({node.output[0]: [] for node in pruning})
        logits[1].dim_param = ids[1].dim_param
        _forget_shapes(file.graph.proto.value_info, [node.output[0] for node in tail])


def select_logit_rows(file: GraphFile, interface: Interface, operations: Operations) -> bool:
    """For a graph that is not paged: gather the wanted rows in front of the head, if it has a row for every token.

    Edits the graph and its `operations` alike, and returns whether it did.
    """
    graph, proto = file.graph, file.graph.proto
    shapes = _declared_shapes(file)
    ids, logits = shapes.get(interface.input_ids, []), shapes.get(interface.logits, [])
    ids = ids or shapes.get(interface.inputs_embeds, [])[:-1]
    if len(ids) != 2 or len(logits) != 3 or not ids[1].dim_param or ids[1].dim_param != logits[1].dim_param:
        return False
    if not (tail := _head_and_tail(file, interface.logits)):
        return False
    head = tail[0]
    try:
        matrix_shape = constant_shape(file, graph.source(head.input[1], "Transpose"))
    except Unsupported:
        return False
    if head.op_type == "MatMul" and len(matrix_shape) != 2:
        return False

    hidden, head.input[0] = head.input[0], _SELECTED
    flatten = make_node("Flatten", [hidden], "ortgen.flat", axis=2)
    gather = make_node("Gather", ["ortgen.flat", _LOGIT_ROWS.name], _SELECTED, axis=0)
    graph.splice({head.output[0]: [flatten, gather, head]})
    proto.input.append(_LOGIT_ROWS)
    changed = [node.output[0] for node in tail]
    _forget_shapes((*proto.output, *proto.value_info), changed)

    moved = {name: operations.pop(name) for name in changed if name in operations}
    if (product := moved.get(head.output[0])) and product.reads:
        operations[_SELECTED] = Input(operations[hidden].width, ())
        moved[head.output[0]] = replace(product, reads=(_SELECTED,))
    operations |= moved
    return True


def _ignore_paged_rows(file: GraphFile) -> None:
    graph = file.graph
    readers = graph.readers(_PAGED_ROWS) if _PAGED_ROWS in file.facts.inputs else []
    gathers = all(node.op_type == "Gather" and node.input[1:] == [_PAGED_ROWS] and node.output for node in readers)
    if readers and gathers:
        graph.splice({node.output[0]: [make_node("Identity", node.input[:1], node.output[0])] for node in readers})
        graph.proto.input.remove(next(value for value in graph.proto.input if value.name == _PAGED_ROWS))


def _forget_shapes(values: Iterable[ValueInfoProto], names: list[str]) -> None:
    for value in values:
        if value.name in names:
            value.type.tensor_type.ClearField("shape")


def _declared_shapes(file: GraphFile) -> dict[str, list[Any]]:
    proto = file.graph.proto
    return {value.name: value.type.tensor_type.shape.dim[:] for value in (*proto.input, *proto.output)}


def _last_position(file: GraphFile, name: str) -> list[NodeProto]:
    """The two nodes that compute `name`, if it is hidden[:, -1].unsqueeze(1) and has one reader."""
    graph = file.graph
    unsqueeze = graph.producer(name, "Unsqueeze")
    gather = graph.producer(unsqueeze.input[0], "Gather") if unsqueeze and len(unsqueeze.input) == 2 else None
    if not unsqueeze or not gather or len(gather.input) != 2 or attribute_values(gather) != {"axis": 1}:
        return []
    if any(len(graph.readers(each)) != 1 or each in graph.output_names for each in (name, unsqueeze.input[0])):
        return []
    try:
        is_last = integers(file, gather.input[1]) == [-1] and integers(file, unsqueeze.input[1]) == [1]
    except Unsupported:
        return []
    return [gather, unsqueeze] if is_last else []


def _head_and_tail(file: GraphFile, logits: str) -> list[NodeProto]:
    """The product that makes the logits and the element-wise nodes after it, unless something else reads them."""
    graph, outputs = file.graph, file.graph.output_names
    tail: list[NodeProto] = []
    name = logits
    while len(graph.readers(name)) + outputs.count(name) == 1:
        node = graph.producer(name, "MatMul", "MatMulNBits", "Add", "Mul", "Div", "Tanh", "Cast", "Identity")
        if node is None or node.output[0] != name:
            break
        tail.insert(0, node)
        if node.op_type.startswith("MatMul"):
            return tail if len(node.input) > 1 else []
        variable = [read for read in node.input if not _is_row_constant(file, read)]
        if len(variable) != 1:
            break
        name = variable[0]
    return []


def _is_row_constant(file: GraphFile, name: str) -> bool:
    return (found := find_constant(file, name)) is not None and len(found.proto.dims) <= 1
