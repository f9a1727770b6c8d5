"""Writes an ONNX graph whose weights go to disk as they arrive."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from ortgen._errors import ModelError
from ortgen.convert.arrays import strips

MICROSOFT = "com.microsoft"
_OPSETS = {"": 21, MICROSOFT: 1}
_IR_VERSION = 10
_ALIGNMENT = 64  # bytes; ONNX Runtime computes on the mapped file, and SIMD loads like a cache line


class GraphWriter:
    """Builds `path` and `path`.data. The graph is saved when the `with` block ends without an error."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data_name = f"{path.name}.data"
        self._data = path.with_name(self._data_name).open("wb")
        self._graph = ir.Graph([], [], nodes=[], opset_imports=_OPSETS, name="main_graph")
        self.metadata: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_empty = not self._data.tell()
        self._data.close()
        if is_empty:
            Path(self._data.name).unlink()
        if error is None:
            model = ir.Model(self._graph, ir_version=_IR_VERSION, producer_name="ortgen", metadata_props=self.metadata)
            ir.save(model, self._path)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> ir.Value:
        """Declare an input of the graph."""
        value = ir.Value(name=name, type=_tensor_type(dtype), shape=ir.Shape(shape))
        self._graph.inputs.append(value)
        return value

    def output(self, value: ir.Value, name: str, dtype: DTypeLike, shape: Sequence[int | str] | None = None) -> None:
        """Rename `value` and declare it an output of the graph."""
        value.name, value.type, value.shape = name, _tensor_type(dtype), None if shape is None else ir.Shape(shape)
        self._graph.outputs.append(value)

    def declare(self, value: ir.Value, dtype: DTypeLike, shape: Sequence[int | str]) -> ir.Value:
        """Record the type and shape of a value inside the graph."""
        value.type, value.shape = _tensor_type(dtype), ir.Shape(shape)
        return value

    def constant(self, values: float | Sequence[int], dtype: DTypeLike = np.int64) -> ir.Value:
        """A scalar or a short list, kept in the graph file, where shape inference can read it."""
        name = f"constant/{np.dtype(dtype).name}/{values}"
        if name not in self._graph.initializers:
            self._register(name, ir.tensor(np.array(values, dtype), name=name))
        return self._graph.initializers[name]

    def weight(self, name: str, array: NDArray[Any], dtype: DTypeLike) -> ir.Value:
        """Append `array` to the data file as `dtype`."""
        return self._append(name, [array], dtype, is_stack=False)

    def stack(self, name: str, arrays: Iterable[NDArray[Any]], dtype: DTypeLike) -> ir.Value:
        """`weight`, for a tensor that arrives in slices of its first axis."""
        return self._append(name, arrays, dtype, is_stack=True)

    def borrow(self, weight: ir.Value) -> ir.Value:
        """A weight of another graph in the same folder, which stays in that graph's data file."""
        assert weight.name and weight.const_value is not None
        return self._register(weight.name, weight.const_value)

    def node(self, op: str, name: str, *inputs: ir.Value | None, domain: str = "", **attributes: Any) -> ir.Value:
        """Append a node with one output."""
        return self.nodes(op, name, inputs, [True], domain=domain, **attributes)[0]

    def nodes(
        self,
        op: str,
        name: str,
        inputs: Sequence[ir.Value | None],
        wanted: Sequence[bool],
        *,
        domain: str = "",
        **attributes: Any,
    ) -> list[ir.Value]:
        """Append a node with several outputs, and return those that are `wanted`."""
        node = ir.node(op, inputs, attributes, domain=domain, num_outputs=len(wanted), name=f"{name}/{op}")
        self._graph.append(node)
        for index, output in enumerate(node.outputs):
            output.name = f"{node.name}/output_{index}" if wanted[index] else ""
        return [output for output in node.outputs if output.name]

    def cast(self, name: str, x: ir.Value, dtype: DTypeLike) -> ir.Value:
        return self.node("Cast", name, x, to=ir.DataType.from_numpy(np.dtype(dtype)))

    def size(self, name: str, tensor: ir.Value, axis: int) -> ir.Value:
        """tensor.shape[axis], as a scalar."""
        return self.node("Gather", name, self.node("Shape", name, tensor), self.constant(axis))

    def arange(self, name: str, start: ir.Value, stop: ir.Value) -> ir.Value:
        return self.node("Range", name, start, stop, self.constant(1))

    def choose(
        self, name: str, condition: ir.Value, if_true: Sequence[ir.Value], if_false: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """One of two lists of weights, chosen when the graph runs."""
        branches = {"then_branch": _branch(f"{name}/then", if_true), "else_branch": _branch(f"{name}/else", if_false)}
        return self.nodes("If", name, [condition], [True] * len(if_true), domain="", **branches)

    def _append(self, name: str, arrays: Iterable[NDArray[Any]], dtype: DTypeLike, *, is_stack: bool) -> ir.Value:
        self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
        offset, shapes = self._data.tell(), []
        for array in arrays:
            shapes.append(array.shape)
            for rows in strips(array):
                self._data.write(_narrow(name, array[rows], dtype).data)
        shape = ir.Shape([len(shapes), *shapes[0]] if is_stack else shapes[0])
        length, element = self._data.tell() - offset, _tensor_type(dtype).dtype
        return self._register(name, ir.ExternalTensor(self._data_name, offset, length, element, shape=shape, name=name))

    def _register(self, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        shape = ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value


def _tensor_type(dtype: DTypeLike) -> ir.TensorType:
    return ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))


def _narrow(name: str, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        narrowed = np.ascontiguousarray(values, dtype=dtype)
    if narrowed.dtype == np.float16 and np.isinf(narrowed).any():
        largest = float(np.abs(values).max())
        raise ModelError(
            f"{name} holds {largest:g}, and fp16 ends at 65504: use another precision, which for a GPU means fp32"
        )
    return narrowed


def _branch(name: str, values: Sequence[ir.Value]) -> ir.Graph:
    outputs = [ir.Value(name=f"{name}/{index}", type=value.type) for index, value in enumerate(values)]
    nodes = [
        ir.node("Identity", [value], outputs=[output], name=f"{output.name}/Identity")
        for value, output in zip(values, outputs, strict=True)
    ]
    return ir.Graph([], outputs, nodes=nodes, name=name)
