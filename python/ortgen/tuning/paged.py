"""The whole rewrite: one node a layer, over a flat list of tokens and a paged cache."""

from dataclasses import replace

from ortgen import _core
from ortgen.graph.onnx_messages import TensorProto, declare, make_node
from ortgen.tuning.fusion import fuse
from ortgen.tuning.graph import DOMAIN, Graph
from ortgen.tuning.lowering import Interface
from ortgen.tuning.operations import Attention, Lookup, Operations, Selection
from ortgen.tuning.routines import RoutineWriter

# See cpp/ops/batch_plan.h.
_PLAN = declare("ortgen.plan", TensorProto.INT32, [None])
_POOL = declare("ortgen.kv_pool", TensorProto.UINT8, [None, None])


def rewrite_whole(graph: Graph, interface: Interface, operations: Operations, program: _core.TunedProgram) -> None:
    """Replace all of the graph but its untied embeddings."""
    operations = _select_rows(fuse(operations))
    lookups = [name for name, operation in operations.items() if isinstance(operation, Lookup)]
    layers = _cut_into_layers(operations, lookups)
    writer = RoutineWriter(graph, operations, program)
    # What the lookups need is kept; no other old node makes anything that is still read.
    nodes = [node for node in graph.proto.node if interface.logits not in node.output]
    fed = {node.input[1] for node in nodes if node.output[0] in lookups}

    inputs, carried = lookups, lookups
    for index, names in enumerate(layers):
        writer.write(inputs, names)
        output = interface.logits if names is layers[-1] else f"ortgen.layer.{index}"
        reads = [_PLAN.name, _POOL.name, *carried]
        nodes.append(make_node("Layer", reads, output, DOMAIN, routine=index))
        inputs, carried = names[-1:], [output]

    for declared in (graph.proto.input, graph.proto.output, graph.proto.value_info):
        del declared[:]
    graph.proto.output.append(declare(interface.logits, TensorProto.FLOAT, [1, None, None]))
    ids = [declare(name, TensorProto.INT64, [1, None]) for name in sorted(fed)]
    graph.replace_nodes(nodes, [_PLAN, _POOL, *ids])


def _select_rows(operations: Operations) -> Operations:
    """After the last attention no row affects another, so those that need no logits are dropped there."""
    names = list(operations)
    end = 1 + max(index for index, name in enumerate(names) if isinstance(operations[name], Attention))
    result = {name: operations[name] for name in names[:end]}
    late = {name: operations[name] for name in names[end:]}
    crossing = {read: f"{read}/selected" for item in late.values() for read in item.reads if read in result}
    result |= {new: Selection(result[old].width, (old,)) for old, new in crossing.items()}
    for name, operation in late.items():
        result[name] = replace(operation, reads=tuple(crossing.get(read, read) for read in operation.reads))
    return result


def _cut_into_layers(operations: Operations, lookups: list[str]) -> list[list[str]]:
    """Cut before each attention but the first, at the last point where only the newest value is still needed."""
    names = [name for name in operations if name not in lookups]
    last_read = {read: index for index, name in enumerate(names) for read in operations[name].reads}
    needed_until = max((last_read[name] for name in lookups), default=0)
    starts, candidate, attended = [0], 0, False
    for index, name in enumerate(names):
        if isinstance(operations[name], Attention):
            if candidate > starts[-1]:
                starts.append(candidate)
            attended = True
        if attended and needed_until <= index:
            candidate = index + 1
        needed_until = max(needed_until, last_read.get(name, index))
    return [names[start:end] for start, end in zip(starts, [*starts[1:], len(names)], strict=True)]
