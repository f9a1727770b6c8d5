"""Tracing embeddings and the products with a constant matrix, dynamically quantised ones among them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortgen.graph.graph import Constant
from ortgen.graph.onnx_messages import NodeProto, TensorProto, make_node
from ortgen.tuning.nodes import Unsupported, attributes
from ortgen.tuning.operations.base import Input
from ortgen.tuning.operations.products import Linear, Matrix, Projection, embedding_table, float_matrix
from ortgen.tuning.tracing.arrays import Array
from ortgen.tuning.tracing.expressions import Computed, Expr, samples
from ortgen.tuning.tracing.rowwise import FLOATS, combine, scaled, whole_rows
from ortgen.tuning.tracing.trace import Handler, Ids, Lookup, Term, Trace, View, of_kinds, padded

_BLOCK = 32  # The kernels' quantisation block.


@dataclass(frozen=True)
class _Quantised(Term):
    """DynamicQuantizeLinear's integers."""

    source: View


@dataclass(frozen=True)
class _ZeroPoint(Term):
    source: View


@dataclass(frozen=True)
class _Scale(Term):
    """DynamicQuantizeLinear's scale, times that of the weights once it is known."""

    source: View
    of_weights: Expr | None = None


@dataclass(frozen=True)
class _IntegerProduct(Term):
    source: View
    weights: Expr
    zero_points: Expr | None


@dataclass(frozen=True)
class _IntegerRows(Term):
    """Rows of a quantised embedding, before DequantizeLinear."""

    table: Constant


def _stored(trace: Trace, expr: Expr) -> tuple[Constant, bool]:
    """The constant behind a matrix, and whether it is transposed. One that is only cast or transposed is not read."""
    transposed = False
    while expr.op in ("Cast", "Transpose", "swap of axes") and (inner := expr.inputs[0]):
        if expr.op == "Cast" and not (
            inner.constant and {expr.options["to"], inner.constant.proto.data_type} <= {*FLOATS}
        ):
            break
        transposed ^= expr.op != "Cast" and expr.options.get("perm") != (0, 1)
        expr = inner
    return trace.pool.as_constant(expr), transposed


def _linear(trace: Trace, view: View, matrix: Matrix, name: str = "") -> View:
    view = whole_rows(trace, view)
    if trace.found.width(view.value) != matrix.inputs:
        raise Unsupported("has a matrix of the wrong size")
    value = trace.define(Linear(matrix.outputs, (view.value,), Projection(matrix, name=name)))
    return View(trace.pool.arranged(view.expr, matrix.outputs), value)


def multiply(trace: Trace, view: View, weights: Expr, *, transpose: bool = False, name: str = "") -> View | None:
    """view @ weights, if those are floats."""
    values, transposed = _stored(trace, weights)
    if values.proto.data_type not in trace.found.interface.float_types:
        return None
    return _linear(trace, view, float_matrix(values, transposed=transposed != transpose), name)


