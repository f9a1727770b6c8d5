"""Undoes what llama.cpp's converter does to tensors. Each step edits one layer's, under their GGUF names."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.convert.gguf.views import Tensor, View, join

Layer = dict[str, Any]  # of Tensor
Config = dict[str, Any]
Step = Callable[[Layer, Config], None]


def split_qkv(layer: Layer, config: Config, *, gated: bool = False) -> None:
    """Some files have the three projections as one. Head sizes may differ by layer, and `gated` queries are doubled."""
    if "attn_qkv.weight" not in layer:
        return
    queries = layer["attn_output.weight"].shape[-1] * (2 if gated else 1)
    keys = max(1, (layer["attn_qkv.weight"].shape[0] - queries) // 2)
    for kind in ("weight", "bias"):
        _split(layer, f"attn_qkv.{kind}", [f"attn_{part}.{kind}" for part in "qkv"], [queries, keys, keys])


def restore_rotary_order(layer: Layer, config: Config) -> None:
    """llama.cpp rotates neighbouring values of a head, and transformers a value from each half."""
    for name in layer.keys() & {"attn_q.weight", "attn_q.bias", "attn_k.weight", "attn_k.bias"}:
        layer[name] = layer[name][_swapped(layer[name].shape[0], config["head_dim"] // 2, 2, 1)]


def restore_norm_offset(layer: Layer, config: Config) -> None:
    """transformers adds 1 to these norms' weights as it runs, and the file has it added already."""
    for name in layer:
        if name.endswith("norm.weight") and name != "ssm_norm.weight":
            layer[name] = layer[name] - np.float32(1)


def restore_conv1d(layer: Layer, config: Config) -> None:
    """GPT-2 keeps a layer's matrices as [in, out]."""
    for name, tensor in layer.items():
        if isinstance(tensor, View) and name.startswith(("attn", "ffn")):
            layer[name] = replace(tensor, transposed=True)


def restore_kernels(layer: Layer, config: Config) -> None:
    """A depthwise convolution has one input channel for each output."""
    for name in layer.keys() & {"shortconv.conv.weight", "ssm_conv1d.weight"}:
        layer[name] = layer[name].reshape(len(layer[name]), 1, -1)


def stack_experts(layer: Layer, config: Config) -> None:
    """One tensor [experts, gate and then up, hidden], and likewise for a shared expert."""
    for kind, axis in (("exps", 1), ("shexp", 0)):
        if f"ffn_gate_{kind}.weight" in layer:
            parts = [layer.pop(f"ffn_{part}_{kind}.weight") for part in ("gate", "up")]
            layer[f"ffn_gate_up_{kind}.weight"] = join(parts, axis)


def separate_experts(layer: Layer, config: Config) -> None:
    """Three tensors for each expert, named as in ffn_up_exps.7.weight."""
    _split_gate_up(layer)
    for part in ("gate", "up", "down"):
        if (stacked := layer.pop(f"ffn_{part}_exps.weight", None)) is not None:
            layer.update({f"ffn_{part}_exps.{expert}.weight": stacked[expert] for expert in range(stacked.shape[0])})


def interleave_experts(layer: Layer, config: Config) -> None:
    """gpt-oss alternates the gate's outputs with the up projection's, and keeps its matrices as [in, out]."""
    _split_gate_up(layer)
    if "ffn_down_exps.weight" not in layer:
        return
    for kind in ("weight", "bias"):
        both = join([layer.pop(f"ffn_{part}_exps.{kind}") for part in ("gate", "up")], 1)
        layer[f"ffn_gate_up_exps.{kind}"] = both[:, _swapped(both.shape[1], 2, both.shape[1] // 2, 1)]
    for name in ("ffn_gate_up_exps.weight", "ffn_down_exps.weight"):
        layer[name] = replace(layer[name], transposed=True)


def restore_delta_net(layer: Layer, config: Config) -> None:
    """transformers puts the value heads of one key head side by side, and the file takes one of each in turn."""
    if (gate := layer.get("ffn_gate_inp_shexp.weight")) is not None and len(gate.shape) == 1:
        layer["ffn_gate_inp_shexp.weight"] = gate[None]
    if "ssm_a" not in layer:
        split_qkv(layer, config, gated=True)
        return
    keys, values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size, before = config["linear_value_head_dim"], 2 * keys * config["linear_key_head_dim"]
    heads, channels = (_swapped(values * width, values // keys, keys, width) for width in (1, size))
    sizes = [before + len(channels), len(channels)]
    _split(layer, "attn_qkv_gate.weight", ["attn_qkv.weight", "attn_gate.weight"], sizes)
    _split(layer, "ssm_beta_alpha.weight", ["ssm_beta.weight", "ssm_alpha.weight"], [values, values])
    orders = dict.fromkeys(("ssm_a", "ssm_dt.bias", "ssm_alpha.weight", "ssm_beta.weight"), heads)
    orders["attn_qkv.weight"] = orders["ssm_conv1d.weight"] = np.r_[:before, before + channels]
    for name, order in (orders | {"attn_gate.weight": channels}).items():
        layer[name] = _sized(layer, name, len(order))[order]
    layer["ssm_out.weight"] = replace(_sized(layer, "ssm_out.weight", len(channels), -1), columns=channels)
    layer["ssm_a"] = np.log(-layer["ssm_a"])  # The file has -exp(A_log).


def _swapped(length: int, outer: int, inner: int, width: int) -> NDArray[np.intp]:
    """The order that turns each [outer, inner, width] of an axis into [inner, outer, width]."""
    return np.arange(length).reshape(-1, outer, inner, width).swapaxes(1, 2).reshape(-1)


def _sized(layer: Layer, name: str, length: int, axis: int = 0) -> Any:
    if layer[name].shape[axis] != length:
        raise ValueError(f"{name} has the shape {list(layer[name].shape)}, where a size of {length} is expected")
    return layer[name]


def _split(layer: Layer, name: str, parts: list[str], sizes: list[int]) -> None:
    if name in layer:
        whole: Tensor = _sized(layer, name, sum(sizes))
        ends = np.cumsum(sizes)
        layer.update({part: whole[end - size : end] for part, size, end in zip(parts, sizes, ends, strict=True)})
        del layer[name]


def _split_gate_up(layer: Layer) -> None:
    if (both := layer.pop("ffn_gate_up_exps.weight", None)) is not None:
        half = both.shape[1] // 2
        layer.update({"ffn_gate_exps.weight": both[:, :half], "ffn_up_exps.weight": both[:, half:]})
