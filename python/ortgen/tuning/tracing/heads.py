"""Finding out what attention reads: which columns of a value are its heads, and how they are rotated and repeated."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.nodes import Unsupported, options
from ortgen.tuning.operations.attention import RotaryTable
from ortgen.tuning.tracing.arrays import Array, blank, check_size, rotate
from ortgen.tuning.tracing.expressions import Computed, Expr, Probe, samples
from ortgen.tuning.tracing.functions import EXACT, fit
from ortgen.tuning.tracing.rowwise import applied, materialise
from ortgen.tuning.tracing.trace import Handler, Term, Trace, View, of_kinds


@dataclass(frozen=True)
class Rotation:
    table: RotaryTable
    interleaved: bool


@dataclass(frozen=True)
class Heads:
    """`scale` times: a cache input, if `past` names one, and then `count` rotated heads of `value`."""

    first: int
    """The column at which they start."""
    count: int
    size: int
    rotation: Rotation | None
    scale: float = 1
    value: str = ""
    past: str = ""


@dataclass(frozen=True)
class Stacked(Term):
    """A layer's keys and values in one tensor. Each part has a first axis of size 1."""

    parts: tuple[View, View]


def cache_input(trace: Trace, name: str, heads: int, size: int) -> View:
    def compute(probe: Probe) -> Array:
        shape = (probe.batch, heads, probe.past, size)
        return _past_samples(shape) if probe.is_sampled else blank(shape)

    return View(trace.pool.given(("past", heads, size), compute, sampled=True), past=name)


def stacked(trace: Trace, keys: View, values: View) -> Stacked:
    return Stacked(trace.pool.apply("Concat", keys.expr, values.expr, axis=0), (keys, values))


def _stack(trace: Trace, node: NodeProto, inputs: list[Any]) -> Stacked | None:
    if not of_kinds(inputs, View, View) or options(node) != {"axis": 0}:
        return None
    return stacked(trace, *inputs) if all(trace.shape(view.expr)[:-4] == (1,) for view in inputs) else None


def _unstack(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | list[View] | None:
    if not of_kinds(inputs, Stacked, Expr | None) or options(node).get("axis", 0) != 0:
        return None
    results, parts = applied(trace, node, [inputs[0].expr, *inputs[1:]]), inputs[0].parts
    if node.op_type == "Split":
        return list(parts) if [trace.shape(result)[0] for result in results] == [1, 1] else None
    index = trace.pool.scalar(inputs[1])
    return None if index is None else trace.move(parts[int(index)], "Gather", np.zeros(trace.shape(inputs[1]), int))


def _past_samples(shape: tuple[int, ...]) -> Array:
    check_size(shape)
    return np.random.default_rng(0).standard_normal(shape)


def identify_heads(trace: Trace, view: View, *, cached: bool) -> Heads:
    """`view` is [batch, heads, tokens, head size], or has those numbers in that order.

    Keys and values are `cached`: they have the past tokens too, and a head may come several times in a row.
    """
    if not view.value:
        raise Unsupported("attends to a cache that takes no new tokens")
    view = materialise(trace, view) if view.nonlinear else view
    heads = trace.once(("heads", view.expr, cached), lambda: _identify(trace, view, cached))
    return replace(heads, value=view.value, past=view.past)


def _identify(trace: Trace, view: View, cached: bool) -> Heads:
    shapes, probe = trace.pool.shapes(view.expr), trace.probe
    size, count = shapes[0][-1], math.prod(shapes[0][:-2]) // probe.batch
    expected = [(each.batch * count, each.total if cached else each.new, size) for each in trace.pool.probes]
    if [(math.prod(shape[:-2]), *shape[-2:]) for shape in shapes] != expected or not count * size:
        raise Unsupported("does not attend with one row of heads for each token")
    found = view.expr.at(probe).reshape(probe.batch, count, -1)
    repeats = int((found == found[:, :1]).all(axis=(0, 2)).sum()) if cached else 1
    count //= max(repeats, 1)
    for rotation in _rotations(trace, view, size):
        for first in range(0, trace.found.width(view.value) - count * size + 1, size):
            if (heads := _check(trace, view, Heads(first, count, size, rotation), repeats)) is not None:
                return heads
    raise Unsupported("does not attend with plain or rotated heads")


def _rotations(trace: Trace, view: View, size: int) -> Iterator[Rotation | None]:
    """The rotations that could be made from what the view was multiplied by."""
    tables = [item for item in view.operands if trace.pool.scalar(item) is None]
    if not tables:
        yield None
    if len(tables) == 2:
        for (cos, sin), interleaved, doubled in itertools.product((tables, tables[::-1]), (False, True), (True, False)):
            cosines, sines = (_pairs(trace, item, interleaved, doubled) for item in (cos, sin))
            if cosines and sines and cosines.proto.dims == sines.proto.dims and 2 * cosines.proto.dims[1] <= size:
                yield Rotation(RotaryTable(cosines, sines, cosines.proto.dims[1], 0), interleaved)


def _pairs(trace: Trace, expr: Expr, interleaved: bool, doubled: bool) -> Computed | None:
    """A table with one column for each pair. If `doubled`, `expr` must have each column twice."""

    def compute() -> Computed | None:
        table = trace.by_position(expr)
        if not doubled:
            return Computed.of(table)
        half = table.shape[1] // 2
        first, second = (table[:, ::2], table[:, 1::2]) if interleaved else (table[:, :half], table[:, half:])
        return Computed.of(first) if np.array_equal(first, second) else None

    return trace.once(("pairs", expr, doubled and interleaved, doubled), compute)


def _check(trace: Trace, view: View, heads: Heads, repeats: int) -> Heads | None:
    """`heads` with its scale, if that gives the view in every sampled probe."""
    found, expected = [], []
    for probe in (probe for probe in trace.pool.probes if probe.is_sampled):
        columns = samples(probe, trace.found.width(view.value))[:, heads.first :][:, : heads.count * heads.size]
        tensor = columns.reshape(probe.batch, probe.new, heads.count, heads.size).swapaxes(1, 2)
        if heads.rotation:
            cos, sin = (_rows(table, probe) for table in (heads.rotation.table.cos, heads.rotation.table.sin))
            tensor = rotate(tensor, cos, sin, interleaved=heads.rotation.interleaved)
        if view.past:
            tensor = np.concatenate([_past_samples((probe.batch, heads.count, probe.past, heads.size)), tensor], 2)
        expected.append(tensor.repeat(repeats, 1).reshape(-1, heads.size))
        found.append(view.expr.at(probe).reshape(-1, heads.size))
        if found[-1].shape != expected[-1].shape:
            return None
    scale, error = fit(np.concatenate(found), np.concatenate(expected))
    return replace(heads, scale=1 if abs(scale - 1) <= EXACT else scale) if error <= EXACT else None


def _rows(table: object, probe: Probe) -> Array:
    assert isinstance(table, Computed)
    return table.compute()[probe.past : probe.total]


HANDLERS: dict[str, Handler] = {"Concat": _stack, "Gather": _unstack, "Split": _unstack}