def _product(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | None:
    if not of_kinds(inputs, View, Expr, Expr | None):
        return None
    form = attributes(node, alpha=1.0, beta=1.0, transA=0, transB=0)
    if form["transA"] or form["beta"] != 1:
        return None
    name = node.output[0] if node.op_type == "MatMul" else ""
    if not (product := multiply(trace, inputs[0], inputs[1], transpose=bool(form["transB"]), name=name)):
        return None
    trace.name_product(product.value, node)
    product = scaled(trace, product, form["alpha"])
    return combine(trace, product, inputs[2]) if any(inputs[2:]) else product


def _quantise(trace: Trace, node: NodeProto, inputs: list[Any]) -> list[Term] | None:
    if not of_kinds(inputs, View):
        return None
    source, scalar = inputs[0], trace.pool.array(0.0)
    return [_Quantised(source.expr, source), _Scale(scalar, source), _ZeroPoint(scalar, source)]


def _integer_product(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    if node.attribute or not of_kinds(inputs, _Quantised, Expr, _ZeroPoint, Expr | None):
        return None
    source, (values, transposed) = inputs[0].source, _stored(trace, inputs[1])
    shape = trace.pool.arranged(source.expr, values.proto.dims[not transposed])
    return _IntegerProduct(shape, source, inputs[1], padded(inputs, 4)[3]) if inputs[2].source == source else None


def _rescale(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    for first, second in (inputs, inputs[::-1]):
        if isinstance(first, _Scale) and first.of_weights is None and isinstance(second, Expr):
            return replace(first, of_weights=second)
        if isinstance(first, _IntegerProduct) and isinstance(second, _Scale) and first.source == second.source:
            scales = second.of_weights
            return _int8_linear(trace, first.source, first.weights, scales, first.zero_points) if scales else None
    return None


def _fused_integer_product(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | None:
    """ONNX Runtime's optimiser makes these of the nodes above."""
    optional = (Expr | None, Expr | None)
    if node.op_type == "DynamicQuantizeMatMul" and of_kinds(inputs, View, Expr, Expr, *optional):
        source, weights, scales, zero_points, bias = padded(inputs, 5)
    elif node.op_type == "MatMulIntegerToFloat" and of_kinds(
        inputs, _Quantised, Expr, _Scale, Expr, _ZeroPoint, *optional
    ):
        integers, weights, scale, scales, zero, zero_points, bias = padded(inputs, 7)
        source = integers.source
        if scale.of_weights or not source == scale.source == zero.source:
            return None
    else:
        return None
    product = _int8_linear(trace, source, weights, scales, zero_points)
    return combine(trace, product, bias) if bias else product


def _int8_linear(trace: Trace, source: View, weights: Expr, scales: Expr, zero_points: Expr | None) -> View:
    """The kernels round each 32 activations with a scale of their own, where the graph has one for the whole run."""
    (values, transposed), folder = _stored(trace, weights), trace.found.file.path.parent
    if values.proto.data_type not in (TensorProto.INT8, TensorProto.UINT8) or len(values.proto.dims) != 2:
        raise Unsupported("has weights that are not a matrix of 8-bit integers")
    inputs, outputs = values.proto.dims[transposed], values.proto.dims[not transposed]
    row_length, sign = -(-inputs // _BLOCK) * _BLOCK, np.uint8(128 * (values.proto.data_type == TensorProto.INT8))

    def unsigned_rows() -> Array:
        rows = values.read(folder).view(np.uint8) ^ sign
        return np.pad(rows if transposed else rows.T, ((0, 0), (0, row_length - inputs)))

    def for_each_output(expr: Expr) -> Array:
        return np.broadcast_to(trace.pool.as_constant(expr).read(folder), (1, outputs)).ravel()

    offsets = (for_each_output(zero_points).astype(np.uint8) if zero_points else np.zeros(outputs, np.uint8)) ^ sign
    factors = Computed.of(for_each_output(scales).astype(np.float32))
    rows = Computed(TensorProto(data_type=TensorProto.UINT8, dims=[outputs, row_length]), compute=unsigned_rows)
    centres = None if (offsets == 128).all() else Computed.of(offsets)
    return _linear(trace, source, Matrix(inputs, outputs, rows, False, 8, row_length, factors, centres))


def _check_ids(trace: Trace, ids: Ids) -> None:
    for probe in trace.pool.probes:
        found = ids.expr.at(probe)
        if found.size != probe.rows or (probe.is_sampled and (found.ravel() != samples(probe, 1).ravel()).any()):
            raise Unsupported("does not look up each token in turn")


def _embedded(trace: Trace, ids: Expr, width: int, lookup: Lookup) -> View:
    """The last of the lookup's nodes gives the value."""
    lookup.nodes[-1].output[:] = [trace.new_name()]
    trace.lookups[trace.new_name()] = lookup
    column = trace.pool.apply("Unsqueeze", ids, axes=-1)
    return View(trace.pool.arranged(column, width), trace.define(Input(width, ())))


def _embedding(trace: Trace, node: NodeProto, inputs: list[Any]) -> Term | None:
    if not of_kinds(inputs, Expr, Ids) or attributes(node, axis=0)["axis"] != 0:
        return None
    _check_ids(trace, inputs[1])
    table, name = trace.pool.as_constant(inputs[0]), f"{trace.new_name()}/table"
    if table.proto.data_type not in trace.found.interface.float_types:
        return _IntegerRows(inputs[1].expr, table) if len(table.proto.dims) == 2 else None
    matrix = float_matrix(table, transposed=True)
    gather = make_node("Gather", [name, trace.found.interface.input_ids], name)
    return _embedded(trace, inputs[1].expr, matrix.inputs, Lookup([gather], {name: table}, matrix))


def _dequantised_embedding(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | None:
    if not of_kinds(inputs, _IntegerRows, Expr, Expr | None) or None in map(
        trace.pool.scalar, filter(None, inputs[1:])
    ):
        return None
    attributes(node, axis=1)
    # ONNX Runtime's optimiser gives each reader a DequantizeLinear of its own.
    return trace.once(("embedding", *inputs), lambda: _dequantise_rows(trace, inputs[0], inputs[1:]))


def _dequantise_rows(trace: Trace, rows: _IntegerRows, factors: list[Expr | None]) -> View:
    name = trace.new_name()
    constants = {f"{name}/{index}": trace.pool.as_constant(item) for index, item in enumerate(factors) if item}
    gather = make_node("Gather", [f"{name}/table", trace.found.interface.input_ids], f"{name}/integers")
    nodes = [gather, make_node("DequantizeLinear", [*gather.output, *constants], name)]
    return _embedded(
        trace, rows.expr, rows.table.proto.dims[1], Lookup(nodes, constants | {gather.input[0]: rows.table})
    )


def _block_quantised_embedding(trace: Trace, node: NodeProto, inputs: list[Any]) -> View | None:
    if not of_kinds(inputs, Expr, Ids, Expr, Expr | None):
        return None
    _check_ids(trace, inputs[1])
    matrix = embedding_table(trace.found, node)
    gather = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, attribute=node.attribute)
    gather.input[1] = trace.found.interface.input_ids
    return _embedded(trace, inputs[1].expr, matrix.inputs, Lookup([gather], {}, matrix))


HANDLERS: dict[str, Handler] = {
    "DequantizeLinear": _dequantised_embedding,
    "DynamicQuantizeLinear": _quantise,
    "DynamicQuantizeMatMul": _fused_integer_product,
    "Gather": _embedding,
    "GatherBlockQuantized": _block_quantised_embedding,
    "Gemm": _product,
    "MatMul": _product,
    "MatMulInteger": _integer_product,
    "MatMulIntegerToFloat": _fused_integer_product,
    "Mul": _rescale,
}
