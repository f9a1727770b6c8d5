"""Putting one node of ours in place of each MatMulNBits, with the bias and the GELU that follow it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from ortgen import _core
from ortgen.graph.onnx_messages import NodeProto, make_node
from ortgen.tuning.graph import DOMAIN, Graph, Unsupported, is_one_of, names_read
from ortgen.tuning.matrices import quantised_matrix


def replace_products(graph: Graph, nodes: list[NodeProto], program: _core.TunedProgram) -> int:
    """Edit `nodes`, and count the products replaced. `Graph.replace_nodes` drops the nodes that they make needless."""
    followers = _only_readers(graph, nodes)
    ours: dict[str, NodeProto] = {}  # By output.
    count = 0
    for node in nodes:
        if (node.domain, node.op_type) == ("com.microsoft", "MatMulNBits") and len(node.output) == 1:
            with suppress(Unsupported):
                output = _add_routine(graph, node, followers, program)
                ours[output] = make_node("Rows", node.input[:1], output, DOMAIN, routine=count)
                count += 1
    nodes[:] = [ours.get(node.output[0], node) if node.output else node for node in nodes]
    return count


def _only_readers(graph: Graph, nodes: list[NodeProto]) -> dict[str, NodeProto]:
    """The tensors that just one node reads, and that node, if it has one output."""
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    for node in nodes:
        for name in names_read(node):
            readers[name].append(node)
    for value in graph.proto.output:
        readers.pop(value.name, None)
    return {name: first for name, (first, *others) in readers.items() if not others and len(first.output) == 1}


def _add_routine(graph: Graph, node: NodeProto, followers: dict[str, NodeProto], program: _core.TunedProgram) -> str:
    """Returns the name of what the routine computes."""
    matrix, output, activation = quantised_matrix(graph, node), node.output[0], ""
    if matrix.bias is None and (add := followers.get(output)) and is_one_of(add, "Add") and len(add.input) == 2:
        other = add.input[add.input[0] == output]
        if graph.is_row_constant(other) and graph.shape(other) == [matrix.outputs]:
            matrix, output = replace(matrix, bias=graph.floats(other)), add.output[0]
    if (gelu := followers.get(output)) and _is_exact_gelu(gelu):
        activation, output = "gelu", gelu.output[0]
    packed = matrix.pack(graph, program)
    routine = program.add_routine()
    routine.linear(routine.input(matrix.inputs), packed, activation, None, None)
    return output


def _is_exact_gelu(node: NodeProto) -> bool:
    return is_one_of(node, "Gelu") and all((item.name, item.s) == ("approximate", b"none") for item in node.attribute)
