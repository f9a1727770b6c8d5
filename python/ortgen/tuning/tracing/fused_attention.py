"""Tracing the operators that hold a whole attention or a whole rotation, by spelling out what they compute."""

from dataclasses import replace
from typing import Any

import numpy as np

from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.nodes import Unsupported, attributes
from ortgen.tuning.operations.attention import grouped_attributes
from ortgen.tuning.tracing.arrays import Array
from ortgen.tuning.tracing.attention import Scores, attend
from ortgen.tuning.tracing.expressions import Expr, Probe
from ortgen.tuning.tracing.masks import HIDDEN, causal_bias, padding_mask
from ortgen.tuning.tracing.products import multiply
from ortgen.tuning.tracing.rowwise import combine, concatenated, materialise
from ortgen.tuning.tracing.trace import Handler, Trace, View, of_kinds, padded

_VIEW, _EXPR = View | None, Expr | None
_SWAP_HEADS = (0, 2, 1, 3)


def _split_heads(trace: Trace, view: View, heads: int) -> View:
    """[batch, heads, tokens, head size], from that or from [batch, tokens, width]."""
    view = materialise(trace, view) if view.nonlinear else view
    if len(trace.shape(view.expr)) == 4:
        return view
    return trace.move(trace.move(view, "Reshape", [0, 0, heads, -1]), "Transpose", perm=_SWAP_HEADS)


def _join_heads(trace: Trace, view: View) -> View:
    return trace.move(trace.move(view, "Transpose", perm=_SWAP_HEADS), "Reshape", [0, 0, -1])


def _rotated(trace: Trace, heads: View, cos: Expr, sin: Expr, positions: Expr | None, interleaved: int) -> View:
    """`cos` and `sin` are tables for `positions`, or else [batch, tokens, pairs]."""
    if interleaved not in (0, 1):
        raise Unsupported("is not a plain rotation")
    rows = [trace.pool.apply("Gather", table, positions) if positions else table for table in (cos, sin)]
    factors = [trace.pool.apply("Unsqueeze", item, axes=1) for item in rows]
    rotated = trace.move(heads, "rotary embedding", *factors, interleaved=interleaved)
    return replace(rotated, operands=(*heads.operands, *factors))


