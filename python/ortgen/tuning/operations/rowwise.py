"""The operations that have no matrix and no cache."""

from dataclasses import dataclass, replace

from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.nodes import Unsupported, attributes, constant, describe, inputs, integers
from ortgen.tuning.operations.base import ConstantRow, Operation, Spelling, Translation


@dataclass(frozen=True, eq=False)
class Arithmetic(Operation):
    """The sum or product of two values, or of one and a constant row."""

    multiply: bool
    constant: ConstantRow | None = None


@dataclass(frozen=True, eq=False)
class Activation(Operation):
    name: str


@dataclass(frozen=True, eq=False)
class Norm(Operation):
    """Of the whole row, or of each head if the weight is shorter. Layer norm if `subtract_mean`, else RMS norm."""

    weight: ConstantRow
    bias: ConstantRow | None
    epsilon: float
    subtract_mean: bool


@dataclass(frozen=True, eq=False)
class Columns(Operation):
    """`width` columns, from the one numbered `first`; or an equal share of them from each of `heads`."""

    first: int = 0
    heads: int = 1
    order: tuple[int, ...] = ()
    """If given, the columns to take instead."""


@dataclass(frozen=True, eq=False)
class Copy(Columns):
    """The same numbers under another name. The fuser removes it."""


@dataclass(frozen=True, eq=False)
class Selection(Operation):
    """Keeps the rows that need logits."""


@dataclass(frozen=True, eq=False)
class FirstRows(Operation):
    """Keeps the first row of each text in an encoder's batch."""


def _read_arithmetic(found: Translation, node: NodeProto) -> None:
    left, right = inputs(node, 2)
    _combine(found, node.output[0], left, right, multiply=node.op_type == "Mul")


def _read_division(found: Translation, node: NodeProto) -> None:
    left, right = inputs(node, 2)
    width = found.width(left)
    reciprocal = replace(found.row(right, width, left), reciprocal=True)
    found.define(node.output[0], Arithmetic(width, (found.value(left),), True, reciprocal))


def _combine(found: Translation, name: str, left: str, right: str, *, multiply: bool = False) -> str:
    if left not in found.operations:
        left, right = right, left
    width = found.width(left)
    if right not in found.operations:
        return found.define(name, Arithmetic(width, (found.value(left),), multiply, found.row(right, width, left)))
    if found.width(right) != width:
        raise Unsupported(f"{name!r} is computed by broadcasting")
    return found.define(name, Arithmetic(width, (found.value(left), found.value(right)), multiply))


def _read_activation(found: Translation, node: NodeProto) -> None:
    source, bias = inputs(node, 2)
    approximate = attributes(node, approximate=b"none")["approximate"] == b"tanh"
    if bias:
        source = _combine(found, f"{node.output[0]}/biased", source, bias)
    name = "gelu_tanh" if approximate else _ACTIVATIONS[node.op_type]
    found.define(node.output[0], Activation(found.width(source), (found.value(source),), name))


def _read_norm(found: Translation, node: NodeProto) -> None:
    source, weight, bias = inputs(node, 3)
    form = attributes(node, axis=-1, epsilon=1e-5, stash_type=1)
    if form["axis"] != -1:
        raise Unsupported(f"{describe(node)} is not over the last axis")
    _normalise(found, node, source, weight, bias, form["epsilon"])


def _read_skip_norm(found: Translation, node: NodeProto) -> None:
    if node.op_type == "SkipLayerNormalization":
        source, skip, weight, bias, input_bias = inputs(node, 5)
    else:
        (source, skip, weight, input_bias), bias = inputs(node, 4), ""
    name = node.output[0]
    total = _combine(found, f"{name}/sum", source, skip)
    if input_bias:
        total = _combine(found, f"{name}/biased", total, input_bias)
    _normalise(found, node, total, weight, bias, attributes(node, epsilon=1e-12)["epsilon"])
    if len(node.output) > 3 and node.output[3]:
        found.define(node.output[3], Copy(found.width(total), (total,)))


