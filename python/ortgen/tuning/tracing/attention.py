"""Tracing attention that is spelled as two products with a Softmax between them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortgen.graph.onnx_messages import NodeProto, TensorProto
from ortgen.tuning.nodes import Unsupported, attributes
from ortgen.tuning.operations.attention import Attention
from ortgen.tuning.tracing.cross import define_cross_attention
from ortgen.tuning.tracing.expressions import Expr
from ortgen.tuning.tracing.heads import identify_heads
from ortgen.tuning.tracing.masks import HIDDEN, identify_mask
from ortgen.tuning.tracing.rowwise import applied, scaled
from ortgen.tuning.tracing.trace import Handler, Term, Trace, View, of_kinds


@dataclass(frozen=True)
class Scores(Term):
    """gain * (queries @ keys) + bias; or, if `cap` is set, gain * tanh(cap * (queries @ keys)) + bias."""

    queries: View
    keys: View
    """Both are [..., tokens, head size]."""
    gain: Expr
    bias: Expr
    cap: float = 0


@dataclass(frozen=True)
class _Weights(Term):
    """The softmax of scores."""

    scores: Scores


@dataclass(frozen=True)
class _IsNaN(Term):
    """PyTorch zeroes the weights of a token that sees nothing. Here every token sees itself."""

    weights: _Weights


def attend(trace: Trace, scores: Scores, values: View, like: Expr, window: int = 0) -> View:
    """Define the operation. Its result has the shape of `like`, which is [batch, heads, new, head size] in effect."""
    if scores.keys.past in trace.found.interface.cross_inputs and not scores.cap:
        value = define_cross_attention(trace, scores.queries, scores.keys, values, scores.gain, scores.bias)
        return View(trace.pool.arranged(like, heads_first=True), value)
    q = identify_heads(trace, scores.queries, cached=False)
    k, v = (identify_heads(trace, view, cached=True) for view in (scores.keys, values))
    if q.rotation != k.rotation or v.rotation:
        raise Unsupported("does not get its queries and keys rotated alike")
    if q.past or (k.count, k.size, q.size) != (v.count, v.size, v.size) or q.count % k.count:
        raise Unsupported("has queries, keys and values whose heads do not match")
    mask = identify_mask(trace, scores.gain, scores.bias, window)
    if mask.relative_bias and mask.relative_bias.proto.dims[0] != q.count:
        raise Unsupported("has a bias on its attention scores that is not one for each head")
    operation = Attention(
        q.count * q.size,
        (q.value, k.value, v.value),
        starts=(q.first, k.first, v.first),
        heads=q.count,
        kv_heads=k.count,
        scale=q.scale * k.scale * mask.scale * (scores.cap or 1),
        softcap=mask.scale if scores.cap else 0,
        window=mask.window,
        rotary=(q.rotation.table,) if q.rotation else (),
        interleaved=bool(q.rotation and q.rotation.interleaved),
        causal=trace.causal,
        lookahead=mask.lookahead,
        skips_padding=mask.hides_padding,
        relative_bias=mask.relative_bias,
    )
    if not operation.scale > 0:
        raise Unsupported("does not scale its attention scores by a positive number")
    trace.cached += k, v
    return scaled(trace, View(trace.pool.arranged(like, heads_first=True), trace.define(operation)), v.scale)


def _check_sharing(trace: Trace, by_query: Expr, by_key: Expr) -> None:
    """A product may broadcast a KV head only over query heads that follow each other."""
    own, shared = trace.shape(by_query)[:-2], trace.shape(by_key)[:-2]
    if not any(shared == (*own[:count], *[1] * (len(own) - count)) for count in range(1, len(own) + 1)):
        raise Unsupported("broadcasts its heads in an unknown way")


def _product(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    if node.attribute or not of_kinds(inputs, View | _Weights, View):
        return None
    (left, right), pool = inputs, trace.pool
    _check_sharing(trace, left.expr, right.expr)
    like = pool.apply("MatMul", left.expr, right.expr)
    if isinstance(left, _Weights):
        return attend(trace, left.scores, right, like)
    return Scores(like, left, trace.move(right, "swap of axes"), pool.array(np.float32(1)), pool.array(np.float32(0)))


def _adjust(trace: Trace, node: NodeProto, inputs: list[Any]) -> Scores | None:
    """Scaling and masking."""
    op, pool = node.op_type, trace.pool
    scores, *more = [item for item in inputs if isinstance(item, Term)]
    if more or not isinstance(scores, Scores) or node.attribute or (op in ("Sub", "Div") and inputs[0] is not scores):
        return None
    others, shape = [item for item in inputs if item is not scores], trace.shape(scores.expr)
    if np.broadcast_shapes(shape, *map(trace.shape, others)) != shape:
        return None
    if op == "Max":  # Only hidden scores are raised by such a floor, and they stay hidden.
        return scores if all((pool.scalar(item) or 0) <= HIDDEN for item in others) else None

    def with_part(part: Expr, other: Expr | None = None) -> Expr:
        operands = [
            part if item is scores else other or pool.apply("Cast", item, to=TensorProto.FLOAT) for item in inputs
        ]
        return pool.apply(op, *(inputs[:1] + operands[1:] if op == "Where" else operands))

    if op == "Where":
        return replace(scores, gain=with_part(scores.gain, pool.array(np.float32(0))), bias=with_part(scores.bias))
    return replace(
        scores, gain=with_part(scores.gain) if op in ("Mul", "Div") else scores.gain, bias=with_part(scores.bias)
    )


def _cap(trace: Trace, node: NodeProto, inputs: list[Any]) -> Scores | None:
    if node.attribute or not of_kinds(inputs, Scores) or inputs[0].cap or trace.pool.scalar(inputs[0].bias) != 0:
        return None
    cap = trace.pool.scalar(inputs[0].gain)
    return replace(inputs[0], gain=trace.pool.array(np.float32(1)), cap=cap) if cap else None


def _reshape(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    """Some models keep the batch and the heads in one axis."""
    if not of_kinds(inputs, Scores | _Weights, Expr):
        return None
    expr = applied(trace, node, [inputs[0].expr, inputs[1]])[0]
    before, after = ([shape[-2:] for shape in trace.pool.shapes(item)] for item in (inputs[0].expr, expr))
    return replace(inputs[0], expr=expr) if before == after else None


def _softmax(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    if not of_kinds(inputs, Scores):
        return None
    opset = max(item.version for item in trace.found.file.model.opset_import if item.domain in ("", "ai.onnx"))
    axis = attributes(node, axis=-1 if opset >= 13 else 1)["axis"]
    return _Weights(inputs[0].expr, inputs[0]) if axis in (-1, len(trace.shape(inputs[0].expr)) - 1) else None


def _is_nan(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    return _IsNaN(inputs[0].expr, inputs[0]) if of_kinds(inputs, _Weights) else None


def _where(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    if of_kinds(inputs, _IsNaN, Expr, _Weights):
        return inputs[2] if inputs[0].weights == inputs[2] and trace.pool.scalar(inputs[1]) is not None else None
    return _adjust(trace, node, inputs) if isinstance(inputs[0], Expr) else None


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Max"), _adjust),
    "IsNaN": _is_nan,
    "MatMul": _product,
    "Reshape": _reshape,
    "Softmax": _softmax,
    "Tanh": _cap,
    "Where": _where,
}
