"""Tracing moves, arithmetic, norms and activations. A view takes in nodes for as long as it reads only one value."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ortgen.graph.onnx_messages import NodeProto, TensorProto, make_node
from ortgen.tuning.nodes import Unsupported, attributes, options
from ortgen.tuning.operations import products, rowwise
from ortgen.tuning.operations.base import ConstantRow, Input
from ortgen.tuning.operations.rowwise import NORMS, Activation, Arithmetic, Columns, Copy, Norm
from ortgen.tuning.tracing.arrays import MOVES, SMOOTH
from ortgen.tuning.tracing.expressions import Computed, Expr
from ortgen.tuning.tracing.functions import Function, identify
from ortgen.tuning.tracing.trace import Handler, Ids, Lookup, Term, Trace, View, of_kinds

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_DIRECT = {name: spelling for name, spelling in rowwise.SPELLINGS.items() if "Norm" in name or "elu" in name}
_DIRECT["MatMulNBits"] = products.SPELLINGS["MatMulNBits"]


def materialise(trace: Trace, view: View) -> View:
    """The same tensor as a view that only arranges its value, which is defined here if it must be."""
    function = identify(trace, view)
    value = trace.once(
        ("materialised", view.value, replace(function, heads_first=False)), lambda: _define(trace, view.value, function)
    )
    return View(trace.pool.arranged(view.expr, heads_first=function.heads_first), value)


def whole_rows(trace: Trace, view: View) -> View:
    """`materialise`, for a reader that needs each token's row as the last axis."""
    view = materialise(trace, view)
    if trace.shape(view.expr)[-1] != trace.found.width(view.value):
        raise Unsupported("does not read one row of activations for each token")
    return view


def scaled(trace: Trace, view: View, factor: float) -> View:
    return view if factor == 1 else _joined(trace, "Mul", [view, trace.pool.array(factor)], {})


