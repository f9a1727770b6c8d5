"""A mixture of experts as a MoE or QMoE node, with its router and any MLP beside it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ortgen.convert.decoder.parts import Parts, node_name
from ortgen.convert.graph import MICROSOFT
from ortgen.convert.layers import Mixture
from ortgen.convert.operators import Matrix
from ortgen.convert.quantize import BLOCK, Quantized, join_nibbles

_ROLES = ("experts_in", "experts_out")
_SCORE_FLOOR = 1e-30  # keeps a logarithm finite
_NEVER_CHOSEN = -1e4  # a logit
_SUM_EPSILON = 1e-6


def mix_experts(parts: Parts, layer: int, x: ir.Value, stream: ir.Value) -> ir.Value:
    """What the layer's experts make of x, which is `stream` after a norm, in the stream's type."""
    graph, model, name = parts.graph, parts.model, node_name("experts", layer)
    mixture = model.layers[layer].mixture
    assert mixture

    def own_input(role: str) -> ir.Value:
        if not model.has(role):
            return x
        return parts.narrow(node_name(role, layer), parts.norm(role, layer, stream, parts.stream_dtype))

    def finished(role: str, y: ir.Value) -> ir.Value:
        return parts.norm(f"{role}_norm", layer, parts.widen(f"{node_name(role, layer)}/wide", y), parts.stream_dtype)

    logits = parts.project("router", layer, own_input("router_norm"))
    logits = graph.node("Reshape", name, logits, graph.constant([-1, mixture.experts]))
    if model.family.sigmoid_router:
        routed = _mix_by_sigmoid(parts, layer, mixture, x, logits)
    else:
        routed = _mix(parts, layer, mixture, own_input("experts_norm"), logits)
    if not model.layers[layer].mlp_size:
        return finished("experts_out", routed)
    shared = parts.mlp("shared", layer, x)
    if not model.has("shared_gate"):
        return graph.node("Add", name, finished("experts_out", routed), finished("shared_out", shared))
    gate = graph.node("Sigmoid", name, parts.project("shared_gate", layer, x))
    return finished("experts_out", graph.node("GatedAdd", name, routed, shared, gate, domain=MICROSOFT))


def _mix_by_sigmoid(parts: Parts, layer: int, mixture: Mixture, x: ir.Value, logits: ir.Value) -> ir.Value:
    """The node can only take a softmax, so it gets the logarithms of the chosen scores, and its output is rescaled."""
    graph, name = parts.graph, node_name("routing", layer)

    def node(op: str, *inputs: ir.Value, label: str = "", **attributes: Any) -> ir.Value:
        return graph.node(op, name + label, *inputs, **attributes)

    scores = ranked = node("Sigmoid", parts.cast(name, logits, parts.dtype, np.float32))
    if parts.model.config.get("use_expert_bias"):
        bias = graph.weight(f"{name}.bias", parts.weights.vector("expert_bias", layer), np.float32)
        ranked = node("Add", scores, bias)
    _, chosen = graph.nodes("TopK", name, [ranked, graph.constant([mixture.chosen])], [True] * 2, axis=-1)
    kept = node("GatherElements", scores, chosen, axis=1)
    floored = node("Clip", kept, graph.constant(_SCORE_FLOOR, np.float32))
    blank = node("ConstantOfShape", node("Shape", scores), value=ir.tensor(np.array([_NEVER_CHOSEN], np.float32)))
    logarithms = node("ScatterElements", blank, chosen, node("Log", floored), axis=1)
    mixed = _mix(parts, layer, mixture, x, parts.cast(f"{name}/logits", logarithms, np.float32, parts.dtype))

    total = node("ReduceSum", kept, graph.constant([-1]), keepdims=1)
    share = node("Div", total, node("Add", total, graph.constant(_SUM_EPSILON, np.float32), label="/padded"))
    share = parts.scale(name, share, mixture.factor, np.float32)
    leading = node("Slice", node("Shape", x, label="/tokens"), graph.constant([0]), graph.constant([-1]))
    share = node("Reshape", share, node("Concat", leading, graph.constant([1]), axis=0))
    return node("Mul", mixed, parts.cast(f"{name}/share", share, np.float32, parts.dtype), label="/rescaled")


def _mix(parts: Parts, layer: int, mixture: Mixture, x: ir.Value, logits: ir.Value) -> ir.Value:
    graph, config, name = parts.graph, parts.model.config, node_name("experts", layer)
    form: dict[str, Any] = {
        "k": mixture.chosen,
        "normalize_routing_weights": 1,
        "activation_type": "swiglu" if parts.model.activation == "silu" else "geglu",
        "swiglu_fusion": 1,
        "activation_alpha": config.number("swiglu_alpha", 1),
        "activation_beta": 0.0,
    }
    if parts.model.family.honours("swiglu_limit"):
        form |= {"activation_beta": 1.0, "swiglu_limit": config.number("swiglu_limit")}
    biases = [parts.weights.experts.biases(role, layer) for role in _ROLES]
    first_bias, second_bias = (
        None if bias is None else graph.weight(f"{node_name(role, layer)}.bias", bias, parts.dtype)
        for role, bias in zip(_ROLES, biases, strict=True)
    )
    if not isinstance(next(_matrices(parts, layer, mixture, "experts_out")), Quantized):
        first, second = (_store_floats(parts, layer, mixture, role) for role in _ROLES)
        return graph.node("MoE", name, x, logits, first, first_bias, second, second_bias, domain=MICROSOFT, **form)

    stacks = [[m for m in _matrices(parts, layer, mixture, role) if isinstance(m, Quantized)] for role in _ROLES]
    bits = max(matrix.bits for stack in stacks for matrix in stack)
    has_zeros = any(matrix.zero_points is not None for stack in stacks for matrix in stack)
    into, out = (
        _store_quantized(parts, node_name(role, layer), stack, bits, has_zeros=has_zeros)
        for role, stack in zip(_ROLES, stacks, strict=True)
    )
    inputs = [x, logits, *into[:2], first_bias, *out[:2], second_bias]
    if has_zeros:
        inputs += [None, None, None, into[2], out[2]]
    if any("cuda" in provider for provider in parts.form.providers):  # It would otherwise assume CUTLASS's layout.
        form["weights_prepacked"] = 0
    return graph.node("QMoE", name, *inputs, domain=MICROSOFT, expert_weight_bits=bits, block_size=BLOCK, **form)


def _matrices(parts: Parts, layer: int, mixture: Mixture, role: str) -> Iterator[Matrix]:
    """Each expert's, with alternating gates and ups. QMoE takes only rows that are whole quantisation blocks."""
    model, weights = parts.model, parts.weights
    source = weights.matrix if mixture.size % BLOCK or model.hidden_size % BLOCK else parts.matrices
    factors = weights.vector("expert_scale", layer) if model.has("expert_scale") else None
    for expert in range(mixture.experts):
        matrix = source(role, layer, expert)
        if role == "experts_in":
            alternating = np.arange(len(matrix)).reshape(2, -1).T.reshape(-1)
            yield matrix if model.family.interleaved_experts else matrix[alternating]
        elif factors is None:
            yield matrix
        elif isinstance(matrix, Quantized):
            yield replace(matrix, scales=matrix.scales * factors[expert])
        else:
            yield matrix.astype(np.float32) * factors[expert]


def _store_floats(parts: Parts, layer: int, mixture: Mixture, role: str) -> ir.Value:
    matrices = (matrix for matrix in _matrices(parts, layer, mixture, role) if not isinstance(matrix, Quantized))
    return parts.graph.stack(f"{node_name(role, layer)}.weight", matrices, parts.dtype)


def _store_quantized(parts: Parts, name: str, stack: list[Quantized], bits: int, *, has_zeros: bool) -> list[ir.Value]:
    """The codes, the scales and any zero points."""
    graph, stack = parts.graph, [matrix.widened(bits) for matrix in stack]
    stored = [
        graph.stack(f"{name}.weight_Q{bits}", (matrix.codes.reshape(len(matrix), -1) for matrix in stack), np.uint8),
        graph.stack(f"{name}.weight_scales", (matrix.scales for matrix in stack), parts.dtype),
    ]
    if has_zeros:
        middle = np.full(stack[0].scales.shape, 1 << bits - 1, np.uint8)
        zeros = (middle if matrix.zero_points is None else matrix.zero_points for matrix in stack)
        stored.append(
            graph.stack(f"{name}.weight_zero_points", map(join_nibbles, zeros) if bits == 4 else zeros, np.uint8)
        )
    return stored