def _rotation(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | None:
    if not of_kinds(inputs, View, Expr, Expr, _EXPR):
        return None
    form = attributes(node, interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0, is_packed_batching=0)
    view, *others = padded(inputs, 4)
    cos, sin, positions = [*others[1:], others[0]] if node.domain == "com.microsoft" else others
    shape, rotated = trace.shape(view.expr), 2 * trace.shape(cos)[-1]
    heads = _split_heads(trace, view, form["num_heads"] or shape[-1] // rotated)
    size = form["rotary_embedding_dim"] or trace.shape(heads.expr)[-1]
    if form["scale"] != 1 or form["is_packed_batching"] or size != rotated:
        raise Unsupported("is not a plain rotation")
    result = _rotated(trace, heads, cos, sin, positions, form["interleaved"])
    return result if len(shape) == 4 else _join_heads(trace, result)


def _attention(
    trace: Trace, heads: list[View], pasts: list[Any], biases: list[Any], form: dict[str, Any], window: int = 0
) -> list[View]:
    """From queries and new keys and values: the result, and all the keys and values, each with its heads first."""
    pool, (queries, *news) = trace.pool, heads
    keys, values = (concatenated(trace, [past, new], 2) if past else new for past, new in zip(pasts, news, strict=True))
    bias = pool.array(np.float32(0))
    for item in filter(None, biases):
        bias = pool.apply("Add", bias, pool.apply("Cast", item, to=TensorProto.FLOAT))
    scale, softcap = form["scale"] or trace.shape(queries.expr)[-1] ** -0.5, form.get("softcap", 0)
    if softcap < 0:
        raise Unsupported("has a softcap that is out of range")
    scores = Scores(queries.expr, queries, keys, pool.array(softcap or scale), bias, softcap and scale / softcap)
    return [attend(trace, scores, values, queries.expr, window), keys, values]


def _mask_bias(trace: Trace, seen: Expr, hidden: float = -np.inf) -> Expr:
    return trace.pool.apply("Where", seen, trace.pool.array(np.float32(0)), trace.pool.array(np.float32(hidden)))


def _standard(trace: Trace, node: NodeProto, inputs: list[Any]) -> list[View] | None:
    if node.domain == "com.microsoft":
        return _packed(trace, node, inputs)
    if not of_kinds(inputs, View, View, View, _EXPR, _VIEW, _VIEW):
        return None
    sizes = {"q_num_heads": 0, "kv_num_heads": 0, "qk_matmul_output_mode": 0, "softmax_precision": 0}
    form = attributes(node, is_causal=0, scale=0.0, softcap=0.0, **sizes)
    mask, *pasts = padded(inputs, 6)[3:]
    counts = [form["q_num_heads"], form["kv_num_heads"], form["kv_num_heads"]]
    heads = [_split_heads(trace, view, count) for view, count in zip(inputs, counts, strict=False)]
    if mask and mask.at(trace.probe).dtype == bool:
        mask = _mask_bias(trace, mask)
    causal = form["is_causal"] and causal_bias(trace, after_past=bool(pasts[0]))
    result, *presents = _attention(trace, heads, pasts, [mask, causal], form)
    return [result if len(trace.shape(inputs[0].expr)) == 4 else _join_heads(trace, result), *presents]


def _packed(trace: Trace, node: NodeProto, inputs: list[Any]) -> list[View] | None:
    """An encoder's attention, with the product that makes its queries, keys and values."""
    source, weights, bias, mask, *others = [*inputs, None, None]
    if trace.causal or any(others) or not of_kinds([source, weights, bias, mask], View, Expr, _EXPR, _EXPR):
        return None
    unused = dict.fromkeys(("do_rotary", "past_present_share_buffer", "rotary_embedding_dim", "unidirectional"), 0)
    form = attributes(node, num_heads=0, scale=0.0, qkv_hidden_sizes=[], mask_filter_value=-10000.0, **unused)
    if any(form[name] for name in unused) or len({*form["qkv_hidden_sizes"]}) > 1:
        raise Unsupported("is not plain attention over a whole text")
    count = form["num_heads"]
    if not (packed := multiply(trace, source, weights)):
        return None
    packed = _split_heads(trace, combine(trace, packed, bias) if bias else packed, 3 * count)
    heads = [trace.move(packed, "Split", [count] * 3, axis=1, part=part, parts=3) for part in range(3)]
    padding = mask and _padding_bias(trace, mask, form)
    return [_join_heads(trace, _attention(trace, heads, [None, None], [padding], form)[0])]


def _padding_bias(trace: Trace, mask: Expr, form: dict[str, Any]) -> Expr:
    """What the padding mask of a com.microsoft operator adds to the scores, as [batch, 1, new or 1, total]."""
    pool, (batch, new, _), total = trace.pool, trace.probe, trace.probe.total
    shape = trace.shape(mask)
    if shape not in ((batch,), (batch, total), (batch, new, total)) or form["mask_filter_value"] > HIDDEN:
        raise Unsupported("has a padding mask of an unknown form")
    if len(shape) == 1:  # Each row's length.
        columns = pool.given("columns", lambda probe: np.arange(probe.total))
        seen = pool.apply("Greater", pool.apply("Unsqueeze", mask, axes=1), columns)
    else:
        seen = pool.apply("Greater", mask, pool.array(0))
    return _mask_bias(trace, pool.apply("Unsqueeze", seen, axes=1 if len(shape) == 3 else (1, 2)))


def _multi_head(trace: Trace, node: NodeProto, inputs: list[Any]) -> list[View] | None:
    if not of_kinds(inputs, View, View, View, _EXPR, _EXPR, _EXPR, _VIEW, _VIEW):
        return None
    form = attributes(node, num_heads=0, scale=0.0, unidirectional=0, mask_filter_value=-10000.0)
    pool, views, (bias, padding, added, *pasts) = trace.pool, inputs[:3], padded(inputs, 8)[3:8]
    if bias:
        if any(len(trace.shape(view.expr)) != 3 for view in views):
            return None
        widths = pool.array([trace.shape(view.expr)[-1] for view in views])
        parts = [pool.apply("Split", bias, widths, part=part, parts=3) for part in range(3)]
        views = [combine(trace, view, part) for view, part in zip(views, parts, strict=True)]
    padding = padding and _padding_bias(trace, padding, form)
    causal = form["unidirectional"] and causal_bias(trace, after_past=bool(pasts[0]))
    heads = [_split_heads(trace, view, form["num_heads"]) for view in views]
    result, *presents = _attention(trace, heads, pasts, [padding, added, causal], form)
    return [_join_heads(trace, result), *presents]


def _by_key(probe: Probe) -> Array:
    return padding_mask(probe)[:, None, None, :]


def _grouped(trace: Trace, node: NodeProto, inputs: list[Any]) -> list[View] | None:
    inputs = inputs[: max(index for index, item in enumerate(inputs) if item) + 1]
    if not of_kinds(inputs, View, _VIEW, _VIEW, _VIEW, _VIEW, Expr, Expr, _EXPR, _EXPR, _EXPR, _EXPR):
        raise Unsupported("is not plain causal attention")
    form = grouped_attributes(node)
    *views, past_keys, past_values, last, total, cos, sin, positions, added = padded(inputs, 11)
    for probe in trace.pool.probes:
        lengths = probe.total if trace.causal else padding_mask(probe).sum(axis=1)
        if (last.at(probe).ravel() != lengths - 1).any() or (total.at(probe) != probe.total).any():
            raise Unsupported("is not given the length of each sequence")

    counts = [form["num_heads"], form["kv_num_heads"], form["kv_num_heads"]]
    if views[1]:
        heads = [_split_heads(trace, view, count) for view, count in zip(views, counts, strict=True)]
    else:
        packed = _split_heads(trace, views[0], sum(counts))
        heads = [trace.move(packed, "Split", counts, axis=1, part=part, parts=3) for part in range(3)]
    if form["do_rotary"]:
        where = positions or trace.positions()
        heads[:2] = (_rotated(trace, view, cos, sin, where, form["rotary_interleaved"]) for view in heads[:2])
    window = max(form["local_window_size"], 0)
    padding = None if trace.causal else _mask_bias(trace, trace.pool.given("tokens", _by_key))
    biases = [added, padding, causal_bias(trace, window=window)]
    result, *presents = _attention(trace, heads, [past_keys, past_values], biases, form, window)
    return [_join_heads(trace, result), *presents]


HANDLERS: dict[str, Handler] = {
    "Attention": _standard,
    "GroupQueryAttention": _grouped,
    "MultiHeadAttention": _multi_head,
    "RotaryEmbedding": _rotation,
}
