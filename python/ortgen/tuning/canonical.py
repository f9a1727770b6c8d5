"""The first stage: a graph's nodes, however its exporter spelled them, as one list of operations."""

from dataclasses import replace

from ortgen.graph.graph import Graph, is_one_of, names_read
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported, describe
from ortgen.tuning.operations import attention, experts, products, recurrent, rowwise
from ortgen.tuning.operations.base import TOKENS, Input, Operations, Translation, needed_for
from ortgen.tuning.tracing.decoder import trace_decoder
from ortgen.tuning.tracing.walk import TRACED

_SPELLINGS = products.SPELLINGS | rowwise.SPELLINGS | attention.SPELLINGS | experts.SPELLINGS | recurrent.SPELLINGS


def canonicalise(file: GraphFile, interface: Interface) -> tuple[Operations, str]:
    """The operations of every node that is understood, and the first obstacle to paging the graph.

    The obstacle is empty if there is none, or if the interface does not allow paging.
    """
    if interface.on_device or not interface.may_page:
        return _read_nodes(file, interface)
    # Reading node by node is quickest, and suffices for a graph that has one node for each operation.
    obstacle, op_types = "", {node.op_type for node in file.graph.nodes}
    if not op_types.isdisjoint(attention.LAYERS):
        operations, obstacle = _read_nodes(file, interface)
        if not obstacle:
            return operations, ""
    if not obstacle or op_types.isdisjoint(_SPELLINGS.keys() - TRACED):
        try:
            return trace_decoder(file, interface), ""
        except Unsupported as error:
            obstacle = str(error)
    return _read_nodes(file, replace(interface, may_page=False))[0], obstacle


def _read_nodes(file: GraphFile, interface: Interface) -> tuple[Operations, str]:
    found = Translation(file, interface)
    obstacle = _interface_obstacle(file.graph, interface) if interface.may_page else ""
    indices = ([interface.input_ids], [interface.position_ids])
    if interface.may_page and (shape := file.facts.inputs.get(interface.inputs_embeds)) and shape[-1]:
        found.define(interface.inputs_embeds, Input(shape[-1], ()))
    routed = experts.router_values(file)
    for node in file.graph.nodes:
        if not routed.isdisjoint(node.output):
            continue
        pageable = interface.may_page and not obstacle
        is_embedding = pageable and is_one_of(node, "Gather", "GatherBlockQuantized") and node.input[1:2] in indices
        try:
            translate(found, node, is_embedding=is_embedding)
        except Unsupported as error:
            # A node that reads no token's activations computes a constant or a length. Whoever reads it checks it.
            if is_embedding or (pageable and any(found.rows.get(name) == TOKENS for name in names_read(node))):
                obstacle = str(error)
    if interface.may_page and not obstacle:
        obstacle = _logits_obstacle(found)
    return found.operations, obstacle


def translate(found: Translation, node: NodeProto, *, is_embedding: bool = False) -> None:
    """Define the operations that equal a node, or raise Unsupported."""
    if not node.output:
        raise Unsupported(f"a {node.op_type} node has no output")
    spelling = products.read_embedding if is_embedding else _SPELLINGS.get(node.op_type)
    spelling = recurrent.spelling_around_convolution(found, node) or spelling
    if spelling is None or not node.input or not is_one_of(node, node.op_type):
        raise Unsupported(f"{describe(node)} has no tuned form")
    spelling(found, node)


def _interface_obstacle(graph: Graph, interface: Interface) -> str:
    layers = [node for node in graph.nodes if node.op_type in attention.LAYERS]
    if not layers:
        return "the graph does not use GroupQueryAttention"
    known = {interface.input_ids, interface.attention_mask, interface.position_ids, interface.logits}
    known.update([interface.inputs_embeds])
    known.update(name for node in layers for name in (*node.input[3:5], *node.output[1:3]))
    known.update(name for node in layers if node.op_type == "PagedAttention" for name in node.input[5:])
    known.update(recurrent.state_names(graph))
    extra = [value.name for value in (*graph.proto.input, *graph.proto.output) if value.name not in known]
    return f"the graph has an extra input or output, {extra[0]!r}" if extra else ""


def _logits_obstacle(found: Translation) -> str:
    logits, vocab_size = found.interface.logits, found.interface.vocab_size
    try:
        width = found.width(found.value(logits, per_token=True))
    except Unsupported as error:
        return str(error)
    attends = any(isinstance(item, attention.Attention) for item in needed_for(found.operations, [logits]).values())
    return "" if attends and width == vocab_size else f"the graph does not end in {vocab_size} logits a token"
