"""Reading an ONNX file: whether it is whole, what it declares and how it treats its cache."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from ortgen._errors import ModelError
from ortgen.graph.onnx_messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    inline_values,
)
from ortgen.sources.files import reject_lfs_pointer
from ortgen.sources.folder import ModelFolder

Shape = tuple[int | None, ...]
"""None where a size is free."""

_LENGTH_ATTENTION = ("GroupQueryAttention", "SparseAttention")
# ONNX Runtime folds what follows from a fixed shape into constants as it loads, which can exhaust the memory.
_MOST_FIXED_ELEMENTS = 2**26


@dataclass(frozen=True)
class GraphFacts:
    """What loading needs to know about a graph. The last three are described in the core's GraphTraits."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    external_sizes: dict[str, int]
    """The least size of each external data file, by its name relative to the graph."""
    attends_by_length: bool
    cache_in_place: bool
    rotary_switch_length: int


def read_graph(folder: ModelFolder, filename: str, data: bytes | None = None) -> tuple[ModelProto, GraphFacts]:
    """`parse` and `describe` a file of `folder`."""
    path = folder.file(filename)
    model = parse(path, data)
    return model, describe(model, path)


def describe(model: ModelProto, path: Path) -> GraphFacts:
    """Inspect a model that was read from `path`."""
    graph = model.graph
    defaults = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: _shape(value) for value in graph.input if value.name not in defaults}
    for name, shape in inputs.items():
        if math.prod(size or 1 for size in shape) > _MOST_FIXED_ELEMENTS:
            raise ModelError(f"{path} is damaged: its input {name!r} has the impossible shape {shape}")
    attends_by_length = any(node.op_type in _LENGTH_ATTENTION for part in _graphs(graph) for node in part.node)
    return GraphFacts(
        inputs=inputs,
        outputs={value.name: _shape(value) for value in graph.output},
        external_sizes=_external_sizes(model, path),
        attends_by_length=attends_by_length,
        cache_in_place=attends_by_length and _cache_is_in_place(graph, inputs),
        rotary_switch_length=_rotary_switch_length(graph),
    )


def check_external_data(facts: GraphFacts, folder: ModelFolder, filename: str, in_memory: Container[str] = ()) -> None:
    """Raise ModelError unless every data file of the graph `filename` is whole, and inside `folder`."""
    path = Path(filename)
    for name, needed in facts.external_sizes.items():
        if name in in_memory:
            continue
        file = folder.file(path.parent / name)
        try:
            with file.open("rb") as stream:
                reject_lfs_pointer(stream.read(64), file)
            size = file.stat().st_size
        except OSError as error:
            raise ModelError(f"cannot read {file}, which holds the weights of {path.name}: {error.strerror}") from None
        if size < needed:
            raise ModelError(f"{file} is truncated: it has {size} bytes and {path.name} needs {needed}; fetch it again")


def check_heads(model: ModelProto, decoder: dict[str, Any], path: Path) -> None:
    """Raise ModelError if the config's count or size of KV heads is that of none of the graph's layers."""
    shapes = {value.name: _shape(value) or (None,) for value in (*model.graph.input, *model.graph.value_info)}
    caches = [shape for value in model.graph.input if len(shape := shapes[value.name]) in (4, 5)]
    counts, sizes = [shape[-3] for shape in caches], [shape[-1] for shape in caches]
    # The builder leaves a cache's head size open, but attention's output shows it.
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention" and node.output:
            heads = next((attribute.i for attribute in node.attribute if attribute.name == "num_heads"), 0)
            if heads > 0 and (width := shapes.get(node.output[0], (None,))[-1]):
                sizes.append(width // heads)
    for key, found in (("num_key_value_heads", counts), ("head_size", sizes)):
        known = [size for size in found if size]
        if known and decoder.get(key) and decoder[key] not in known:
            raise ModelError(f"cannot load {path}: the config has {key} {decoder[key]}, but the graph's is {known[0]}")


def parse(path: Path, data: bytes | None = None) -> ModelProto:
    """The model in the file `path`, or in `data` if that stands in for the file. External data is not read."""
    try:
        data = path.read_bytes() if data is None else data
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    reject_lfs_pointer(data, path)
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    # The opsets are stored after the graph, so a file cut between two fields lacks them.
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{path} ({len(data)} bytes) is truncated or is not an ONNX model; fetch or export it again")
    return model


def _shape(value: ValueInfoProto) -> Shape:
    return tuple(size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim)


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _graphs(attribute.g)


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


def _external_sizes(model: ModelProto, path: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor in tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        where = {entry.key: entry.value for entry in tensor.external_data}
        name, numbers = where.get("location"), [str(where.get(key, "0")) for key in ("offset", "length")]
        if not isinstance(name, str) or "\0" in name or not all(n.isdecimal() and len(n) < 20 for n in numbers):
            raise ModelError(f"{path} is damaged: the external data of {tensor.name!r} is given as {where}")
        sizes[name] = max(sizes.get(name, 0), sum(map(int, numbers)))
    return sizes


def _cache_is_in_place(graph: GraphProto, inputs: dict[str, Shape]) -> bool:
    """Whether each cache input goes only to an attention node, whose presents go only to the graph's outputs."""
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    for part in _graphs(graph):
        for node in part.node:
            for name in node.input:
                readers[name].append(node)
    outputs = {value.name for value in graph.output}

    def is_direct(nodes: list[NodeProto]) -> bool:
        if len(nodes) != 1 or nodes[0].op_type not in _LENGTH_ATTENTION:
            return False
        return all(present in outputs and not readers[present] for present in nodes[0].output[1:3])

    return all(is_direct(readers[name]) for name, shape in inputs.items() if len(shape) == 4)


def _rotary_switch_length(graph: GraphProto) -> int:
    """The L in `cos, sin = If(Greater(length, L))`, as LongRoPE is exported; else 0."""
    makers = {name: node for node in graph.node for name in node.output}
    rotating = (*_LENGTH_ATTENTION, "RotaryEmbedding")
    choices = (makers.get(name) for node in graph.node if node.op_type in rotating for name in node.input)
    choice = next((node for node in choices if node and node.op_type == "If" and node.input), None)
    test = makers.get(choice.input[0]) if choice else None
    if not test or test.op_type != "Greater" or len(test.input) != 2:
        return 0
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {
        name: node.attribute[0].t for name, node in makers.items() if node.op_type == "Constant" and node.attribute
    }
    limit = constants.get(test.input[1])
    if not limit or limit.data_location == TensorProto.EXTERNAL:
        return 0
    try:
        return max(0, int(inline_values(limit).item()))
    except (ValueError, TypeError, KeyError):
        return 0
