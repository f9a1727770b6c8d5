"""A mixture of experts, from a MoE or QMoE node, and the gated sum that adds a shared expert to it."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.graph.graph import Constant, is_one_of
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, numpy_type
from ortgen.tuning.nodes import Unsupported, attributes, constant, describe, inputs
from ortgen.tuning.operations.base import Input, Operation, Spelling, Translation
from ortgen.tuning.operations.products import Matrix, Projection
from ortgen.tuning.operations.routing import Router, Routing

_MIXTURES = ("MoE", "QMoE")
_MOST_EXPERTS = 4096  # A damaged file could declare billions, and each takes time to describe.
_NO_LIMIT = float(np.finfo(np.float32).max)
_ATTRIBUTES = {
    "k": 1,
    "normalize_routing_weights": 0,
    "use_sparse_mixer": 0,
    "activation_type": b"relu",
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "swiglu_fusion": 0,
    "swiglu_limit": _NO_LIMIT,
}
_QUANTISED_ATTRIBUTES = _ATTRIBUTES | {"expert_weight_bits": 4, "block_size": 0, "accuracy_level": 0}


@dataclass(frozen=True)
class Expert:
    gate: Projection
    up: Projection
    down: Projection


@dataclass(frozen=True)
class Swiglu:
    """gate * sigmoid(alpha * gate) * (up + beta), with the gate at most `limit`, and up within it on both sides."""

    alpha: float = 1
    beta: float = 0
    limit: float = _NO_LIMIT


@dataclass(frozen=True, eq=False)
class Experts(Operation):
    """The weighted sum, over the experts that the logits reads[1] choose, of down(activation(gate) * up)."""

    routing: Routing
    experts: tuple[Expert, ...] = ()
    """Empty for a device, whose provider reads the weights."""
    activation: str = ""
    clamped: Swiglu | None = None
    """In place of `activation`."""

    @property
    def quantised(self) -> bool:
        return self.experts[0].gate.matrix.quantised


@dataclass(frozen=True, eq=False)
class GatedAdd(Operation):
    """reads[0] + reads[1] * reads[2], where the last has one column."""


@dataclass(frozen=True, eq=False)
class _ExpertRows(Constant):
    """Some rows of one expert's part of a tensor that stacks all experts. Only that expert's bytes are read."""

    _: KW_ONLY
    expert: int
    rows: slice

    def read(self, folder: Path) -> NDArray[Any]:
        if self.proto.data_location != TensorProto.EXTERNAL:
            return np.ascontiguousarray(super().read(folder)[self.expert, self.rows])
        part = TensorProto()
        part.CopyFrom(self.proto)
        del part.dims[0]
        where = {entry.key: entry for entry in part.external_data}
        offset = where.get("offset") or part.external_data.add(key="offset", value="0")
        size = math.prod(part.dims) * numpy_type(part.data_type).itemsize
        offset.value = str(int(offset.value) + self.expert * size)
        return np.ascontiguousarray(Constant(part).read(folder)[self.rows])


@dataclass(frozen=True)
class _Stack:
    """One of the node's two products, for all experts: tensors of [experts, outputs, ...]."""

    inputs: int
    outputs: int
    bits: int
    group_size: int
    tensors: tuple[Constant | None, ...]  # values, scales, zero points, bias

    def projection(self, expert: int, rows: slice) -> Projection:
        parts = (item and _ExpertRows(item.proto, expert=expert, rows=rows) for item in self.tensors)
        values, scales, zeros, bias = parts
        assert values
        outputs = len(range(self.outputs)[rows])
        bfloat = values.proto.data_type == TensorProto.BFLOAT16
        matrix = Matrix(self.inputs, outputs, values, not scales, self.bits, self.group_size, scales, zeros, bfloat)
        return Projection(matrix, bias)


def router_values(file: GraphFile) -> set[str]:
    """The tensors that only lead to or from a mixture. They have other shapes than values, and are not translated."""
    names: set[str] = set()
    for node in file.graph.nodes:
        if is_one_of(node, *_MIXTURES) and node.output:
            with suppress(Unsupported):  # It is raised again when the node is read.
                names.update(name for part in Router(file, node).nodes for name in part.output if name)
    return names


