"""Finding out which positions a mask lets each token see, by evaluating it from the first token to the last."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ortgen.graph.onnx_messages import TensorProto
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.tracing.arrays import Array, check_size
from ortgen.tuning.tracing.expressions import Computed, Expr, Probe
from ortgen.tuning.tracing.relative_bias import fits_table, tabulate_bias
from ortgen.tuning.tracing.trace import Trace

HIDDEN = -9900  # Old exports hide a position by adding -10,000, which bfloat16 rounds up a little.
_SHORTEST_SQUARE = 340  # Enough to show that T5's bias levels off.


@dataclass(frozen=True)
class Mask:
    scale: float
    """Of the scores of the positions that are seen."""
    window: int
    """How many positions a token sees up to its own, which counts; 0 for all."""
    lookahead: int | None = None
    """In an encoder, how many after its own; None for all."""
    hides_padding: bool = False
    relative_bias: Computed | None = None
    """As `Attention` takes it."""


def padding_mask(probe: Probe) -> Array:
    """An encoder's attention mask, [batch, tokens]. Each row has one more token of padding than the row before."""
    return np.arange(probe.new) < probe.new - np.arange(probe.batch)[:, None]


def causal_bias(trace: Trace, *, window: int = 0, after_past: bool = True) -> Expr:
    """What an operator's own causal mask adds to the scores. One that is not told of the past counts from 0."""

    def compute(probe: Probe) -> Array:
        seen = _causal(probe, window, probe.past if after_past else 0)
        return np.where(seen, np.float32(0), np.float32(-np.inf))

    return trace.pool.given(("causal", window, after_past), compute)


def _causal(probe: Probe, window: int, first: int) -> Array:
    check_size((probe.new, probe.total))
    rows, columns = np.arange(first, first + probe.new)[:, None], np.arange(probe.total)
    return (columns <= rows) & (columns > rows - window) if window else columns <= rows


def identify_mask(trace: Trace, gain: Expr, bias: Expr, window: int = 0) -> Mask:
    """For a softmax of `gain * scores + bias`. `window` is one that `bias` is known to have."""
    return trace.once(("mask", gain, bias), lambda: _identify(trace, gain, bias, window))


def _identify(trace: Trace, gain: Expr, bias: Expr, known_window: int) -> Mask:
    probes = list(trace.pool.probes)
    if not any(probe.past for probe in probes):
        probes = [probe for probe in probes if probe.is_sampled] + [_square_probe(trace, [gain, bias], known_window)]
    found: Mask | None = None
    kinds, context_length = {False, True}, trace.found.interface.context_length
    for probe in sorted(probes, key=lambda probe: -probe.total):
        added = bias.at(probe).astype(np.float32, copy=False)
        shape = np.broadcast_shapes(added.shape, gain.at(probe).shape, (probe.new, probe.total))
        shown = ~(added <= HIDDEN)
        seen = np.broadcast_to(shown, shape)
        scales = np.broadcast_to(gain.at(probe), shape)[seen]
        if found is None:
            count = int(seen[..., -1, :].reshape(-1, probe.total)[0].sum())
            found = Mask(float(scales.max(initial=0)), 0 if count == probe.total else count)
            if not trace.causal and (first := int(seen[..., 0, :].reshape(-1, probe.total)[0].sum())) < probe.total:
                found = replace(found, lookahead=max(first - 1, 0))
            if added[shown].any():
                found = replace(found, relative_bias=tabulate_bias(added, shown, probe, context_length))
        if not fits_table(added, shown, probe, found.relative_bias):
            raise Unsupported("has a bias on its attention scores")
        if not trace.causal:
            kinds &= _encoder_masks(seen, probe, found)
        if not ((seen == _causal(probe, found.window, probe.past)).all() if trace.causal else kinds):
            raise Unsupported("has a mask that is not causal" if trace.causal else "has a mask that hides tokens")
        if not (scales == found.scale).all():
            raise Unsupported("scales its attention scores unevenly")
    trace.pool.release()
    assert found is not None
    return replace(found, hides_padding=kinds == {True})


def _encoder_masks(seen: Array, probe: Probe, mask: Mask) -> set[bool]:
    """False if each token sees every position in the mask's reach, and True if it sees just the tokens among them.

    Padding may then see anything.
    """
    tokens, ahead = padding_mask(probe)[:, None, None, :], np.arange(probe.new) - np.arange(probe.new)[:, None]
    near = (ahead > -(mask.window or probe.new)) & (ahead <= (probe.new if mask.lookahead is None else mask.lookahead))
    sees_all = (seen == near).all()
    if seen.ndim < 4:  # Its first axis may be the heads'.
        return {False, *([True] if tokens.all() else [])} if sees_all else set()
    fits = ((seen == (tokens & near)) | ~tokens.swapaxes(-1, -2)).all() and seen.ndim == 4
    return {kind for kind, holds in ((False, sees_all), (True, fits)) if holds}


def _square_probe(trace: Trace, exprs: list[Expr], known_window: int) -> Probe:
    """With no cache, a probe of the whole context could take gigabytes. This one passes every length in the mask."""
    context, lengths = trace.found.interface.context_length, [known_window]
    for item, proto in (pair for expr in exprs for pair in expr.constants()):
        lengths += proto.dims
        if proto.data_type in (TensorProto.INT32, TensorProto.INT64):
            lengths += map(abs, item.at(trace.probe).ravel().tolist())
        elif math.prod(proto.dims) == 1 and (size := abs(item.at(trace.probe).item())) < -HIDDEN:
            lengths.append(math.ceil(size))
    return Probe(1, min(context, 3 + max([_SHORTEST_SQUARE, *(length for length in lengths if length < context)])))
