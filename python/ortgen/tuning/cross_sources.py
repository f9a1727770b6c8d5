"""An edit for the graph that feeds a paged decoder's cross-attention: it gives keys and values, and nothing else."""

from collections.abc import Mapping, Sequence, Set

from ortgen.graph.graph import Graph, reachable
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, declare, make_node
from ortgen.tuning.nodes import Unsupported, attributes

_POSITIONS_FIRST = [0, 2, 1, 3]


def keep_cross_sources(file: GraphFile, outputs: Sequence[str], given: Set[str]) -> None:
    """Keep only `outputs`, as [1, positions, width]. Raises Unsupported unless they follow from the inputs `given`."""
    if merged := file.graph.producer(outputs[0], "If"):
        _keep_first_branch(file, merged)
    graph = file.graph
    rows = {name: _before_heads(graph, name) for name in outputs}
    needed = file.facts.inputs.keys() & reachable(rows.values(), graph.operands)
    if others := sorted(needed.difference(given)):
        raise Unsupported(f"the keys and values of its cross-attention depend on {others[0]!r}")
    graph.splice({name: [make_node("Cast", [rows[name]], name, to=TensorProto.FLOAT)] for name in outputs})
    inputs = [value for value in graph.proto.input if value.name in needed]
    graph.clear_declarations()
    graph.proto.input.extend(inputs)
    graph.proto.output.extend(declare(name, TensorProto.FLOAT, [None] * 3) for name in outputs)
    graph.commit()
    file.graph = Graph(graph.proto)


def cross_sources(file: GraphFile, links: Mapping[str, str]) -> dict[str, str]:
    """`links`, with each output replaced by the tensor that is cut into heads to make it."""
    graph, sources = file.graph, {}
    for output, taken in links.items():
        if merged := graph.producer(output, "If"):
            branch = graph.branch(merged, "else_branch")
            inner = dict(zip(merged.output, branch.proto.output, strict=False)).get(output)
            sources[_before_heads(branch, inner.name if inner else output)] = taken
        else:
            sources[_before_heads(graph, output)] = taken
    return sources


def _keep_first_branch(file: GraphFile, merged: NodeProto) -> None:
    """Put the branch of a merged graph that has no cache in the place of both."""
    graph, branch = file.graph, file.graph.branch(merged, "else_branch")
    pairs = zip(branch.proto.output, merged.output, strict=False)
    renames = [make_node("Identity", [inner.name], outer) for inner, outer in pairs if inner.name != outer]
    graph.proto.initializer.extend(branch.proto.initializer)
    graph.splice({merged.output[0]: [*branch.nodes, *renames]})


def _before_heads(graph: Graph, name: str) -> str:
    """What is cut into heads to make `name`.

    The shape is not read, as exporters take its batch size from the decoder's own activations. The core checks that the
    rows are as wide as the heads that read them, which leaves one way to cut them.
    """
    transpose = graph.producer(graph.source(name, "Identity", "Cast"), "Transpose")
    reshape = graph.producer(transpose.input[0], "Reshape") if transpose else None
    if not (transpose and reshape) or attributes(transpose, perm=[])["perm"] != _POSITIONS_FIRST:
        raise Unsupported(f"{name!r} is not a row for each position, cut into heads")
    return reshape.input[0]
