"""Causal attention over the paged cache. Its node must be fed the lengths that the paged decoder will assume."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ortgen.graph.graph import KEEPS_VALUES, Constant
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto
from ortgen.graph.rotary import TableChoice, table_choice
from ortgen.tuning.nodes import Unsupported, attributes, describe, find_constant, inputs, integers
from ortgen.tuning.operations.base import ConstantRow, Operation, Spelling, Translation


@dataclass(frozen=True)
class RotaryTable:
    """Cosines and sines, as [positions, pairs], for sequences longer than `above_length`."""

    cos: Constant
    sin: Constant
    pairs: int
    above_length: int
    axes: tuple[int, ...] = ()
    """For multi-axis rotation: whether each pair turns with time (0), height (1) or width (2)."""


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """Reads queries, keys and values, each from its column in `starts`."""

    starts: tuple[int, int, int]
    heads: int
    kv_heads: int
    scale: float
    softcap: float
    window: int
    rotary: tuple[RotaryTable, ...]
    interleaved: bool
    causal: bool = True
    """If not, nothing is cached, and each row sees the rows of its segment that `window` and `lookahead` allow."""
    lookahead: int | None = None
    """How many later rows such a row sees; None for all. It is 0 in a decoder that runs as an encoder."""
    skips_padding: bool = False
    """It is not causal, and sees only the rows that the attention mask marks."""
    sinks: ConstantRow | None = None
    """Each head's score for a position whose value is zeros."""
    relative_bias: Constant | None = None
    """Added to the scores. It is [heads, 2 * reach + 1], by the key's position less the query's, from -reach. Its ends
    hold for keys that are further away."""
    cache_of: int | None = None
    """It reads only queries, and the cache of this layer, counted among those that have their own."""
    cache_bits: int = 32
    """Keys and values are kept as float32, or as integers of 16 or 8 bits."""
    head_norms: tuple[str, ...] = ()
    """The names of RMS norm weights for each head of the queries and the keys. Only a device takes them."""
    head_norm_epsilon: float = 0


@dataclass(frozen=True, eq=False)
class CrossAttention(Operation):
    """Reads queries. Its keys and values are the tensors of these names, which a sequence's conditioning holds."""

    heads: int
    scale: float
    keys: str
    values: str
    cache_bits: int = 32


@dataclass(frozen=True)
class _Rotation:
    tables: tuple[RotaryTable, ...]
    interleaved: bool
    head_size: int


@dataclass(frozen=True, eq=False)
class _Rotated(Operation):
    """Queries or keys that a node of their own rotates. Attention takes the rotation over."""

    rotation: _Rotation
    has_kernel: ClassVar[bool] = False


@dataclass(frozen=True, eq=False)
class Rotation(_Rotated):
    """One that can also run alone, as it must where a norm comes before attention."""

    has_kernel: ClassVar[bool] = True


def _read_grouped(found: Translation, node: NodeProto) -> None:
    file, mask = found.file, found.interface.attention_mask
    last_positions, total_length, cos, sin, *more = inputs(node, 16 if found.interface.on_device else 12)[5:]
    if any(more[:2] + more[3:5]):
        raise Unsupported(f"{describe(node)} is not plain causal attention")
    if not (_is_last_position(file, last_positions, mask) and _is_width(file, total_length, mask)):
        raise Unsupported(f"{describe(node)} does not take its lengths from {mask!r}")
    _define_attention(found, node, cos, sin, more[5:], sinks=more[2])


def _read_paged(found: Translation, node: NodeProto) -> None:
    ends, pasts, blocks, cos, sin, *more, _ = inputs(node, 17)[5:]
    if any(more[:1] + more[4:]) or not {ends, pasts, blocks} <= found.file.facts.inputs.keys():
        raise Unsupported(f"{describe(node)} is not plain causal attention")
    _define_attention(found, node, cos, sin, more[2:4], sinks=more[1])


