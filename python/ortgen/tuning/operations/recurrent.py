"""Layers that keep a state in place of a cache: short convolutions, and linear attention by the gated delta rule."""

from dataclasses import dataclass
from typing import ClassVar

from ortgen.graph.facts import STATE_INPUT
from ortgen.graph.graph import Constant, Graph, is_one_of
from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.nodes import Unsupported, attributes, describe, inputs, integers
from ortgen.tuning.operations.base import TOKENS, ConstantRow, Operation, Spelling, Translation
from ortgen.tuning.operations.rowwise import Activation, Arithmetic, Columns, Copy, Norm

_CONVOLUTION = "CausalConvWithState"
_MOST_TAPS, _LARGEST_KEY = 16, 512  # As in cpp/kernels/recurrence.h.
_NO_EPSILON = 1e-30  # It only keeps a head of zeros at zero.


@dataclass(frozen=True, eq=False)
class Recurrence(Operation):
    """An operation whose rows depend on a state that the earlier tokens left."""


@dataclass(frozen=True, eq=False)
class Convolution(Recurrence):
    """Each column is a weighted sum of its last `taps` values."""

    taps: int
    weight: Constant
    """[width, 1, taps], the oldest first."""
    bias: Constant | None
    activation: str


@dataclass(frozen=True, eq=False)
class DeltaRule(Recurrence):
    """Reads queries, keys, values, decays and betas. cpp/kernels/recurrence.h has the arithmetic."""

    heads: int
    key_heads: int
    scale: float


@dataclass(frozen=True, eq=False)
class Decay(Operation):
    """scale * softplus(x + bias)"""

    bias: ConstantRow
    scale: ConstantRow


@dataclass(frozen=True, eq=False)
class _ChannelsFirst(Operation):
    """The value that it reads, as [batch, width, sequence], which is how a convolution's node takes it."""

    has_kernel: ClassVar[bool] = False


def state_names(graph: Graph) -> list[str]:
    """The states that the graph's recurrent nodes take and give."""
    nodes = [node for node in graph.nodes if node.op_type in _LAYERS]
    return [name for node in nodes for name in (*node.input[STATE_INPUT : STATE_INPUT + 1], *node.output[1:2])]


def spelling_around_convolution(found: Translation, node: NodeProto) -> Spelling | None:
    """The spelling of a node that makes or reads a value with its channels first; None for any other."""
    if node.input and isinstance(found.operations.get(node.input[0]), _ChannelsFirst):
        return _CHANNELS_FIRST.get(node.op_type)
    is_start = node.op_type == "Transpose" and _leads_to_convolution(found.file.graph, node.output[0])
    return _read_transpose if is_start else None


def _leads_to_convolution(graph: Graph, name: str, steps: int = 2) -> bool:
    def leads(node: NodeProto) -> bool:
        passes = steps > 0 and is_one_of(node, "Split", "Mul")
        return passes and any(_leads_to_convolution(graph, output, steps - 1) for output in node.output)

    return any(node.op_type == _CONVOLUTION or leads(node) for node in graph.readers(name))


def _rows_of(found: Translation, name: str) -> str:
    if not isinstance(operation := found.operations.get(name), _ChannelsFirst):
        raise Unsupported(f"{name!r} is not activations with their channels first")
    return operation.reads[0]


def _define_channels_first(found: Translation, name: str, operation: Operation) -> None:
    found.define(name, _ChannelsFirst(operation.width, (found.define(f"{name}/rows", operation),)))


def _read_transpose(found: Translation, node: NodeProto) -> None:
    source = node.input[0]
    if attributes(node, perm=[])["perm"] != [0, 2, 1] or found.rank != 3:
        raise Unsupported(f"{describe(node)} does not swap tokens and channels")
    if isinstance(found.operations.get(source), _ChannelsFirst):
        rows = _rows_of(found, source)
        found.define(node.output[0], Copy(found.width(rows), (rows,)))
    else:
        found.define(node.output[0], _ChannelsFirst(found.width(found.value(source, per_token=True)), (source,)))


