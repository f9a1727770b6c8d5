"""Lowering an image tower whose attention is one node a layer. What rearranges patches stays with ONNX Runtime."""

from contextlib import suppress

from ortgen.graph.graph import Graph, is_one_of
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.canonical import translate
from ortgen.tuning.interface import Interface
from ortgen.tuning.lowering import Region, lower_encoder
from ortgen.tuning.nodes import Unsupported, attributes, constant_shape, describe, inputs
from ortgen.tuning.operations.attention import Attention
from ortgen.tuning.operations.base import Input, Translation
from ortgen.tuning.operations.rowwise import NORMS

_LAYER = "MultiHeadAttention"


def has_fused_attention(graph: Graph) -> bool:
    return any(is_one_of(node, _LAYER) for node in graph.nodes)


def tower_regions(file: GraphFile, interface: Interface) -> list[Region]:
    """Raises Unsupported unless the regions hold all the attention."""
    graph, found = file.graph, Translation(file, interface)
    start, width = _find_start(file, next(node for node in graph.nodes if is_one_of(node, _LAYER)))
    found.define(start, Input(width, ()))
    alike = _with_the_same_rows(graph, start)
    for node in graph.nodes:
        if is_one_of(node, _LAYER):
            _read_attention(found, node)
        elif start not in node.output:
            with suppress(Unsupported):
                translate(found, node)
            for name in sorted(alike.keys() & set(node.output) - found.operations.keys()):
                found.define(name, Input(alike[name], ()))
    return lower_encoder(graph, found.operations, graph.output_names)


def _find_start(file: GraphFile, attention: NodeProto) -> tuple[str, int]:
    """The tensor that the first layer's norm reads, and its width."""
    graph, name = file.graph, inputs(attention, 3)[0]
    for _ in graph.nodes:  # Bounded, in case of a cycle.
        if not (node := graph.producer(name)) or not node.input:
            break
        name = node.input[0]
        if is_one_of(node, *NORMS) and node.input[1:]:
            return name, max(constant_shape(file, node.input[1]), default=1)
    raise Unsupported("its first attention does not follow a norm")


def _with_the_same_rows(graph: Graph, name: str) -> dict[str, int]:
    """The widths of the tensors that are declared with the element type, and the two leading sizes, of this one."""
    kinds = {}
    for value in graph.proto.value_info:
        tensor = value.type.tensor_type
        sizes = [size.dim_value or size.dim_param for size in tensor.shape.dim]
        if len(sizes) == 3 and all(sizes) and tensor.shape.dim[2].dim_value > 0:
            kinds[value.name] = ((tensor.elem_type, *sizes[:2]), tensor.shape.dim[2].dim_value)
    return {other: width for other, (kind, width) in kinds.items() if name in kinds and kind == kinds[name][0]}


def _read_attention(found: Translation, node: NodeProto) -> None:
    form = attributes(node, num_heads=0, scale=0.0, unidirectional=0)
    reads = tuple(found.value(name, per_token=True) for name in inputs(node, 3))
    (width, *others), heads = map(found.width, reads), form["num_heads"]
    if form["unidirectional"] or any(node.output[1:]) or heads < 1 or width % heads or others != [width, width]:
        raise Unsupported(f"{describe(node)} is not plain attention over a whole image")
    scale = form["scale"] or (width // heads) ** -0.5
    found.define(node.output[0], Attention(width, reads, (0, 0, 0), heads, heads, scale, 0, 0, (), False, causal=False))
