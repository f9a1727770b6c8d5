"""A graph's tensors as expressions, which are evaluated on a few probes and only when they are needed.

Equal expressions are one object. So all the layers of a model share theirs, and each is evaluated and checked once.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ortgen._errors import ModelError
from ortgen.graph.graph import Constant
from ortgen.graph.onnx_messages import TensorProto, onnx_type
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.tracing.arrays import OPERATORS, SHAPES_ONLY, Array, blank, check_size, widened

EVALUATION_ERRORS = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError, RecursionError)
"""What NumPy and Python raise for a node whose inputs or attributes make no sense."""

_LONGEST_SAMPLED = 16
_SMALL = 16  # Constants of up to this many elements are compared by value.
_LARGE_BYTES = 1 << 20


@contextmanager
def evaluating() -> Iterator[None]:
    """Around a trace. NumPy does not warn, and a graph that makes no sense raises Unsupported."""
    try:
        with np.errstate(all="ignore"):
            yield
    except EVALUATION_ERRORS as error:
        raise Unsupported(f"the graph cannot be evaluated ({error})") from None


class Probe(NamedTuple):
    """An imagined run: `batch` sequences with no padding, each with `past` cached tokens and `new` more."""

    batch: int
    new: int
    past: int = 0

    @property
    def total(self) -> int:
        return self.past + self.new

    @property
    def rows(self) -> int:
        return self.batch * self.new

    @property
    def is_sampled(self) -> bool:
        """Whether activations hold random numbers. In a longer probe they have only their shapes."""
        return self.total <= _LONGEST_SAMPLED


@dataclass(frozen=True, eq=False)
class Computed(Constant):
    """A constant that the file does not hold as such. Its proto has only a type and a shape."""

    compute: Callable[[], Array] = field(kw_only=True)

    def read(self, folder: Path) -> Array:
        return np.ascontiguousarray(self.compute())

    @classmethod
    def of(cls, values: Array) -> "Computed":
        return cls(TensorProto(data_type=onnx_type(values.dtype), dims=values.shape), compute=lambda: values)


@dataclass(eq=False)
class Expr:
    """One tensor. `compute` takes the probe and the values of `inputs`."""

    op: str
    compute: Callable[..., Any]
    inputs: tuple["Expr | None", ...] = ()
    varies: bool = False
    """It may depend on the probe."""
    sampled: bool = False
    """It depends on the numbers in activations, and not just on their shapes."""
    constant: Constant | None = None
    options: dict[str, Any] = field(default_factory=dict)
    values: dict[Probe | None, Array] = field(default_factory=dict)

    def at(self, probe: Probe) -> Array:
        key = probe if self.varies else None
        if key not in self.values:
            operands = [item and item.at(probe) for item in self.inputs]
            try:
                self.values[key] = np.asarray(self.compute(probe, *operands))
            except EVALUATION_ERRORS as error:
                raise Unsupported(f"a {self.op} cannot be evaluated for {probe.total} tokens ({error})") from None
        return self.values[key]

    def constants(self) -> Iterator[tuple["Expr", TensorProto]]:
        """Those from which it is computed, other than through the shapes of activations."""
        seen, pending = {self}, [self]
        while pending:
            item = pending.pop()
            if item.constant:
                yield item, item.constant.proto
            new = [each for each in dict.fromkeys(item.inputs) if each and not each.sampled and each not in seen]
            seen.update(new)
            pending += new


def samples(probe: Probe, width: int) -> Array:
    """The numbers in every value of this width. Rows differ in size, so that they show a norm's epsilon."""
    return np.asarray(np.random.default_rng(width).standard_normal((probe.rows, width)) * _row_sizes(probe.rows))


@cache
def _row_sizes(rows: int) -> Array:
    return np.geomspace(30, 1e-7, rows)[:, None]


def as_rows(tensor: Array, probe: Probe, *, heads_first: bool) -> Array:
    """[rows, width], from a tensor in that order, or from [batch, heads, new, head size]."""
    if heads_first:
        tensor = tensor.reshape(probe.batch, -1, probe.new, tensor.shape[-1]).swapaxes(1, 2)
    return tensor.reshape(probe.rows, -1)


