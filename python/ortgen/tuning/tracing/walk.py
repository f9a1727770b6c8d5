"""Going through a graph's nodes in order, and giving each tensor its term."""

from collections import defaultdict
from typing import Any

import numpy as np

from ortgen.graph.graph import Constant, Graph, is_one_of
from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.nodes import Unsupported, attributes, describe
from ortgen.tuning.tracing import attention, fused_attention, heads, products, rowwise
from ortgen.tuning.tracing.arrays import OPERATORS
from ortgen.tuning.tracing.expressions import EVALUATION_ERRORS, Expr
from ortgen.tuning.tracing.trace import Handler, Opaque, Term, Trace, View

HANDLERS: dict[str, list[Handler]] = defaultdict(list)
"""For nodes that read a Term. The first handler that gives a result has the node."""
for _module in (heads, rowwise, products, attention, fused_attention):
    for _name, _handler in _module.HANDLERS.items():
        HANDLERS[_name].append(_handler)

TRACED = {*HANDLERS, "Identity"}

_LISTED_CONSTANTS = {
    "value_int": ("i", np.int64),
    "value_ints": ("ints", np.int64),
    "value_float": ("f", np.float32),
    "value_floats": ("floats", np.float32),
}


def walk(trace: Trace, graph: Graph) -> None:
    """The terms of the graph's inputs must be set. Nothing is raised: `term` does that for what is needed."""
    terms = trace.terms
    for name, constant in graph.constants.items():
        if not constant.replaceable:
            terms[name] = trace.given.get(name) or trace.pool.constant(constant)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.op_type == "Constant" and node.output and node.output[0] in graph.constants:
                continue
            inputs = [terms.get(name) or _unknown(name) if name else None for name in node.input]
            failure = next((item for item in inputs if isinstance(item, Unsupported)), None)
            results = [failure] * len(node.output) if failure else _results(trace, graph, node, inputs)
            for name, result in zip(node.output, results, strict=False):
                terms[name] = trace.given.get(name) or result or _unknown(name)


def term(trace: Trace, name: str) -> Term | Expr:
    """Raises the first obstacle on the way to the tensor."""
    found = trace.terms.get(name) or _unknown(name)
    if isinstance(found, Unsupported):
        raise found
    return found


def _unknown(name: str) -> Unsupported:
    return Unsupported(f"{name!r} is not understood")


def _results(trace: Trace, graph: Graph, node: NodeProto, inputs: list[Any]) -> list[Any]:
    try:
        results = _follow(trace, graph, node, inputs) if is_one_of(node, node.op_type) else None
        if results is not None:
            return results if isinstance(results, list) else [results]
        reason = "has no tuned form"
    except Unsupported as error:
        reason = str(error)
    except EVALUATION_ERRORS:
        reason = "has inputs of the wrong shapes or types"
    # Handlers say what is wrong with their node, and leave naming it to us.
    has_subject = reason.startswith(("the ", "a ", "'"))
    return [Unsupported(reason if has_subject else f"{describe(node)} {reason}")] * len(node.output)


def _follow(trace: Trace, graph: Graph, node: NodeProto, inputs: list[Any]) -> Any:
    op, pool = node.op_type, trace.pool
    if op == "Identity" or (op == "Dropout" and not any(inputs[2:])):
        return inputs[0]
    if op in ("Shape", "Size") and isinstance(inputs[0], Term):
        return rowwise.applied(trace, node, [inputs[0].expr])
    if opaque := next((item for item in inputs if isinstance(item, Opaque)), None):
        raise Unsupported(f"the graph reads {opaque.name!r} for each token")
    if op == "FusedMatMul":
        return _fused_product(trace, graph, node, inputs)
    if any(isinstance(item, Term) for item in inputs):
        return next(filter(None, (handler(trace, node, inputs) for handler in HANDLERS.get(op, ()))), None)
    if op == "Constant":
        field, dtype = _LISTED_CONSTANTS[node.attribute[0].name]
        return pool.array(np.array(getattr(node.attribute[0], field), dtype))
    if op == "ConstantOfShape":
        value = pool.constant(Constant(node.attribute[0].t)) if node.attribute else pool.array(np.float32(0))
        return pool.apply("Expand", pool.apply("Squeeze", value), inputs[0])
    if op == "If":
        if (condition := pool.scalar(inputs[0])) is None:
            raise Unsupported("takes a branch that depends on the input")
        branch = graph.branch(node, "then_branch" if condition else "else_branch")
        walk(trace, branch)
        return [trace.terms.get(output.name) for output in branch.proto.output]
    return rowwise.applied(trace, node, inputs) if op in OPERATORS else None


def _fused_product(trace: Trace, graph: Graph, node: NodeProto, inputs: list[Any]) -> Any:
    """ONNX Runtime's optimiser folds transposes and a scale into a MatMul. This takes them out again."""
    form = attributes(node, alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)

    def step(op_type: str, *operands: Any) -> Any:
        plain = NodeProto(op_type=op_type, name=node.name, output=node.output)
        return _follow(trace, graph, plain, list(operands)) if all(operands) else None

    def transposed(item: Any, side: str) -> Any:
        rank = len(trace.shape(item if isinstance(item, Expr) else item.expr)) if form[f"transBatch{side}"] else 0
        moves = [("Transpose", {"perm": (*range(1, rank - 1), 0, rank - 1)})] if rank else []
        for op, options in moves + [("swap of axes", {})] * form[f"trans{side}"]:
            if not isinstance(item, View | Expr):
                return None
            item = trace.move(item, op, **options) if isinstance(item, View) else trace.pool.apply(op, item, **options)
        return item

    product = step("MatMul", *map(transposed, inputs, "AB"))
    return product if form["alpha"] == 1 else step("Mul", product, trace.pool.array(np.float32(form["alpha"])))