def combine(trace: Trace, view: View, other: View | Expr, *, multiply: bool = False) -> View:
    """The sum or product of a view and another, a constant row, or a row for each position."""
    view = materialise(trace, view)
    width, shape = trace.found.width(view.value), trace.shape(view.expr)
    if isinstance(other, View):
        if (other := materialise(trace, other)).expr is not view.expr:
            raise Unsupported("broadcasts one activation against another")
        return replace(view, value=trace.define(Arithmetic(width, (view.value, other.value), multiply)))
    _check_broadcast(trace, view, other)
    if trace.pool.fixed(other) is None or math.prod(trace.shape(other)) != shape[-1]:
        reads = (whole_rows(trace, view).value, _look_up_positions(trace, view, other))
        return replace(view, value=trace.define(Arithmetic(width, reads, multiply)))

    row, norm = ConstantRow(trace.pool.as_constant(other), shape[-1]), trace.found.operations[view.value]
    if isinstance(norm, Norm) and norm.weight.width == row.width and norm.bias is None:
        if not multiply:
            return replace(view, value=trace.define(replace(norm, bias=row)))
        if norm.weight == _filled(trace, 1, row.width):
            return replace(view, value=trace.define(replace(norm, weight=row)))
    if row.width != width:
        row = ConstantRow(Computed.of(np.tile(other.at(trace.probe).ravel(), width // row.width)), width)
    return replace(view, value=trace.define(Arithmetic(width, (view.value,), multiply, row)))


def _check_broadcast(trace: Trace, view: View, other: Expr) -> None:
    shape = trace.shape(view.expr)
    if np.broadcast_shapes(shape, trace.shape(other)) != shape or trace.shape(other)[-1:] != shape[-1:]:
        raise Unsupported("broadcasts activations against a constant")


def _look_up_positions(trace: Trace, beside: View, expr: Expr) -> str:
    _check_broadcast(trace, beside, expr)
    table, name = trace.by_position(expr), trace.new_name()
    node = make_node("Gather", [f"{name}/table", trace.found.interface.position_ids], name)
    trace.lookups[name] = Lookup([node], {node.input[0]: Computed.of(table)})
    return trace.define(Input(table.shape[1], ()))


def _filled(trace: Trace, number: float, width: int) -> ConstantRow:
    return ConstantRow(trace.pool.as_constant(trace.pool.array(np.float32(number))), width)


def _define(trace: Trace, value: str, function: Function) -> str:
    width = function.width

    def times(value: str, factor: float) -> str:
        operation = Arithmetic(width, (value,), True, _filled(trace, factor, width))
        return value if factor == 1 else trace.define(operation)

    if width != trace.found.width(value):
        value = trace.define(Columns(width, (value,), function.first))
    value = times(value, function.inner)
    if function.norm_size:
        ones = _filled(trace, 1, function.norm_size)
        value = trace.define(Norm(width, (value,), ones, None, function.epsilon, function.name == "layer_norm"))
    elif function.name == "square":
        value = trace.define(Arithmetic(width, (value, value), True))
    elif function.name:
        value = trace.define(Activation(width, (value,), function.name))
    return times(value, function.outer)


def _narrowed(trace: Trace, view: View) -> View:
    """A view of some columns of a value, as a view of all of a value of their own."""
    if (
        view.nonlinear
        or view.past
        or view.expr.at(trace.probe).size == trace.probe.rows * trace.found.width(view.value)
    ):
        return view
    function = identify(trace, view)
    bare = replace(function, outer=1, heads_first=False)
    value = trace.once(("materialised", view.value, bare), lambda: _define(trace, view.value, bare))
    return scaled(trace, View(trace.pool.arranged(view.expr, heads_first=function.heads_first), value), function.outer)


def _joined(trace: Trace, op: str, inputs: list[Any], form: dict[str, Any], *, nonlinear: bool = False) -> View:
    """One more operator on views that share their value."""
    views = [item for item in inputs if isinstance(item, View)]
    values, pasts = {view.value for view in views} - {""}, {view.past for view in views} - {""}
    if len(values) > 1 or len(pasts) > 1:
        raise Unsupported("joins different activations")
    operands = [operand for view in views for operand in view.operands]
    if op not in MOVES and op != "ReduceMean":
        operands += (item for item in inputs if isinstance(item, Expr))
    expr = trace.pool.apply(op, *(item.expr if isinstance(item, View) else item for item in inputs), **form)
    nonlinear = nonlinear or any(view.nonlinear for view in views)
    return View(expr, "".join(values), "".join(pasts), tuple(dict.fromkeys(operands)), nonlinear)


def concatenated(trace: Trace, views: list[View], axis: int) -> View:
    views = [
        materialise(trace, view) if view.nonlinear and any(each.past for each in views) else view for view in views
    ]
    return _joined(trace, "Concat", views, {"axis": axis})


def _move(trace: Trace, node: NodeProto, inputs: list[Any]) -> Any:
    first, *others = inputs
    if node.op_type == "Concat":
        views = all(isinstance(item, View) for item in inputs)
        return concatenated(trace, inputs, attributes(node, axis=0)["axis"]) if views else None
    if not isinstance(first, View | Ids) or any(isinstance(item, Term) for item in others):
        return None
    results = applied(trace, node, [first.expr, *others])
    if node.op_type in ("Gather", "Slice", "Split") and not _picks_alike(trace, node, first.expr, others, results[0]):
        raise Unsupported("picks activations by the length of the text")
    return [replace(first, expr=expr) for expr in results]


def _picks_alike(trace: Trace, node: NodeProto, source: Expr, operands: list[Expr | None], result: Expr) -> bool:
    """Long probes show only shapes, so what a node picks may not vary with the probe, unless that is everything."""
    varying = [index for index, item in enumerate(operands) if item and trace.pool.fixed(item) is None]
    has_varying_bounds = node.op_type == "Slice" and {*varying} <= {0, 1}
    return not varying or (has_varying_bounds and trace.pool.shapes(result) == trace.pool.shapes(source))


def applied(trace: Trace, node: NodeProto, inputs: list[Expr | None]) -> list[Expr]:
    """The expressions of a node's outputs."""
    count = len(node.output)
    forms = [{"part": part, "parts": count} for part in range(count)] if node.op_type == "Split" else [{}]
    return [trace.pool.apply(node.op_type, *inputs, **options(node), **form) for form in forms]


def _arithmetic(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | None:
    op, views = node.op_type, [item for item in inputs if isinstance(item, View)]
    if not views or not all(isinstance(item, View | Expr) for item in inputs):
        return None
    other = next((item for item in inputs if isinstance(item, Expr) and op != "ReduceMean"), None)
    is_scalar = other is None or trace.pool.scalar(other) is not None
    if other is not None and op == "Add" and views[0].value and trace.found.width(views[0].value) == 1:
        is_scalar = False  # It is the bias of a product with one output, such as a reranker's score.
    if other is not None and not is_scalar and (op != "Mul" or trace.pool.fixed(other) is not None):
        if op not in ("Add", "Mul"):
            return None
        return combine(trace, views[0], other, multiply=op == "Mul")

    scales = len(views) == 1 and (op in ("Mul", "Neg") or (op == "Div" and inputs[0] is views[0]))
    if scales or (op in ("Add", "Sub") and len(views) == 2 and views[0].value == views[1].value):
        if not is_scalar and views[0].nonlinear:
            inputs = [materialise(trace, views[0]), other]
        return _joined(trace, op, inputs, options(node))
    inputs = [_narrowed(trace, item) if isinstance(item, View) else item for item in inputs]
    if len(views) == 1 or inputs[0].value == inputs[1].value:
        form = options(node)
        if op == "QuickGelu":  # Its factor is an attribute, where `identify` would not look for it.
            alpha = attributes(node, alpha=1.702)["alpha"]
            inner = _joined(trace, "Sigmoid", [scaled(trace, inputs[0], alpha)], {}, nonlinear=True)
            op, inputs, form = "Mul", [inputs[0], inner], {}
        return _joined(trace, op, inputs, form, nonlinear=True)
    if op not in ("Add", "Sub", "Mul"):
        return None
    return combine(trace, inputs[0], scaled(trace, inputs[1], -1.0 if op == "Sub" else 1), multiply=op == "Mul")


def _cast(trace: Trace, node: NodeProto, inputs: list[Any]) -> Any:
    """Everything is computed in float32, which is at least as exact as the graph asks for."""
    if not of_kinds(inputs, Term):
        return None
    kept = (TensorProto.INT32, TensorProto.INT64) if isinstance(inputs[0], Ids) else FLOATS
    return inputs[0] if attributes(node, to=0, saturate=1)["to"] in kept else None


def _read_directly(trace: Trace, node: NodeProto, inputs: list[Any]) -> list[View | None] | None:
    """A node that is one of our operations as it stands."""
    if not isinstance(inputs[0], View) or not all(isinstance(item, View | Expr | None) for item in inputs):
        return None
    found, like = trace.found, (materialise if node.op_type in NORMS else whole_rows)(trace, inputs[0])
    width, shape, name = found.width(like.value), trace.shape(like.expr), trace.new_name()
    if node.op_type.startswith("Skip") and isinstance(inputs[1], Expr):
        inputs = [like, replace(like, value=_look_up_positions(trace, like, inputs[1])), *inputs[2:]]
    plain = NodeProto(
        op_type=node.op_type, domain=node.domain, name=node.name or node.output[0], attribute=node.attribute
    )
    plain.output.extend(output and f"{name}/{index}" for index, output in enumerate(node.output))
    for read, item in zip(node.input, inputs, strict=True):
        if isinstance(item, View):
            if (item := materialise(trace, item)).expr is not like.expr:
                raise Unsupported("broadcasts one activation against another")
            read = trace.define(Copy(width, (item.value,)))
            found.head_sizes.update({read: shape[-1]} if shape[-1] != width else {})
        elif item is not None:
            found.file.graph.constants[read] = trace.pool.as_constant(item)
        plain.input.append(read)
    for attribute in plain.attribute:
        if attribute.name == "axis" and attribute.i == len(shape) - 1:
            attribute.i = -1
    _DIRECT[node.op_type](found, plain)

    found.head_sizes.clear()
    if node.op_type == "MatMulNBits":
        trace.name_product(plain.output[0], node)
        like = View(trace.pool.arranged(like.expr, found.width(plain.output[0])))
    return [replace(like, value=output) if output in found.operations else None for output in plain.output]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(MOVES, _move),
    **dict.fromkeys(SMOOTH, _arithmetic),
    **dict.fromkeys(_DIRECT, _read_directly),
    "Cast": _cast,
}