def _arrange(probe: Probe, like: Array, *, last: int | None, heads_first: bool) -> Array:
    shape = (*like.shape[:-1], last or like.shape[-1])
    if not probe.is_sampled:
        return blank(shape)
    check_size(shape)
    rows = samples(probe, math.prod(shape) // probe.rows)
    return (rows.reshape(probe.batch, probe.new, -1, shape[-1]).swapaxes(1, 2) if heads_first else rows).reshape(shape)


def _evaluate(op: str, options: dict[str, Any], sampled: bool, probe: Probe, *operands: Array | None) -> Any:
    return (SHAPES_ONLY if sampled and not probe.is_sampled else OPERATORS)[op](*operands, **options)


class Pool:
    """Makes expressions. Whatever is claimed of them is checked on all of `probes`, of which the first is sampled."""

    def __init__(self, probes: Sequence[Probe], folder: Path) -> None:
        self.probes = probes
        self._folder = folder
        self._known: dict[Hashable, Expr] = {}
        self._shapes: dict[Expr, tuple[tuple[int, ...], ...]] = {}
        self._fixed: dict[Expr, bool] = {}

    def constant(self, source: Constant) -> Expr:
        def read(_: Probe | None = None) -> Array:
            values = source.read(self._folder)
            return values.astype(widened(values.dtype), copy=False)

        proto = source.proto
        key: Hashable = source
        if math.prod(proto.dims) <= _SMALL and proto.data_location != TensorProto.EXTERNAL:
            with suppress(ModelError):  # It may never be needed.
                key = (proto.data_type, *proto.dims, proto.raw_data or read().tobytes())
        return self._known.get(key) or self._add(key, Expr("constant", read, constant=source))

    def array(self, values: Any) -> Expr:
        array = np.asarray(values)
        key = (array.dtype, array.shape, array.tobytes())
        return self._known.get(key) or self._add(key, Expr("constant", lambda _: array, constant=Computed.of(array)))

    def given(self, key: Hashable, compute: Callable[[Probe], Any], *, sampled: bool = False) -> Expr:
        """A tensor that depends on the probe alone. Equal keys mean equal tensors."""
        return self._known.get(key) or self._add(key, Expr("input", compute, varies=True, sampled=sampled))

    def apply(self, op: str, *inputs: Expr | None, **options: Any) -> Expr:
        measures = op in ("Shape", "Size")
        operands = self.shapes(inputs[0]) if measures and inputs[0] and inputs[0].sampled else inputs
        key = (op, operands, *options.items())
        if known := self._known.get(key):
            return known
        varies, sampled = (any(item and getattr(item, flag) for item in inputs) for flag in ("varies", "sampled"))
        sampled = sampled and not measures
        return self._add(
            key, Expr(op, partial(_evaluate, op, options, sampled), inputs, varies, sampled, None, options)
        )

    def arranged(self, like: Expr, last: int | None = None, *, heads_first: bool = False) -> Expr:
        """The samples of a value, in the shape of `like`, but with `last` as the size of the last axis if given."""
        key = ("value", heads_first, *((*shape[:-1], last or shape[-1]) for shape in self.shapes(like)))
        compute = partial(_arrange, last=last, heads_first=heads_first)
        return self._known.get(key) or self._add(key, Expr("value", compute, (like,), varies=True, sampled=True))

    def shapes(self, expr: Expr) -> tuple[tuple[int, ...], ...]:
        """One for each probe."""
        if expr not in self._shapes:
            self._shapes[expr] = tuple(expr.at(probe).shape for probe in self.probes)
        return self._shapes[expr]

    def fixed(self, expr: Expr) -> Array | None:
        """Its value, if that is the same in every probe."""
        first = expr.at(self.probes[0])
        if expr.varies and expr not in self._fixed:
            self._fixed[expr] = all(np.array_equal(first, expr.at(probe)) for probe in self.probes[1:])
        return first if self._fixed.get(expr, True) else None

    def scalar(self, expr: Expr) -> float | None:
        """Its value, if that is one fixed number."""
        if expr.constant and math.prod(expr.constant.proto.dims) != 1:
            return None
        is_one = expr.at(self.probes[0]).size == 1 and self.fixed(expr) is not None
        return float(expr.at(self.probes[0]).item()) if is_one else None

    def as_constant(self, expr: Expr) -> Constant:
        if expr.constant:
            return expr.constant
        if (values := self.fixed(expr)) is None:
            raise Unsupported(f"a {expr.op} gives weights that depend on the input")
        return Computed.of(values)

    def release(self) -> None:
        """Forget the large values, which long probes leave behind."""
        for expr in self._known.values():
            if not expr.sampled:
                expr.values = {probe: value for probe, value in expr.values.items() if value.nbytes < _LARGE_BYTES}

    def _add(self, key: Hashable, expr: Expr) -> Expr:
        self._known[key] = expr
        return expr