def grouped_attributes(node: NodeProto, *, has_sinks: bool = False) -> dict[str, Any]:
    """Those of a GroupQueryAttention or PagedAttention node, if our attention can follow them."""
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
        qk_norm_epsilon=1e-6,
    )
    has_heads = min(form["num_heads"], form["kv_num_heads"]) > 0
    if (form["smooth_softmax"] == 1 and not has_sinks) or form["local_window_size"] == 0 or not has_heads:
        raise Unsupported(f"{describe(node)} is not plain causal attention")
    if not {form["do_rotary"], form["rotary_interleaved"]} <= {0, 1} or form["softcap"] < 0:
        raise Unsupported(f"{describe(node)} has a rotary switch or a softcap that is out of range")
    return form


def _define_attention(
    found: Translation, node: NodeProto, cos: str, sin: str, head_norms: list[str], sinks: str
) -> None:
    (query, key, value), form = node.input[:3], grouped_attributes(node, has_sinks=bool(sinks))
    heads, kv_heads = form["num_heads"], form["kv_num_heads"]
    packed = not (key or value)
    reads, rotations = zip(
        *(_unrotated(found, name) for name in ([query] * 3 if packed else [query, key, value])), strict=True
    )
    counts = [heads + 2 * kv_heads] * 3 if packed else [heads, kv_heads, kv_heads]
    size = found.width(reads[0]) // counts[0]
    if size == 0 or [found.width(name) for name in reads] != [count * size for count in counts]:
        raise Unsupported(f"the inputs of {describe(node)} are not whole heads")

    tables = _rotary_tables(found, cos, sin) if form["do_rotary"] else ()
    interleaved = bool(form["rotary_interleaved"])
    if any(rotations):
        rotation = rotations[0]
        if not rotation or rotations[1:] != (rotation, None) or tables or rotation.head_size != size:
            raise Unsupported(f"{describe(node)} does not get its queries and keys rotated once, and alike")
        tables, interleaved = rotation.tables, rotation.interleaved
    if any(head_norms) and (any(rotations) or not all(find_constant(found.file, name) for name in head_norms)):
        raise Unsupported(f"{describe(node)} does not normalise its heads by constants, before rotating them")
    attention = Attention(
        heads * size,
        reads,
        starts=(0, heads * size, (heads + kv_heads) * size) if packed else (0, 0, 0),
        heads=heads,
        kv_heads=kv_heads,
        scale=form["scale"] or size**-0.5,
        softcap=form["softcap"],
        window=max(form["local_window_size"], 0),
        rotary=tables,
        interleaved=interleaved,
        sinks=found.row(sinks, heads, reads[0]) if sinks else None,
        head_norms=tuple(filter(None, head_norms)),
        head_norm_epsilon=form["qk_norm_epsilon"],
    )
    found.define(node.output[0], attention)


def _unrotated(found: Translation, name: str) -> tuple[str, _Rotation | None]:
    if isinstance(operation := found.operations.get(name), _Rotated):
        return operation.reads[0], operation.rotation
    return found.value(name, per_token=True), None


def _read_rotation(found: Translation, node: NodeProto) -> None:
    file, names = found.file, found.interface
    source, positions, cos, sin = inputs(node, 4)
    width = found.width(found.value(source, per_token=True))
    axes: dict[str, object] = {"mrope_section": [], "mrope_layout": 0} if node.op_type == "MRotaryEmbedding" else {}
    form = attributes(node, interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0, is_packed_batching=0, **axes)
    if node.domain != "com.microsoft" or file.graph.source(positions, *KEEPS_VALUES) != names.position_ids:
        raise Unsupported(f"{describe(node)} does not rotate by {names.position_ids!r}")
    tables = _rotary_tables(found, cos, sin)
    if axes:
        tables = tuple(replace(table, axes=_pair_axes(node, form, table.pairs)) for table in tables)
    rotated = 2 * tables[0].pairs
    head_size = width // max(form["num_heads"], 1) if form["rotary_embedding_dim"] else rotated
    plain = form["scale"] == 1 and not form["is_packed_batching"] and form["interleaved"] in (0, 1)
    if not plain or form["rotary_embedding_dim"] not in (0, rotated):
        raise Unsupported(f"{describe(node)} is not a plain rotation")
    kind = Rotation if len(tables) == 1 and not found.interface.on_device else _Rotated
    found.define(node.output[0], kind(width, (source,), _Rotation(tables, bool(form["interleaved"]), head_size)))


