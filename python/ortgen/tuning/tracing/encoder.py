"""Tracing an encoder's layers. What comes before and after them stays with ONNX Runtime."""

from contextlib import suppress
from dataclasses import replace

from ortgen.graph.graph import Graph, is_one_of, names_read
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, numpy_type
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported, constant, describe
from ortgen.tuning.operations.attention import Attention, Rotation
from ortgen.tuning.operations.base import Input, Operations, needed_for
from ortgen.tuning.operations.rowwise import Copy
from ortgen.tuning.tracing.arrays import blank
from ortgen.tuning.tracing.decoder import ids_input
from ortgen.tuning.tracing.expressions import Probe, evaluating
from ortgen.tuning.tracing.masks import padding_mask
from ortgen.tuning.tracing.rowwise import whole_rows
from ortgen.tuning.tracing.trace import Ids, Term, Trace, View
from ortgen.tuning.tracing.walk import term, walk

ATTENTION_NODES = ("Attention", "GroupQueryAttention", "MultiHeadAttention", "QAttention", "Softmax")

_LONGEST_CHECKED = 4096
_LONGEST_TABLE = 1 << 20
_PROBES = (Probe(3, 7), Probe(2, 4), Probe(1, 1))
_PRODUCTS = ("Attention", "DynamicQuantizeMatMul", "MatMul", "MatMulInteger", "MatMulIntegerToFloat", "MatMulNBits")
_KEEPS_RANK = (
    *("Add", "Sub", "Mul", "Div", "Erf", "Gelu", "Cast", "DequantizeLinear", "Dropout", "Identity", "Transpose"),
    *("LayerNormalization", "SkipLayerNormalization"),
)


def trace_encoder(file: GraphFile, interface: Interface) -> Operations:
    """The operations from the start of the layers to each tensor that ONNX Runtime then reads; or Unsupported."""
    longest = min(interface.context_length, _LONGEST_TABLE) or _LONGEST_CHECKED
    trace = Trace.start(file, replace(interface, context_length=longest), (*_PROBES, Probe(1, longest)), causal=False)
    graph = trace.found.file.graph
    with evaluating():
        start, width = _find_start(file, interface)
        _feed(trace, start, width)
        stem = {id(node) for node in _stem(graph, start, interface)}
        graph.nodes = [node for node in graph.nodes if id(node) not in stem]
        walk(trace, graph)
        results = _define_results(trace, graph, start)
    if len({id(graph.producer(name)) for name in results}) < len(results):
        raise Unsupported("a node of its layers has two outputs that are read outside them")
    operations = needed_for(trace.found.operations, results)
    items = operations.values()
    # A rotary table has a row for each position that was checked, so a text must be known to have no more.
    rotates = any(isinstance(item, Attention) and item.rotary for item in items) and longest != interface.context_length
    if rotates or any(isinstance(item, Rotation) for item in items) or not trace.lookups.keys().isdisjoint(operations):
        raise Unsupported("its layers take the tokens' positions")
    return operations


def _stem(graph: Graph, name: str, interface: Interface) -> list[NodeProto]:
    """The nodes, in order, that carry the numbers of the ids or the features to `name`."""
    carried, nodes = {interface.input_ids, *interface.conditioning_inputs} - {interface.attention_mask}, []
    for node in graph.nodes:
        if node.op_type != "Shape" and not carried.isdisjoint(node.input):
            carried.update(filter(None, node.output))
            nodes.append(node)
    needed, stem = {name}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
            stem.append(node)
    return stem[::-1]


def _find_start(file: GraphFile, interface: Interface) -> tuple[str, int]:
    """The tensor at which the residual stream starts, and its width: the first that anything past the stem reads."""
    graph = file.graph
    product = next((node for node in graph.nodes if is_one_of(node, *_PRODUCTS) and len(node.input) > 1), None)
    stem = _stem(graph, product.input[0], interface) if product else []
    inside = {id(node) for node in stem}
    for name in _with_three_axes(stem, _same_ids(file, stem, interface)):
        if product and any(id(reader) not in inside and reader.op_type != "Shape" for reader in graph.readers(name)):
            return name, _input_width(file, product)
    raise Unsupported("its layers do not start from an embedding or a convolution")


