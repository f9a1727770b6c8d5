"""The NumPy operators, by which masks and positions are judged, agree with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from ortgen.tuning.tracing.arrays import OPERATORS, SHAPES_ONLY, SMOOTH, blank

X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4)).astype(np.float32)
ROW, SIGNED, FLAGS = X[1, 1], np.array([-7, 7, -1, 6]), np.array([True, False, True, False])
UNARY = ("Abs", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Sigmoid", "Sin", "Size", "Sqrt", "Tanh")
BINARY = ("Add", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul", "Pow", "Sub")
CASES = [
    *((op, [X], {}) for op in UNARY),
    *((op, [X, ROW], {}) for op in BINARY),
    *((op, [FLAGS, FLAGS[:, None]], {}) for op in ("And", "Or")),
    *((f"Reduce{op}", [X, [0, -1]], {"keepdims": 0}) for op in ("Max", "Mean", "Min", "Prod", "Sum")),
    ("ReduceMean", [X, [-1]], {}),
    ("ReduceSum", [X], {"noop_with_empty_axes": 1}),
    ("Cast", [-X], {"to": onnx.TensorProto.INT64}),
    ("CastLike", [SIGNED, X], {}),
    ("Clip", [X, np.float32(1), np.float32(1.5)], {}),
    ("Concat", [X, X[:, :1]], {"axis": -2}),
    ("CumSum", [X, 1], {}),
    ("CumSum", [X, -1], {"exclusive": 1, "reverse": 1}),
    ("DequantizeLinear", [(X * 100).astype(np.uint8), ROW[:3], np.uint8([1, 2, 200])], {}),
    ("Div", [SIGNED, [[2], [-2]]], {}),
    ("Einsum", [ROW, ROW[:3]], {"equation": b"i,j->ij"}),
    ("Expand", [X[:, :1], [2, 1, 3, 1]], {}),
    ("Flatten", [X], {"axis": -1}),
    ("Gather", [X, [[0, -1]]], {"axis": -2}),
    ("GatherND", [X, [[1, 2], [0, -1]]], {}),
    ("MatMul", [X, X[0].T], {}),
    ("MatMul", [X[..., :1], ROW[None]], {}),
    ("Mod", [SIGNED, [[3], [-3]]], {}),
    ("Mod", [SIGNED, [[3], [-3]]], {"fmod": 1}),
    ("Not", [FLAGS], {}),
    ("Range", [9, 2, -3], {}),
    ("Reshape", [X, [0, -1, 2]], {}),
    ("ScatterND", [X, [[1, 2], [0, 0]], -X[0, :2]], {}),
    ("Shape", [X], {"start": -2}),
    ("Slice", [X, [-1, 1], [-(2**63), 2**63 - 1], [2, 1], [-2, 1]], {}),
    ("Split", [X], {"axis": 1, "num_outputs": 2}),
    ("Split", [X, [1, 3]], {"axis": -1}),
    ("Squeeze", [X[:1, :1]], {}),
    ("Tile", [X, [1, 2, 3]], {}),
    ("Transpose", [X], {"perm": [1, 2, 0]}),
    ("Trilu", [X, -1], {}),
    ("Trilu", [X], {"upper": 0}),
    ("Unsqueeze", [X, [-1, 1]], {}),
    ("Where", [FLAGS, X, -ROW], {}),
]


def test_every_operator_has_a_case():
    assert {op for op, _, _ in CASES} == {op for op in OPERATORS if " " not in op}


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[op for op, _, _ in CASES])
def test_an_operator(op, operands, attributes):
    arrays, parts = [np.asarray(operand) for operand in operands], 2 if op == "Split" else 1
    constants = [numpy_helper.from_array(array, f"x{index}") for index, array in enumerate(arrays)]
    node = helper.make_node(op, [item.name for item in constants], ["y", "z"][:parts], **attributes)
    graph = helper.make_graph([node], op, [], [helper.make_empty_tensor_value_info(node.output[-1])], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})

    options = attributes | ({"part": 1, "parts": parts} if op == "Split" else {})
    found = np.asarray(OPERATORS[op](*arrays, **options))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    if op in SMOOTH or SHAPES_ONLY[op] is not OPERATORS[op]:
        assert SHAPES_ONLY[op](blank(arrays[0].shape), *arrays[1:], **options).shape == expected.shape


@pytest.mark.parametrize(
    ("op", "operands"),
    [("Range", [0, 2**40, 1]), ("Tile", [X, [2**20] * 3]), ("Add", [blank((2**20, 1)), blank((2**20,))])],
)
def test_a_file_cannot_make_us_allocate_without_limit(op, operands):
    with pytest.raises(ValueError, match="too large"):
        OPERATORS[op](*map(np.asarray, operands))
