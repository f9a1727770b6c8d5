"""ONNX operators in NumPy: those from which exporters build shapes, masks, positions and simple functions.

Each takes a node's inputs in order and its attributes by name, so an attribute that is not known raises TypeError.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen.graph.onnx_messages import numpy_type

Array = NDArray[Any]
Operator = Callable[..., Any]

_MOST_ELEMENTS = 1 << 27  # Of an array that a file can make us allocate.


def blank(shape: Sequence[int]) -> Array:
    """Zeros that take no memory, for when only the shape matters."""
    return np.broadcast_to(np.float64(0), shape)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError(f"the shape {tuple(shape)} is too large")


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """As on ONNX Runtime's CPU provider, 16-bit floats are computed as float32. In float16, angles would be far off."""
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def rotate(x: Array, cos: Array, sin: Array, *, interleaved: int) -> Array:
    """Rotary embedding of the start of the last axis. `cos` and `sin` have one column for each pair."""
    pairs = cos.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    result = np.array(x)
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., first] * sin + x[..., second] * cos
    return result


def _list(values: Any) -> list[int]:
    return [int(value) for value in np.ravel(values)]


def _axes(axes: Any) -> tuple[int, ...] | None:
    return None if axes is None else tuple(_list(axes))


def _is_blank(x: Array) -> bool:
    return x.size > 1 and not any(stride for stride, size in zip(x.strides, x.shape, strict=True) if size > 1)


def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    if not _is_blank(x):
        check_size(x.shape)
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(_list(shape))])


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index, count = [slice(None)] * x.ndim, len(_list(starts))
    along, by = range(count) if axes is None else _list(axes), [1] * count if steps is None else _list(steps)
    for axis, start, end, step in zip(along, _list(starts), _list(ends), by, strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _split(x: Array, split: Any = None, *, part: int, parts: int, axis: int = 0, num_outputs: int = 0) -> Array:
    sizes = [-(-x.shape[axis] // (num_outputs or parts))] * parts if split is None else _list(split)
    return _slice(x, sum(sizes[:part]), sum(sizes[: part + 1]), axis)


def _concat_shape(*parts: Array, axis: int) -> list[int]:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return shape


def _concat(*parts: Array, axis: int) -> Array:
    check_size(_concat_shape(*parts, axis=axis))
    return np.concatenate(parts, axis)


def _gather_shape(x: Array, indices: Array, *, axis: int = 0) -> list[int]:
    return [*x.shape[: axis % x.ndim], *indices.shape, *x.shape[axis % x.ndim + 1 :]]


def _gather(x: Array, indices: Array, *, axis: int = 0) -> Any:
    check_size(_gather_shape(x, indices, axis=axis))
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    if batch_dims:
        raise ValueError("it has batch dimensions")
    check_size([*indices.shape[:-1], *x.shape[indices.shape[-1] :]])
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: bytes = b"none") -> Array:
    if reduction != b"none":
        raise ValueError("it has a reduction")
    result = np.array(x)
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def _cumulative_sum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Any:
    flipped = axis.item() if reverse else ()
    sums = np.flip(np.cumsum(np.flip(x, flipped), axis.item(), x.dtype), flipped)
    return sums - x if exclusive else sums


def _tile_shape(x: Array, repeats: Array) -> list[int]:
    return [size * count for size, count in zip(x.shape, _list(repeats), strict=True)]


def _tile(x: Array, repeats: Array) -> Array:
    check_size(_tile_shape(x, repeats))
    return np.tile(x, _list(repeats))


def _range(start: Array, limit: Array, delta: Array) -> Array:
    check_size([int((limit.item() - start.item()) / delta.item())])
    return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def _matmul_shape(left: Array, right: Array) -> list[int]:
    if left.shape[-1] != right.shape[-2]:
        raise ValueError("the inner sizes differ")
    return [*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]]


def _matmul(left: Array, right: Array) -> Any:
    check_size(_matmul_shape(left, right))
    return left * right if left.shape[-1] == 1 else left @ right


def _einsum(*operands: Array, equation: bytes) -> Any:
    check_size([operand.size for operand in operands])
    return np.einsum(equation.decode(), *operands)


def _divide(left: Array, right: Array) -> Any:
    """Integers round towards zero."""
    return np.sign(left) * np.sign(right) * (abs(left) // abs(right)) if left.dtype.kind in "iu" else left / right


def _dequantise(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1) -> Any:
    along = [-1 if index == axis % x.ndim else 1 for index in range(x.ndim)]
    return (x.astype(scale.dtype) - (0 if zero is None else zero.reshape(along))) * scale.reshape(along)


def _reduction(function: Operator) -> Operator:
    def operator(x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        if not _axes(axes) and noop_with_empty_axes:
            return x
        return np.asarray(function(x, axis=_axes(axes) or None, keepdims=bool(keepdims)), x.dtype)

    return operator


def _any_one(x: Array, axis: tuple[int, ...] | None, keepdims: bool) -> Array:
    reduced = range(x.ndim) if axis is None else [index % x.ndim for index in axis]
    return blank([1 if i in reduced else size for i, size in enumerate(x.shape) if keepdims or i not in reduced])


def _broadcasting(function: Operator) -> Operator:
    def operator(*operands: Array, **options: Any) -> Any:
        check_size(np.broadcast(*operands).shape)
        return function(*operands, **options)

    return operator


MOVES: dict[str, Operator] = {
    "Concat": _concat,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(_list(shape)))),
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "Tile": _tile,
    "Transpose": lambda x, *, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _list(axes)),
}
"""These rearrange their first input, or for Concat all of them, and change no number."""

