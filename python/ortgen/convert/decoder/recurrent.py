"""The layers that carry a state of fixed size from token to token, and the inputs and outputs that hold it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortgen.convert.decoder.parts import Parts, node_name, runs
from ortgen.convert.graph import MICROSOFT
from ortgen.convert.layers import DeltaNet, ShortConvolution

PAST_STATE = "past.%d.{}"  # {} is "conv" or "recurrent"
PRESENT_STATE = "present.%d.{}"
_LENGTH_EPSILON = 1e-6  # added to the squared length of a query or a key


def short_convolution(parts: Parts, layer: int, mixer: ShortConvolution, x: ir.Value) -> ir.Value:
    """From the layer's input to its output projection."""
    graph, name = parts.graph, node_name("conv", layer)
    before, after, x = parts.project_parts("conv_in", layer, x, runs([mixer.channels] * 3))
    x = _convolve(parts, layer, mixer, graph.node("Mul", f"{name}/before", before, x), "none")
    return parts.project("recurrent_out", layer, graph.node("Mul", f"{name}/after", after, x))


def delta_net(parts: Parts, layer: int, mixer: DeltaNet, x: ir.Value) -> ir.Value:
    """From the layer's input to its output projection."""
    graph, weights, name = parts.graph, parts.weights, node_name("delta", layer)
    roles = ("conv_in", "delta_gate", "delta_decay", "delta_beta")
    mixed, gate, decay, beta = (parts.project(role, layer, x) for role in roles)
    mixed = _convolve(parts, layer, mixer, mixed, "silu")
    q, k, v = graph.nodes("Split", name, [mixed, graph.constant(mixer.sizes)], [True] * 3, axis=-1)
    q = _to_length(parts, f"{name}/q", mixer, q, mixer.key_size**-0.5)
    k = _to_length(parts, f"{name}/k", mixer, k, 1)

    bias = graph.weight(f"{name}.decay_bias", weights.vector("decay_bias", layer), np.float32)
    rate = graph.weight(f"{name}.decay_scale", -np.exp(weights.vector("decay_log", layer)), np.float32)
    gates = graph.nodes("LinearAttentionGate", name, [decay, bias, rate, beta], [True] * 2, domain=MICROSOFT)
    shape = [mixer.value_heads, mixer.key_size, mixer.value_size]
    form = {"q_num_heads": mixer.key_heads, "kv_num_heads": mixer.value_heads, "update_rule": "gated_delta"}
    x = _with_state(parts, "LinearAttention", layer, "recurrent", shape, [q, k, v], gates, scale=1.0, **form)

    gain = graph.weight(f"{name}.gain", weights.vector("delta_gain", layer), parts.dtype)
    x = graph.node("GatedRMSNorm", name, x, gain, gate, domain=MICROSOFT, epsilon=parts.model.norm_epsilon)
    return parts.project("recurrent_out", layer, x)


def _convolve(parts: Parts, layer: int, mixer: ShortConvolution | DeltaNet, x: ir.Value, activation: str) -> ir.Value:
    graph, name = parts.graph, node_name("conv", layer)
    kernel = graph.weight(f"{name}.weight", parts.weights.matrix("conv", layer), parts.dtype)
    bias = parts.weights.bias("conv", layer)
    inputs = [graph.node("Transpose", f"{name}/in", x, perm=[0, 2, 1]), kernel]
    inputs.append(graph.weight(f"{name}.bias", np.zeros(mixer.channels) if bias is None else bias, parts.dtype))
    shape = [mixer.channels, mixer.kernel - 1]
    x = _with_state(parts, "CausalConvWithState", layer, "conv", shape, inputs, [], ndim=1, activation=activation)
    return graph.node("Transpose", f"{name}/out", x, perm=[0, 2, 1])


def _with_state(
    parts: Parts,
    op: str,
    layer: int,
    kind: str,
    shape: Sequence[int],
    before: Sequence[ir.Value],
    after: Sequence[ir.Value],
    **attributes: Any,
) -> ir.Value:
    """A node that takes the past state between the inputs `before` and `after`, and gives the present one."""
    graph = parts.graph
    dims: list[int | str] = ["batch_size", *shape]
    inputs = [*before, graph.input(PAST_STATE.format(kind) % layer, parts.dtype, dims), *after]
    x, state = graph.nodes(op, node_name(kind, layer), inputs, [True] * 2, domain=MICROSOFT, **attributes)
    graph.output(state, PRESENT_STATE.format(kind) % layer, parts.dtype, dims)
    return x


def _to_length(parts: Parts, name: str, mixer: DeltaNet, x: ir.Value, length: float) -> ir.Value:
    """Each head scaled to `length`. An RMS norm does it, since LpNormalization has no epsilon."""
    size = mixer.key_size
    gain = parts.graph.weight(f"{name}.gain", np.full(size, length * size**-0.5), parts.dtype)
    heads = parts.regroup(f"{name}/split", x, size)
    form = {"epsilon": _LENGTH_EPSILON / size, "axis": -1, "stash_type": 1}
    scaled = parts.graph.node("SimplifiedLayerNormalization", name, heads, gain, **form)  # type: ignore[arg-type]
    return parts.regroup(f"{name}/join", scaled, mixer.key_heads * size)
