"""What a graph declares, how it treats its cache, and how many positions it has."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.graph.graph import Graph, subgraphs
from ortgen.graph.onnx_messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    inline_values,
)
from ortgen.graph.rotary import possible_tables, table_choice

Shape = tuple[int | None, ...]
"""None where a size is free."""

STATE_INPUT = 3
"""Which input of a recurrent layer's node is its state."""

_LENGTH_ATTENTION = ("GroupQueryAttention", "SparseAttention")
_DYNAMIC_QUANTISATION = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")
# ONNX Runtime folds what follows from a fixed shape into constants as it loads, which can exhaust the memory.
_MOST_FIXED_ELEMENTS = 2**26
# Which input is the table of cosines, with a row for each position.
_COSINES_INPUT = {"GroupQueryAttention": 7, "PagedAttention": 8, "RotaryEmbedding": 2, "MRotaryEmbedding": 2}
# Exporters reach a learned table in too many ways to follow, but keep transformers' name for it.
_LEARNED_TABLE = re.compile(r"(^|\.)(wpe|positions|embed_positions)\.weight(_Q\d|_merged_\d+)?(_quantized)?$")


@dataclass(frozen=True)
class GraphFacts:
    """What loading needs to know about a graph. The last four are described in the core's GraphTraits."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    external_sizes: dict[str, int]
    """The least size of each external data file, by its name relative to the graph."""
    positions: int
    """The rows of its longest rotary or learned table of positions; 0 if it has none that tells."""
    is_paged: bool
    """It was exported with PagedAttention."""
    attends_by_length: bool
    cache_in_place: bool
    scales_per_run: bool
    rotary_switch_length: int


def describe(model: ModelProto, graph: Graph, path: Path) -> GraphFacts:
    """Inspect a model that was read from `path`, and whose main graph is `graph`."""
    defaults = {tensor.name for tensor in graph.proto.initializer}
    inputs = {value.name: declared_shape(value) for value in graph.proto.input if value.name not in defaults}
    for name, shape in inputs.items():
        if math.prod(size or 1 for size in shape) > _MOST_FIXED_ELEMENTS:
            raise ModelError(f"{path} is damaged: its input {name!r} has the impossible shape {shape}")
    constants, attends_by_length = list(tensors(model)), _has_operator(graph.nodes, _LENGTH_ATTENTION)
    return GraphFacts(
        inputs=inputs,
        outputs={value.name: declared_shape(value) for value in graph.proto.output},
        external_sizes=_external_sizes(constants, path),
        positions=_positions(graph, constants),
        is_paged=any(node.op_type == "PagedAttention" for node in graph.nodes),
        attends_by_length=attends_by_length,
        cache_in_place=attends_by_length and _cache_is_in_place(graph, inputs),
        scales_per_run=_has_operator(graph.nodes, _DYNAMIC_QUANTISATION),
        rotary_switch_length=_rotary_switch_length(graph),
    )


def declared_shape(value: ValueInfoProto) -> Shape:
    return tuple(size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim)


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every constant, in whatever part of the model."""
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
        for node in function.node:
            yield from _attribute_tensors(node.attribute)


def _graph_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _attribute_tensors(node.attribute)


def _attribute_tensors(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        if attribute.HasField("g"):
            yield from _graph_tensors(attribute.g)
        yield from attribute.tensors


def _external_sizes(constants: list[TensorProto], path: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor in constants:
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        where = {entry.key: entry.value for entry in tensor.external_data}
        name, numbers = where.get("location"), [str(where.get(key, "0")) for key in ("offset", "length")]
        if not isinstance(name, str) or "\0" in name or not all(n.isdecimal() and len(n) < 20 for n in numbers):
            raise ModelError(f"{path} is damaged: the external data of {tensor.name!r} is given as {where}")
        sizes[name] = max(sizes.get(name, 0), sum(map(int, numbers)))
    return sizes


def _positions(graph: Graph, constants: list[TensorProto]) -> int:
    # protobuf gives a name that is not UTF-8 as bytes.
    tables = [tensor for tensor in constants if _LEARNED_TABLE.search(str(tensor.name))]
    for node in graph.nodes:
        if (index := _COSINES_INPUT.get(node.op_type)) and node.domain == "com.microsoft" and node.input[index:]:
            tables += (table.proto for table in possible_tables(graph, node.input[index]))
    return max([0, *(table.dims[0] for table in tables if len(table.dims) > 1)])


def _has_operator(nodes: Iterable[NodeProto], op_types: tuple[str, ...]) -> bool:
    return any(
        node.op_type in op_types or any(_has_operator(part.node, op_types) for part in subgraphs(node))
        for node in nodes
    )


def _cache_is_in_place(graph: Graph, inputs: dict[str, Shape]) -> bool:
    """Whether each cache input goes only to an attention node, whose presents go only to the graph's outputs."""
    outputs = {value.name for value in graph.proto.output}

    def is_direct(nodes: list[NodeProto]) -> bool:
        if len(nodes) != 1 or nodes[0].op_type not in _LENGTH_ATTENTION:
            return False
        return all(present in outputs and not graph.readers(present) for present in nodes[0].output[1:3])

    states = {name for node in graph.nodes if node.op_type == "LinearAttention" for name in node.input[STATE_INPUT:]}
    return all(is_direct(graph.readers(name)) for name in inputs.keys() - states if len(inputs[name]) == 4)


def _rotary_switch_length(graph: Graph) -> int:
    """The length above which LongRoPE takes its second pair of tables; else 0."""
    rotating = (*_LENGTH_ATTENTION, "PagedAttention", "RotaryEmbedding")
    choices = (table_choice(graph, name) for node in graph.nodes if node.op_type in rotating for name in node.input)
    choice = next(filter(None, choices), None)
    limit = graph.constants.get(choice.limit) if choice else None
    if not limit or limit.proto.data_location == TensorProto.EXTERNAL:  # External data has not been checked yet.
        return 0
    try:
        return max(0, int(inline_values(limit.proto).item()))
    except (ValueError, TypeError, KeyError):
        return 0