def _normalise(found: Translation, node: NodeProto, source: str, weight: str, bias: str, epsilon: float) -> None:
    width = found.width(source)
    size = found.head_sizes.get(source, width)
    subtract_mean = node.op_type in ("LayerNormalization", "SkipLayerNormalization")
    biases = found.row(bias, size, source) if bias else None
    weights = found.row(weight, size, source)
    found.define(node.output[0], Norm(width, (source,), weights, biases, epsilon, subtract_mean))
    if source in found.head_sizes:
        found.head_sizes[node.output[0]] = size


def _read_reshape(found: Translation, node: NodeProto) -> None:
    source, shape = inputs(node, 2)
    width = found.width(found.value(source, per_token=True, per_head=True))
    target = integers(found.file, shape)
    size = target[-1] if target else 0
    kept = [0] * (found.rank - 1)
    merged = [*kept[1:], -1]
    leading = (merged, kept) if size == width else (merged, [*kept, -1], [*kept, width // max(size, 1)])
    if attributes(node, allowzero=0)["allowzero"] or size < 1 or width % size or target[:-1] not in leading:
        raise Unsupported(f"{describe(node)} does more than split or join heads")
    found.define(node.output[0], Copy(width, (source,)))
    if size != width:
        found.head_sizes[node.output[0]] = size


def _read_copy(found: Translation, node: NodeProto) -> None:
    if attributes(node, to=TensorProto.FLOAT, saturate=1)["to"] not in found.interface.float_types:
        raise Unsupported(f"{describe(node)} leaves floating point")
    source = found.value(node.input[0])
    found.define(node.output[0], Copy(found.width(source), (source,)))


def _read_split(found: Translation, node: NodeProto) -> None:
    source, sizes = inputs(node, 2)
    count, whole = len(node.output), found.width(found.value(source, per_token=True, per_head=True))
    width = found.head_sizes.get(source, whole)
    heads, axes = whole // width, (-1,) if source in found.head_sizes else (-1, found.rank - 1)
    widths = integers(found.file, sizes) if sizes else [width // count] * count
    axis = attributes(node, axis=0, num_outputs=0)["axis"]
    if axis not in axes or len(widths) != count or min(widths) < 1 or sum(widths) != width:
        raise Unsupported(f"{describe(node)} does not split the last axis")
    for index, name in enumerate(node.output):
        if name:
            found.define(name, Columns(heads * widths[index], (source,), sum(widths[:index]), heads))
            if heads > 1:
                found.head_sizes[name] = widths[index]


def _read_gather(found: Translation, node: NodeProto) -> None:
    """A GPTQ matrix with act-order takes its inputs in an order of its own."""
    source, indices = inputs(node, 2)
    width = found.width(found.value(source, per_token=True))
    is_columns = attributes(node, axis=0)["axis"] in (-1, found.rank - 1)
    order = integers(found.file, indices) if list(constant(found.file, indices).proto.dims) == [width] else []
    if not is_columns or sorted(order) != list(range(width)):
        raise Unsupported(f"{describe(node)} does more than reorder columns")
    found.define(node.output[0], Columns(width, (source,), order=tuple(order)))


NORMS = ("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization")
_ACTIVATIONS = {
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Relu": "relu",
    "Gelu": "gelu",
    "BiasGelu": "gelu",
    "FastGelu": "gelu_tanh",
}
SPELLINGS: dict[str, Spelling] = {
    **dict.fromkeys(("Add", "Mul"), _read_arithmetic),
    **dict.fromkeys(_ACTIVATIONS, _read_activation),
    **dict.fromkeys(NORMS, _read_norm),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _read_skip_norm),
    **dict.fromkeys(("Identity", "Cast"), _read_copy),
    "Div": _read_division,
    "Gather": _read_gather,
    "Reshape": _read_reshape,
    "Split": _read_split,
}
