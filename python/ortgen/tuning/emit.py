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
from ortgen.graph.onnx_messages import TensorProto, declare, make_node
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
    op_type = "PagedRegion" if paged else "Region"
    nodes = {}
    for index, region in enumerate(regions):
        # An embedding that ONNX Runtime looks up may be of 16 bits.
        casts = [make_node("Cast", [name], f"{name}/float", to=TensorProto.FLOAT) for name in region.inputs if paged]
        reads = [cast.output[0] for cast in casts] or list(region.inputs)
        nodes[region.output] = [*casts, make_node(op_type, reads, region.output, _DOMAIN, region=index)]
    file.graph.splice(nodes)
    if paged:
        _declare_paged(file.graph, regions, interface)
    file.graph.commit()
    file.model.opset_import.add(domain=_DOMAIN, version=1)
    return file.model.SerializeToString()


def _declare_paged(graph: Graph, regions: list[Region], interface: Interface) -> None:
    """A paged graph takes a flat list of tokens. It has ids as an input only if ONNX Runtime looks up an embedding."""
    embeddings = (graph.source(name, "DequantizeLinear") for region in regions for name in region.inputs)
    lookups = (graph.producer(name, "Gather", "GatherBlockQuantized") for name in embeddings)
    ids = [declare(name, TensorProto.INT64, [1, None]) for name in sorted({node.input[1] for node in lookups if node})]
    for declared in (graph.proto.input, graph.proto.output, graph.proto.value_info):
        del declared[:]
    graph.proto.input.extend(ids)
    graph.proto.output.append(declare(interface.logits, TensorProto.FLOAT, [1, None, None]))
