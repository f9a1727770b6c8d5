"""Tracing cross-attention, whose keys and values are inputs of the graph."""

import math

import numpy as np

from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.operations.attention import CrossAttention
from ortgen.tuning.operations.rowwise import Columns
from ortgen.tuning.tracing.arrays import Array, blank, check_size
from ortgen.tuning.tracing.expressions import Expr, Probe
from ortgen.tuning.tracing.functions import EXACT, fit
from ortgen.tuning.tracing.heads import identify_heads
from ortgen.tuning.tracing.trace import Trace, View

_SAMPLED_POSITIONS = 13
_MANY_SCORES = 100_000  # For one head, in a long probe. A mask of that size may have to be evaluated.


def cross_input(trace: Trace, name: str, heads: int, size: int) -> View:
    return View(
        trace.pool.given(("cross", heads, size), lambda probe: _source(probe, heads, size), sampled=True), past=name
    )


def source_length(probe: Probe) -> int:
    """The positions that cross-attention sees. The long probes show whether all of them are used."""
    return _SAMPLED_POSITIONS if probe.is_sampled else max(_MANY_SCORES // probe.new, _SAMPLED_POSITIONS)


def _source(probe: Probe, heads: int, size: int) -> Array:
    shape = (probe.batch, heads, source_length(probe), size)
    if not probe.is_sampled:
        return blank(shape)
    check_size(shape)
    return np.random.default_rng(1).standard_normal(shape)


def define_cross_attention(trace: Trace, queries: View, keys: View, values: View, gain: Expr, bias: Expr) -> str:
    """softmax(gain * (queries @ keys) + bias) @ values, for views that are [..., tokens or positions, head size]."""
    q, factor = identify_heads(trace, queries, cached=False), trace.pool.scalar(gain)
    if q.past or q.rotation or factor is None or any(bias.at(probe).any() for probe in trace.pool.probes):
        raise Unsupported("has cross-attention with a mask, a bias or rotated queries")
    key_scale, value_scale = (_scale_of(trace, view, q.count, q.size) for view in (keys, values))
    scale, width = q.scale * key_scale * factor, q.count * q.size
    if not scale > 0 or value_scale != 1:
        raise Unsupported("does not scale its attention scores by a positive number, and nothing else")
    source = q.value if trace.found.width(q.value) == width else trace.define(Columns(width, (q.value,), q.first))
    return trace.define(CrossAttention(width, (source,), q.count, scale, keys.past, values.past))


def _scale_of(trace: Trace, view: View, heads: int, size: int) -> float:
    """The number by which the view multiplies its input, which must be all that it does."""
    is_input = view.past in trace.found.interface.cross_inputs and not view.value and not view.nonlinear
    scale = trace.once(("cross scale", view.expr), lambda: _fit(trace, view.expr, heads, size)) if is_input else None
    if scale is None:
        raise Unsupported("does not attend to all of a conditioning's keys and values, as they are")
    return scale


def _fit(trace: Trace, expr: Expr, heads: int, size: int) -> float | None:
    found, expected = [], []
    for probe in trace.pool.probes:
        tensor, source = expr.at(probe), _source(probe, heads, size)
        if (math.prod(tensor.shape[:-2]), *tensor.shape[-2:]) != (probe.batch * heads, *source.shape[-2:]):
            return None
        if probe.is_sampled:
            found.append(tensor.reshape(-1, size))
            expected.append(source.reshape(-1, size))
    scale, error = fit(np.concatenate(found), np.concatenate(expected))
    return None if error > EXACT else 1 if abs(scale - 1) <= EXACT else scale