def _pair_axes(node: NodeProto, form: dict[str, Any], pairs: int) -> tuple[int, ...]:
    """The axes have a run of pairs each, or take turns until height and width have their share."""
    counts = form["mrope_section"]
    if len(counts) != 3 or min(counts) < 0 or sum(counts) != pairs or form["mrope_layout"] not in (0, 1):
        raise Unsupported(f"{describe(node)} does not share its frequencies out among three axes")
    if form["mrope_layout"] == 0:
        return tuple(axis for axis, count in enumerate(counts) for _ in range(count))
    return tuple(pair % 3 if pair < 3 * counts[pair % 3] else 0 for pair in range(pairs))


def _computed_by(file: GraphFile, name: str, op_type: str) -> NodeProto | None:
    node = file.graph.producer(file.graph.source(name, *KEEPS_VALUES), op_type)
    return node if node is not None and (op_type == "Shape" or len(node.input) == 2) else None


def _is_last_position(file: GraphFile, name: str, mask: str) -> bool:
    """Whether `name` is mask.sum(axis=1) - 1."""
    if (difference := _computed_by(file, name, "Sub")) is None or integers(file, difference.input[1]) != [1]:
        return False
    total = _computed_by(file, difference.input[0], "ReduceSum")
    return (
        total is not None
        and integers(file, total.input[1]) in ([1], [-1])
        and file.graph.source(total.input[0], "Cast") == mask
    )


def _is_width(file: GraphFile, name: str, matrix: str) -> bool:
    """Whether `name` is matrix.shape[1]."""
    if (pick := _computed_by(file, name, "Gather")) is None or integers(file, pick.input[1]) not in ([1], [-1]):
        return False
    shape = _computed_by(file, pick.input[0], "Shape")
    return shape is not None and not shape.attribute and file.graph.source(shape.input[0], "Cast") == matrix


def _is_block_table_span(file: GraphFile, name: str) -> bool:
    """Whether `name` is a multiple of a block table's width, which is how a paged graph bounds the length."""
    tables = {inputs(node, 17)[7] for node in file.graph.nodes if node.op_type == "PagedAttention"}
    product = _computed_by(file, name, "Mul")
    return product is not None and any(_is_width(file, product.input[0], table) for table in tables)


def _rotary_tables(found: Translation, cos: str, sin: str) -> tuple[RotaryTable, ...]:
    file, mask = found.file, found.interface.attention_mask

    def table(cosines: Constant, sines: Constant, above_length: int = 0) -> RotaryTable:
        if len(cosines.proto.dims) != 2 or cosines.proto.dims != sines.proto.dims:
            raise Unsupported(f"the rotary tables {cos!r} and {sin!r} are not matrices of one shape")
        return RotaryTable(cosines, sines, cosines.proto.dims[1], above_length)

    if (cosines := table_choice(file.graph, cos)) is None:
        return (table(found.floats(cos), found.floats(sin)),)
    sines = table_choice(file.graph, sin)
    by_length = _is_width(file, cosines.length, mask) or _is_block_table_span(file, cosines.length)
    if sines is None or sines.node is not cosines.node or not by_length:
        raise Unsupported(f"{describe(cosines.node)} does not choose rotary tables by length")
    limit, types = integers(file, cosines.limit), found.interface.float_types
    if len(limit) != 1 or limit[0] < 1 or not (_is_between_two(cosines, types) and _is_between_two(sines, types)):
        raise Unsupported(f"{describe(cosines.node)} does not choose between two pairs of tables")
    return table(cosines.short[0], sines.short[0]), table(cosines.long[0], sines.long[0], limit[0])


def _is_between_two(choice: TableChoice, types: tuple[int, ...]) -> bool:
    usable = (table.proto.data_type in types and not table.replaceable for table in choice.short + choice.long)
    return len(choice.short) == len(choice.long) == 1 and all(usable)


LAYERS: dict[str, Spelling] = {"GroupQueryAttention": _read_grouped, "PagedAttention": _read_paged}
"""Both take the cache as inputs 3 and 4, and give it as outputs 1 and 2."""
SPELLINGS: dict[str, Spelling] = LAYERS | dict.fromkeys(("RotaryEmbedding", "MRotaryEmbedding"), _read_rotation)
