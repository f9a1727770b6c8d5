"""Finding out which of our operations a view equals: columns of its value, a norm or an activation, and scales.

A view is built from moves and smooth functions alone. Two such functions that agree on random numbers of every size
are the same function, however they are spelled.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ortgen.graph.onnx_messages import TensorProto
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.tracing.arrays import Array, erf, sigmoid
from ortgen.tuning.tracing.expressions import as_rows, samples
from ortgen.tuning.tracing.trace import Trace, View

EXACT = 2e-6  # Allows for constants that were rounded to float32.
_ROUNDING: dict[int, float] = {TensorProto.FLOAT16: 1e-3, TensorProto.BFLOAT16: 8e-3}
_TRIAL_COLUMNS = 64  # Enough to choose an activation by.

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": lambda x: x * sigmoid(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "square": np.square,
}


@dataclass(frozen=True)
class Function:
    """outer * name(inner * value[:, first : first + width])"""

    width: int
    heads_first: bool
    """The tensor is [batch, heads, new, head size]. Else it is in the order of the rows."""
    first: int = 0
    name: str = ""
    """An activation, "rms_norm", "layer_norm", or "" for none."""
    inner: float = 1
    outer: float = 1
    norm_size: int = 0
    epsilon: float = 0

    def unscaled(self, rows: Array) -> Array:
        x = self.inner * rows[:, self.first : self.first + self.width]
        if not self.norm_size:
            return _ACTIVATIONS[self.name](x) if self.name else x
        x = x.reshape(len(x), -1, self.norm_size)
        x = x - x.mean(-1, keepdims=True) if self.name == "layer_norm" else x
        return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon)).reshape(len(x), -1)


def fit(found: Array, expected: Array) -> tuple[float, float]:
    """The factor that brings `expected` nearest to `found`, and the error that is left, relative to each row's size."""
    sizes = abs(expected).max(-1, keepdims=True)
    found, expected = found / sizes, expected / sizes
    factor = float((found * expected).sum() / (expected * expected).sum())
    error = float(abs(found / factor - expected).max())
    return factor, error if math.isfinite(error) else math.inf


def identify(trace: Trace, view: View) -> Function:
    if view.past:
        raise Unsupported("reads the cache other than through attention")
    return trace.once(("function", view.expr), lambda: _identify(trace, view))


def _identify(trace: Trace, view: View) -> Function:
    probe, shapes = trace.probe, trace.pool.shapes(view.expr)
    whole, width = trace.found.width(view.value), math.prod(shapes[0]) // probe.rows
    numbers = [number for number in map(trace.pool.scalar, view.operands) if number is not None]
    sizes = [(math.prod(shape), shape[-1:]) for shape in shapes]
    if not 0 < width <= whole or sizes != [(each.rows * width, shapes[0][-1:]) for each in trace.pool.probes]:
        raise Unsupported("does not read one row of activations for each token")
    if len(numbers) < len(view.operands):
        raise Unsupported("reads activations that were scaled by position")
    if view.expr is trace.pool.arranged(view.expr) and width == whole:
        return Function(width, False)

    types = {proto.data_type for item in view.operands for _, proto in item.constants()}
    rounding = max([EXACT, *(_ROUNDING.get(kind, 0) for kind in types)])
    rows = samples(probe, whole)
    for heads_first in (False, True) if shapes[0][-2:-1] == (probe.new,) else (False,):
        found, plain = as_rows(view.expr.at(probe), probe, heads_first=heads_first), Function(width, heads_first)
        if view.nonlinear:
            candidates = _candidates(plain, rows, found, numbers, shapes[0][-1]) if width == whole else iter(())
        else:
            candidates = iter([replace(plain, first=_closest_column(rows, found))])
        for function in candidates:
            tolerance = rounding if function.name in _ACTIVATIONS else EXACT
            if (checked := _check(trace, view, function, tolerance)) is not None:
                return checked
    raise Unsupported(
        "reads a norm or an activation of an unknown kind" if view.nonlinear else "reads shuffled activations"
    )


def _closest_column(rows: Array, found: Array) -> int:
    """The column of `rows` of which the first of `found` is nearest to a multiple."""
    sizes = abs(rows).max(-1, keepdims=True)
    columns = (rows / sizes)[:, : rows.shape[1] - found.shape[1] + 1]
    return int((abs(found[:, 0] / sizes[:, 0] @ columns) / np.linalg.norm(columns, axis=0)).argmax())


def _candidates(plain: Function, rows: Array, found: Array, numbers: list[float], last: int) -> Iterator[Function]:
    """What a nonlinear view might be, given the constants in it."""
    scales = dict.fromkeys([1.0, *numbers, *(1 / number for number in numbers if number)])
    activations = [replace(plain, name=name, inner=inner) for inner in scales for name in _ACTIVATIONS]
    outputs, inputs = found[:, :_TRIAL_COLUMNS], rows[:, :_TRIAL_COLUMNS]
    yield min(activations, key=lambda function: max(fit(outputs, function.unscaled(inputs))[1], EXACT))
    for inner in scales:
        for size in dict.fromkeys([last, plain.width]):
            for name in ("rms_norm", "layer_norm"):
                for epsilon in (number for number in [*numbers, 0] if number >= 0 and plain.width % size == 0):
                    yield replace(plain, name=name, inner=inner, norm_size=size, epsilon=epsilon)


def _check(trace: Trace, view: View, function: Function, tolerance: float) -> Function | None:
    """`function` with its outer scale, if it gives the view in every sampled probe."""
    probes, whole = [probe for probe in trace.pool.probes if probe.is_sampled], trace.found.width(view.value)
    found = np.concatenate([as_rows(view.expr.at(probe), probe, heads_first=function.heads_first) for probe in probes])
    outer, error = fit(found, function.unscaled(np.concatenate([samples(probe, whole) for probe in probes])))
    return replace(function, outer=1 if abs(outer - 1) <= tolerance else outer) if error <= tolerance else None