def _read_mixture(found: Translation, node: NodeProto) -> None:
    router, source = Router(found.file, node), node.input[0]
    if found.interface.on_device:  # However it weighs its experts, the node treats each token alone.
        mixture = Experts(found.width(source), (), router.routing)
    else:
        mixture = _mixture(found, node, router.routing)
    if source not in found.operations:
        found.define(source, Input(mixture.width, ()), rows=source)
    mixture = replace(mixture, reads=(found.value(source), found.value(router.logits)))
    found.define(node.output[0], mixture)
    if router.rescaled:
        found.define(router.rescaled[0], replace(mixture, routing=router.rescaled[1]))


def _mixture(found: Translation, node: NodeProto, routing: Routing) -> Experts:
    if node.op_type == "MoE":
        form = attributes(node, **_ATTRIBUTES)
        names = inputs(node, 6)
        parts = [(names[2], "", "", names[3]), (names[4], "", "", names[5])]
    else:
        form = attributes(node, **_QUANTISED_ATTRIBUTES)
        names = inputs(node, 13)
        parts = [(names[2], names[3], names[11], names[4]), (names[5], names[6], names[12], names[7])]
    kind, fusion = form["activation_type"], form["swiglu_fusion"]
    if kind not in (b"swiglu", b"geglu") or fusion not in (1, 2) or form["use_sparse_mixer"] or any(names[8:11]):
        raise Unsupported(f"{describe(node)} is not a fused SwiGLU or GeGLU with a plain router")

    count = constant(found.file, names[2]).proto.dims[:1]
    first, second = (_stack(found, node, form, count, part) for part in parts)
    inner = second.inputs
    if (first.inputs, first.outputs) != (second.outputs, 2 * inner):
        raise Unsupported(f"the matrices of {describe(node)} do not fit each other")
    gate, up = (slice(0, None, 2), slice(1, None, 2)) if fusion == 1 else (slice(inner), slice(inner, None))
    experts = tuple(
        Expert(first.projection(index, gate), first.projection(index, up), second.projection(index, slice(None)))
        for index in range(count[0])
    )
    if kind == b"geglu":
        return Experts(first.inputs, (), routing, experts, "gelu_tanh")
    swiglu = Swiglu(form["activation_alpha"], form["activation_beta"], form["swiglu_limit"])
    return Experts(first.inputs, (), routing, experts, "silu", None if swiglu == Swiglu() else swiglu)


def _stack(
    found: Translation, node: NodeProto, form: dict[str, Any], count: list[int], names: tuple[str, ...]
) -> _Stack:
    """`names` are those of the values, the scales, the zero points and the bias."""
    file, bits = found.file, form.get("expert_weight_bits", 0)
    quantised = node.op_type == "QMoE"
    values = constant(file, names[0], TensorProto.UINT8) if quantised else found.floats(names[0])
    scales = found.floats(names[1]) if quantised else None
    zeros = constant(file, names[2], TensorProto.UINT8) if names[2] else None
    tensors = (values, scales, zeros, found.floats(names[3]) if names[3] else None)
    dims = values.proto.dims
    if len(dims) != 3 or min(dims) < 1 or dims[0] > _MOST_EXPERTS or dims[:1] != count:
        raise Unsupported(f"{names[0]!r} is not a matrix for each expert")
    if any(tensor and tensor.proto.dims[:2] != dims[:2] for tensor in tensors):
        raise Unsupported(f"{describe(node)} does not have scales, zero points and biases for each output")
    if not quantised:
        return _Stack(dims[2], dims[1], 32 if values.proto.data_type == TensorProto.FLOAT else 16, 0, tensors)

    width = dims[2] * 8 // max(bits, 1)
    group_size = form["block_size"] or width
    if bits not in (4, 8) or group_size < 32 or group_size % 32 or width % group_size:
        raise Unsupported(f"{describe(node)} is not 4 or 8 bits in quantisation blocks of 32 or more")
    # The rule is that of MatMulNBits, except at 8 bits, where ONNX Runtime itself rounds activations at every level.
    if bits == 4 and form["accuracy_level"] not in (0, 4):
        raise Unsupported(f"{describe(node)} asks for float activations")
    return _Stack(width, dims[1], bits, group_size, tensors)


def _read_gated_add(found: Translation, node: NodeProto) -> None:
    reads = tuple(found.value(name) for name in inputs(node, 3))
    width = found.width(reads[0])
    if [found.width(name) for name in reads[1:]] != [width, 1] or node.attribute:
        raise Unsupported(f"{describe(node)} does not have one gate a row")
    found.define(node.output[0], GatedAdd(width, reads))


SPELLINGS: dict[str, Spelling] = dict.fromkeys(_MIXTURES, _read_mixture) | {"GatedAdd": _read_gated_add}
