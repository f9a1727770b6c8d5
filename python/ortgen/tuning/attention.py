"""Reading a GroupQueryAttention node, and checking that it is fed what the paged decoder will assume."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.graph import Graph, Unsupported, attributes, describe, inputs
from ortgen.tuning.operations import Attention, Rotary

_KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def read_attention(graph: Graph, node: NodeProto, mask: str, width_of: Callable[[str], int]) -> Attention:
    query, key, value, _, _, last_positions, total_length, cos, sin = inputs(node, 9)
    form = attributes(
        node,
        num_heads=0,
        kv_num_heads=0,
        scale=0.0,
        softcap=0.0,
        local_window_size=-1,
        do_rotary=0,
        rotary_interleaved=0,
        smooth_softmax=0,
    )
    heads, kv_heads = form["num_heads"], form["kv_num_heads"]
    if form["smooth_softmax"] == 1 or form["local_window_size"] == 0 or min(heads, kv_heads) < 1:
        raise Unsupported(f"{describe(node)} is not plain causal attention")
    if not {form["do_rotary"], form["rotary_interleaved"]} <= {0, 1} or not form["softcap"] >= 0:
        raise Unsupported(f"{describe(node)} has a rotary switch or a softcap that is out of range")
    if not (_is_last_position(graph, last_positions, mask) and _is_mask_width(graph, total_length, mask)):
        raise Unsupported(f"{describe(node)} does not take its lengths from {mask!r}")

    if key or value:
        size = width_of(query) // heads
        reads, starts, widths = (query, key, value), (0, 0, 0), [heads * size, kv_heads * size, kv_heads * size]
    else:
        size = width_of(query) // (heads + 2 * kv_heads)
        reads, starts = (query, query, query), (0, heads * size, (heads + kv_heads) * size)
        widths = [(heads + 2 * kv_heads) * size] * 3
    if size == 0 or [width_of(name) for name in reads] != widths:
        raise Unsupported(f"the inputs of {describe(node)} are not whole heads")
    return Attention(
        heads * size,
        reads,
        starts,
        heads,
        kv_heads,
        scale=form["scale"] or size**-0.5,
        softcap=form["softcap"],
        window=max(form["local_window_size"], 0),
        rotary=_rotary_tables(graph, cos, sin, mask) if form["do_rotary"] else (),
        interleaved=bool(form["rotary_interleaved"]),
    )


@dataclass(frozen=True)
class Rotation:
    """What a RotaryEmbedding node does to the queries or keys that it hands to attention."""

    tables: tuple[Rotary, ...]
    interleaved: bool
    head_size: int


def read_rotation(graph: Graph, node: NodeProto, mask: str, position_ids: str, width: int) -> Rotation:
    _, positions, cos, sin = inputs(node, 4)
    form = attributes(node, interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0, is_packed_batching=0)
    if node.domain != "com.microsoft" or graph.source(positions, *_KEEPS_VALUES) != position_ids:
        raise Unsupported(f"{describe(node)} does not rotate by {position_ids!r}")
    tables = _rotary_tables(graph, cos, sin, mask)
    rotated = 2 * graph.constant(tables[0].cos).dims[1]
    head_size = width // max(form["num_heads"], 1) if form["rotary_embedding_dim"] else rotated
    plain = form["scale"] == 1 and not form["is_packed_batching"] and form["interleaved"] in (0, 1)
    if not plain or form["rotary_embedding_dim"] not in (0, rotated):
        raise Unsupported(f"{describe(node)} is not a plain rotation")
    return Rotation(tables, bool(form["interleaved"]), head_size)


def with_rotations(node: NodeProto, attention: Attention, rotations: list[Rotation | None]) -> Attention:
    """Move into `attention` the rotations of its queries, keys and values."""
    if not any(rotations):
        return attention
    query, key, value = rotations
    if not query or key != query or value or attention.rotary or query.head_size * attention.heads != attention.width:
        raise Unsupported(f"{describe(node)} does not get its queries and keys rotated once, and alike")
    return replace(attention, rotary=query.tables, interleaved=query.interleaved)


def _step_back(graph: Graph, name: str, op_type: str) -> NodeProto | None:
    node = graph.producer(graph.source(name, *_KEEPS_VALUES), op_type)
    return node if node is not None and (op_type == "Shape" or len(node.input) == 2) else None


def _is_last_position(graph: Graph, name: str, mask: str) -> bool:
    """Whether `name` is mask.sum(axis=1) - 1."""
    if (difference := _step_back(graph, name, "Sub")) is None or graph.integers(difference.input[1]) != [1]:
        return False
    total = _step_back(graph, difference.input[0], "ReduceSum")
    return (
        total is not None
        and graph.integers(total.input[1]) in ([1], [-1])
        and graph.source(total.input[0], "Cast") == mask
    )


def _is_mask_width(graph: Graph, name: str, mask: str) -> bool:
    """Whether `name` is mask.shape[1]."""
    if (pick := _step_back(graph, name, "Gather")) is None or graph.integers(pick.input[1]) not in ([1], [-1]):
        return False
    shape = _step_back(graph, pick.input[0], "Shape")
    return shape is not None and not shape.attribute and graph.source(shape.input[0], "Cast") == mask


def _rotary_tables(graph: Graph, cos: str, sin: str, mask: str) -> tuple[Rotary, ...]:
    choice = graph.producer(cos, "If")
    tables = (Rotary(cos, sin),) if choice is None else _switched_tables(graph, choice, cos, sin, mask)
    for table in tables:
        dims = graph.constant(table.cos).dims
        if len(dims) != 2 or dims != graph.constant(table.sin).dims:
            raise Unsupported(f"the rotary tables {table.cos!r} and {table.sin!r} are not matrices of one shape")
    return tables


def _switched_tables(graph: Graph, choice: NodeProto, cos: str, sin: str, mask: str) -> tuple[Rotary, ...]:
    """LongRoPE: one pair of tables up to some length, and another beyond it."""
    test = _step_back(graph, choice.input[0], "Greater")
    if test is None or not _is_mask_width(graph, test.input[0], mask) or list(choice.output) != [cos, sin]:
        raise Unsupported(f"{describe(choice)} does not choose rotary tables by length")
    lengths = graph.integers(test.input[1])
    short, long = (graph.branch_constants(choice, branch) for branch in ("else_branch", "then_branch"))
    if len(lengths) != 1 or lengths[0] < 1 or len(short) != 2 or len(long) != 2:
        raise Unsupported(f"{describe(choice)} does not choose between two pairs of tables")
    return Rotary(short[0], short[1]), Rotary(long[0], long[1], lengths[0])