_SMOOTH: dict[str, Operator] = {
    "Add": lambda x, y: x + y,
    "Div": _divide,
    "Erf": erf,
    "Exp": lambda x: np.exp(x),
    "Mul": lambda x, y: x * y,
    "Neg": lambda x: -x,
    "Pow": lambda x, y: np.asarray(x**y, x.dtype),
    "Reciprocal": lambda x: 1 / x,
    "Sigmoid": sigmoid,
    "Sqrt": lambda x: np.sqrt(x),
    "Sub": lambda x, y: x - y,
    "Tanh": lambda x: np.tanh(x),
}
SMOOTH = (*_SMOOTH, "QuickGelu", "ReduceMean")
"""These have no kink or threshold that a sample could miss."""

_ELEMENTWISE: dict[str, Operator] = {
    **_SMOOTH,
    "Abs": lambda x: abs(x),
    "And": lambda x, y: x & y,
    "Cast": lambda x, *, to, saturate=1: x.astype(widened(numpy_type(to)), copy=False),
    "CastLike": lambda x, like, *, saturate=1: x.astype(like.dtype, copy=False),
    "Cos": lambda x: np.cos(x),
    "Equal": lambda x, y: x == y,
    "Floor": lambda x: np.floor(x),
    "Greater": lambda x, y: x > y,
    "GreaterOrEqual": lambda x, y: x >= y,
    "Less": lambda x, y: x < y,
    "LessOrEqual": lambda x, y: x <= y,
    # Rounded once, since a relative position's bucket may hang on the last bit.
    "Log": lambda x: np.log(x, dtype=np.float64).astype(x.dtype),
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Mod": lambda x, y, *, fmod=0: np.fmod(x, y) if fmod else x % y,
    "Not": lambda x: ~x,
    "Or": lambda x, y: x | y,
    "Sin": lambda x: np.sin(x),
    "Where": lambda condition, x, y: np.where(condition, x, y),
}

OPERATORS: dict[str, Operator] = {
    **MOVES,
    **{name: _broadcasting(function) for name, function in _ELEMENTWISE.items()},
    "Clip": lambda x, low=None, high=None: np.clip(x, low, high),
    "CumSum": _cumulative_sum,
    "DequantizeLinear": _dequantise,
    "Einsum": _einsum,
    "GatherND": _gather_nd,
    "MatMul": _matmul,
    "Range": _range,
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "ScatterND": _scatter_nd,
    "Shape": lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
    "Trilu": lambda x, k=0, *, upper=1: (np.triu if upper else np.tril)(x, np.asarray(k).item()),
    # These two are ours. No node can name them, as they have a space.
    "rotary embedding": rotate,
    "swap of axes": lambda x: x.swapaxes(-1, -2),
}

SHAPES_ONLY: dict[str, Operator] = {
    **OPERATORS,
    **dict.fromkeys(_SMOOTH, lambda *operands, **_: blank(np.broadcast_shapes(*(x.shape for x in operands)))),
    "Concat": lambda *parts, axis: blank(_concat_shape(*parts, axis=axis)),
    "Gather": lambda x, indices, **options: blank(_gather_shape(x, indices, **options)),
    "MatMul": lambda left, right: blank(_matmul_shape(left, right)),
    "ReduceMean": _reduction(_any_one),
    "Tile": lambda x, repeats: blank(_tile_shape(x, repeats)),
    "rotary embedding": lambda x, *_, interleaved: x,
}
"""The same operators for blank arrays, at a cost that does not grow with their size."""