def _read_channel_split(found: Translation, node: NodeProto) -> None:
    source, sizes = inputs(node, 2)
    rows, count = _rows_of(found, source), len(node.output)
    widths = integers(found.file, sizes) if sizes else [found.width(rows) // count] * count
    is_whole = len(widths) == count and min(widths) > 0 and sum(widths) == found.width(rows)
    if attributes(node, axis=0, num_outputs=0)["axis"] not in (1, -2) or not is_whole:
        raise Unsupported(f"{describe(node)} does not split the channels")
    for index, name in enumerate(node.output):
        if name:
            _define_channels_first(found, name, Columns(widths[index], (rows,), sum(widths[:index])))


def _read_channel_product(found: Translation, node: NodeProto) -> None:
    left, right = (_rows_of(found, name) for name in inputs(node, 2))
    if found.width(left) != found.width(right):
        raise Unsupported(f"{node.output[0]!r} is computed by broadcasting")
    _define_channels_first(found, node.output[0], Arithmetic(found.width(left), (left, right), multiply=True))


def _check_state(found: Translation, node: NodeProto, past: str, shape: tuple[int, ...]) -> None:
    """The state must come from the last run and go to the next, and nowhere else."""
    facts, graph, present = found.file.facts, found.file.graph, "".join(node.output[1:2])
    if found.interface.on_device:
        raise Unsupported("it has recurrent layers")
    if node.domain != "com.microsoft":  # ONNX has operators of the same names.
        raise Unsupported(f"{describe(node)} has no tuned form")
    is_carried = len(graph.readers(past)) == 1 and present in facts.outputs and not graph.readers(present)
    if not is_carried or facts.inputs.get(past, ())[1:] != shape:
        raise Unsupported(f"{describe(node)} does not carry a state of {list(shape)} from one run to the next")


def _read_convolution(found: Translation, node: NodeProto) -> None:
    source, weight, bias, past = inputs(node, 4)
    rows, weights = _rows_of(found, source), found.floats(weight)
    form = attributes(node, ndim=1, activation=b"none", state_window=0)
    width, dims = found.width(rows), weights.proto.dims
    activation = {b"none": "", b"silu": "silu", b"swish": "silu"}.get(form["activation"])
    is_plain = (form["ndim"], form["state_window"]) == (1, 0) and len(dims) == 3 and dims[:2] == [width, 1]
    if activation is None or not is_plain or not 2 <= dims[2] <= _MOST_TAPS:
        raise Unsupported(f"{describe(node)} is not a short convolution of each channel")
    _check_state(found, node, past, (width, dims[2] - 1))
    convolution = Convolution(width, (rows,), dims[2], weights, found.floats(bias) if bias else None, activation)
    _define_channels_first(found, node.output[0], convolution)


def _read_delta_rule(found: Translation, node: NodeProto) -> None:
    *vectors, past, decay, beta = inputs(node, 6)
    reads = tuple(found.value(name, per_token=True) for name in (*vectors, decay, beta))
    form = attributes(
        node, q_num_heads=0, kv_num_heads=0, update_rule=b"gated_delta", scale=0.0, state_window=0, chunk_size=0
    )
    heads, key_heads = form["kv_num_heads"], form["q_num_heads"]
    if (form["update_rule"], form["state_window"]) != (b"gated_delta", 0) or min(heads, key_heads) < 1:
        raise Unsupported(f"{describe(node)} is not the plain gated delta rule")
    widths = [found.width(name) for name in reads]
    key_size, value_size = widths[0] // key_heads, widths[2] // heads
    whole = [key_heads * key_size, key_heads * key_size, heads * value_size, heads, heads]
    if heads % key_heads or widths != whole or key_size > _LARGEST_KEY:
        raise Unsupported(f"{describe(node)} does not have a query for each key, and two gates for each value")
    _check_state(found, node, past, (heads, key_size, value_size))
    found.define(node.output[0], DeltaRule(widths[2], reads, heads, key_heads, form["scale"] or key_size**-0.5))


def _read_gates(found: Translation, node: NodeProto) -> None:
    rates, bias, scale, strengths = inputs(node, 4)
    attributes(node)
    width = found.width(found.value(rates))
    decay = Decay(width, (rates,), found.row(bias, width, rates), found.row(scale, width, rates))
    found.define(node.output[0], decay)
    if any(node.output[1:2]):
        found.define(node.output[1], Activation(found.width(strengths), (found.value(strengths),), "sigmoid"))


def _read_gated_norm(found: Translation, node: NodeProto) -> None:
    source, weight, gate = inputs(node, 3)
    name, width, dims = node.output[0], found.width(found.value(source)), found.floats(weight).proto.dims
    form = attributes(node, epsilon=1e-5, activation=b"silu")
    is_per_head = len(dims) == 1 and dims[0] > 0 and width % dims[0] == 0
    if not is_per_head or found.width(found.value(gate)) != width or form["activation"] != b"silu":
        raise Unsupported(f"{describe(node)} is not a norm of each head, gated by SiLU")
    norm = Norm(width, (source,), found.row(weight, dims[0], source), None, form["epsilon"], subtract_mean=False)
    reads = found.define(f"{name}/norm", norm), found.define(f"{name}/gate", Activation(width, (gate,), "silu"))
    found.define(name, Arithmetic(width, reads, multiply=True))


def _read_unit_length(found: Translation, node: NodeProto) -> None:
    """Dividing by the length is an RMS norm whose weights are 1 / sqrt(size)."""
    source, form = node.input[0], attributes(node, axis=-1, p=2)
    width = found.width(source)
    size = found.head_sizes.get(source, width)
    if (form["axis"], form["p"]) != (-1, 2) or found.rows[source] != TOKENS:
        raise Unsupported(f"{describe(node)} does not divide each head by its length")
    weight = ConstantRow(Constant(TensorProto(data_type=TensorProto.FLOAT, float_data=[size**-0.5])), size)
    found.define(node.output[0], Norm(width, (source,), weight, None, _NO_EPSILON, subtract_mean=False))
    if size != width:
        found.head_sizes[node.output[0]] = size


_LAYERS: dict[str, Spelling] = {_CONVOLUTION: _read_convolution, "LinearAttention": _read_delta_rule}
_CHANNELS_FIRST: dict[str, Spelling] = {
    "Transpose": _read_transpose,
    "Split": _read_channel_split,
    "Mul": _read_channel_product,
}
SPELLINGS: dict[str, Spelling] = _LAYERS | {
    "LinearAttentionGate": _read_gates,
    "GatedRMSNorm": _read_gated_norm,
    "LpNormalization": _read_unit_length,
}