def _same_ids(file: GraphFile, stem: list[NodeProto], interface: Interface) -> set[str]:
    """The ids, and those reshapes of them that change nothing, as T5's does."""
    reshapes = [node for node in stem if is_one_of(node, "Reshape") and node.input[0] == interface.input_ids]
    if not reshapes:
        return {interface.input_ids}
    trace = Trace.start(file, interface, (*_PROBES, Probe(1, _LONGEST_CHECKED)), causal=False)
    graph, ids = trace.found.file.graph, ids_input(trace, 2)
    graph.nodes = graph.nodes[: 1 + max(map(graph.nodes.index, reshapes))]
    trace.terms[interface.input_ids] = ids
    walk(trace, graph)
    shapes = trace.pool.shapes
    return {
        name for name, item in trace.terms.items() if isinstance(item, Ids) and shapes(item.expr) == shapes(ids.expr)
    }


def _with_three_axes(stem: list[NodeProto], ids: set[str]) -> list[str]:
    """An embedding of the ids, a convolution of the features, and what is made from those without reshaping them."""
    found: list[str] = []
    for node in stem:
        embeds = is_one_of(node, "Gather", "GatherBlockQuantized") and not ids.isdisjoint(node.input[1:2])
        follows = is_one_of(node, *_KEEPS_RANK) and any(name in found for name in node.input)
        if embeds or follows or is_one_of(node, "Conv", "ConvInteger", "EmbedLayerNormalization"):
            found.append(node.output[0])
    return found


def _input_width(file: GraphFile, product: NodeProto) -> int:
    if product.op_type == "MatMulNBits":
        return next((attribute.i for attribute in product.attribute if attribute.name == "K"), 0)
    transposed = file.graph.producer(product.input[1], "Transpose") is not None
    return constant(file, file.graph.source(product.input[1], "Transpose", "Cast")).proto.dims[transposed]


def _feed(trace: Trace, start: str, width: int) -> None:
    file, names, pool = trace.found.file, trace.found.interface, trace.pool
    trace.terms[start] = trace.rows_of(trace.found.define(start, Input(width, ())))
    trace.terms[names.input_ids] = Term(pool.given("ids", lambda probe: blank((probe.batch, probe.new)), sampled=True))
    mask = next((value for value in file.graph.proto.input if value.name == names.attention_mask), None)
    if mask is None:
        return
    dtype = numpy_type(mask.type.tensor_type.elem_type)
    trace.terms[mask.name] = pool.given("mask", lambda probe: padding_mask(probe).astype(dtype))
    # A fused embedding also counts the tokens that the mask marks.
    fused = file.graph.producer(start, "EmbedLayerNormalization")
    if fused and fused.input[7:8] and fused.output[1:] and file.graph.source(fused.input[7], "Cast") == mask.name:
        trace.terms[fused.output[1]] = pool.given("lengths", lambda probe: padding_mask(probe).sum(axis=1))


def _define_results(trace: Trace, graph: Graph, start: str) -> list[str]:
    """Going back from the outputs, the first tensors that are values. Raises Unsupported at attention before those."""
    results, seen, pending = [], {start}, graph.output_names
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if value := _as_value(trace, name):
            results.append(trace.found.define(name, Copy(trace.found.width(value), (value,))))
        elif node := graph.producer(name):
            if is_one_of(node, *ATTENTION_NODES):
                term(trace, graph.proto.output[0].name)  # Raises the first obstacle, if there is one.
                raise Unsupported(f"{describe(node)} is not attention that has a tuned form")
            pending += names_read(node)
    return results


def _as_value(trace: Trace, name: str) -> str:
    """The value that the tensor holds as [batch, tokens, width], if any."""
    view, leading = trace.terms.get(name), [(probe.batch, probe.new) for probe in trace.pool.probes]
    with suppress(Unsupported):
        if isinstance(view, View) and [shape[:-1] for shape in trace.pool.shapes(view.expr)] == leading:
            return whole_rows(trace, view).value
    return ""
