"""Finding a graph's rotary tables. LongRoPE has two pairs: `cos, sin = If(Greater(length, limit))`."""

from dataclasses import dataclass

from ortgen.graph.graph import KEEPS_VALUES, Constant, Graph
from ortgen.graph.onnx_messages import NodeProto

_DEEPEST = 4  # Ifs within Ifs. In a damaged file they may form a cycle.


@dataclass(frozen=True)
class TableChoice:
    """What could be found out about an If that gives a table."""

    node: NodeProto
    length: str
    limit: str
    """The names of what its condition compares. Both are empty if that is not a Greater."""
    short: list[Constant]
    long: list[Constant]
    """The constants that the table may be up to the limit, and above it. Empty if it may be anything else."""


def table_choice(graph: Graph, name: str, depth: int = 0) -> TableChoice | None:
    """The If that computes `name`, if one does."""
    node = graph.producer(name, "If")
    if node is None or depth > _DEEPEST:
        return None
    test = graph.producer(graph.source(node.input[0], *KEEPS_VALUES), "Greater")
    length, limit = test.input if test and len(test.input) == 2 else ("", "")
    index = list(node.output).index(name)

    def returned(branch: Graph) -> list[Constant]:
        outputs = branch.proto.output
        return possible_tables(branch, outputs[index].name, depth + 1) if len(outputs) == len(node.output) else []

    short, long = (returned(graph.branch(node, branch)) for branch in ("else_branch", "then_branch"))
    return TableChoice(node, length, limit, short, long)


def possible_tables(graph: Graph, name: str, depth: int = 0) -> list[Constant]:
    """The constants that `name` may be. Empty if it may be anything else."""
    name = graph.source(name, "Identity")
    if name in graph.constants:
        return [graph.constants[name]]
    if choice := table_choice(graph, name, depth):
        return choice.short + choice.long if choice.short and choice.long else []
    return possible_tables(graph.outer, name, depth) if graph.outer else []
