"""The last stage, for the CPU: the regions as data that the core builds in one call, and a node for each."""

import json
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen.graph.graph import Constant, Graph
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import AttributeProto, NodeProto, TensorProto, declare, make_node
from ortgen.tuning.interface import Interface
from ortgen.tuning.lowering import Region
from ortgen.tuning.operations.base import ConstantRow
from ortgen.tuning.operations.products import Matrix

_DOMAIN = "ortgen"


@dataclass(frozen=True)
class _Weights:
    """A matrix's values, which keep their type. The core takes all other floats as float32."""

    source: Constant


def emit_program(regions: list[Region], folder: Path, threads: int) -> _core.TunedProgram:
    """Build the regions. The core asks for their weights, from `folder`, as it packs each."""
    numbers: dict[Constant | ConstantRow | _Weights, int] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, Constant | ConstantRow | _Weights):
            return numbers.setdefault(item, len(numbers))
        if isinstance(item, Matrix):
            return vars(item) | {"values": _Weights(item.values)}
        if isinstance(item, Region):
            return _describe(item)
        assert is_dataclass(item)
        return vars(item)

    description = json.dumps(regions, default=encode)
    tensors = list(numbers)
    return _core.TunedProgram(description, lambda number: _read(tensors[number], folder), threads)


def _read(tensor: Constant | ConstantRow | _Weights, folder: Path) -> NDArray[Any]:
    if isinstance(tensor, _Weights):
        return tensor.source.read(folder)
    values = tensor.read(folder)
    return values.astype(np.float32) if values.dtype.name in ("float16", "bfloat16") else values


def _describe(region: Region) -> dict[str, Any]:
    """See cpp/ops/region_builder.h."""
    numbers = {name: number for number, name in enumerate([*region.inputs, *region.operations])}
    operations = [
        vars(item) | {"kind": type(item).__name__, "reads": [numbers[read] for read in item.reads]}
        for item in region.operations.values()
    ]
    return {"inputs": list(region.inputs.values()), "operations": operations}


def emit_graph(file: GraphFile, regions: list[Region], interface: Interface, *, paged: bool) -> bytes:
    """The file with a node for each region, and without the nodes and weights that those make needless."""
    nodes = [_region_nodes(file.graph, region, index, interface, paged) for index, region in enumerate(regions)]
    file.graph.splice({region.output: own for region, own in zip(regions, nodes, strict=True)})
    if paged:
        _declare_paged(file.graph, regions, interface)
    file.graph.commit()
    file.model.opset_import.add(domain=_DOMAIN, version=1)
    return file.model.SerializeToString()


def _region_nodes(graph: Graph, region: Region, index: int, interface: Interface, paged: bool) -> list[NodeProto]:
    """Our node computes in float32. The embeddings that it reads, and an encoder's outputs, may be of 16 bits."""
    op_type, before, after = "PagedRegion" if paged else "Region", [], []
    reads, output = list(region.inputs), region.output
    if paged or interface.is_encoder:
        before = [make_node("Cast", [name], f"{name}/float{index}", to=TensorProto.FLOAT) for name in reads]
        if region.attention and not paged:
            op_type, before = "EncoderRegion", [_padding_mask(region, interface), *before]
        reads = [node.output[0] for node in before]
    if interface.is_encoder and (kind := _float_type(graph, output)) != TensorProto.FLOAT:
        output = f"{output}/ortgen.float"
        after = [make_node("Cast", [output], region.output, to=kind)]
    return [*before, make_node(op_type, reads, output, _DOMAIN, region=index), *after]


def _float_type(graph: Graph, name: str) -> int:
    """That of the last cast on the way to an activation, or of the last constant that went into it."""
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    for _ in graph.nodes:  # Bounded, in case of a cycle.
        if not (node := graph.producer(name)) or not node.input:
            break
        kinds = [graph.constants[read].proto.data_type for read in node.input if read in graph.constants]
        kinds += (attribute.i for attribute in node.attribute if node.op_type == "Cast" and attribute.name == "to")
        if kind := next((kind for kind in kinds if kind in (TensorProto.FLOAT, *halves)), None):
            return kind
        name = node.input[0]
    return TensorProto.FLOAT


def _padding_mask(region: Region, interface: Interface) -> NodeProto:
    """The node that makes an EncoderRegion's first input."""
    name = f"{region.output}/ortgen.mask"
    if region.attention[0].skips_padding:
        return make_node("Cast", [interface.attention_mask], name, to=TensorProto.INT64)
    node = make_node("Constant", [], name)
    node.attribute.add(name="value", type=AttributeProto.TENSOR, t=TensorProto(data_type=TensorProto.INT64, dims=[0]))
    return node


def _declare_paged(graph: Graph, regions: list[Region], interface: Interface) -> None:
    """A paged graph takes a flat list of tokens. It has ids as an input only if ONNX Runtime looks up an embedding."""
    embeddings = (graph.source(name, "DequantizeLinear") for region in regions for name in region.inputs)
    lookups = (graph.producer(name, "Gather", "GatherBlockQuantized") for name in embeddings)
    ids = [declare(name, TensorProto.INT64, [1, None]) for name in sorted({node.input[1] for node in lookups if node})]
    if width := next(filter(None, (region.inputs.get(interface.inputs_embeds) for region in regions)), None):
        ids.append(declare(interface.inputs_embeds, TensorProto.FLOAT, [1, None, width]))
    graph.clear_declarations()
    graph.proto.input.extend(ids)
    graph.proto.output.append(declare(interface.logits, TensorProto.FLOAT, [1, None, None]))
