"""ONNX's protobuf classes, and the few helpers that loading needs.

Importing the onnx package takes about a second, several times as long as loading a small model; most of it goes on
registering number formats with NumPy. So this runs only the package's generated module. The classes are the same ones.
"""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray


def _generated_module() -> ModuleType:
    package = importlib.util.find_spec("onnx")
    if package is not None and package.origin is not None:
        path = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
        if path.is_file() and spec is not None and spec.loader is not None:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")


if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    _module = _generated_module()
    AttributeProto, GraphProto, ModelProto = _module.AttributeProto, _module.GraphProto, _module.ModelProto
    NodeProto, TensorProto, ValueInfoProto = _module.NodeProto, _module.TensorProto, _module.ValueInfoProto

# NumPy's type, and the field that holds the values when raw_data does not.
_TYPES: dict[int, tuple[type[np.generic], str]] = {
    TensorProto.FLOAT: (np.float32, "float_data"),
    TensorProto.UINT8: (np.uint8, "int32_data"),
    TensorProto.INT32: (np.int32, "int32_data"),
    TensorProto.INT64: (np.int64, "int64_data"),
}


def numpy_type(data_type: int) -> np.dtype[Any]:
    """Raises KeyError unless the type is float32, uint8, int32 or int64."""
    return np.dtype(_TYPES[data_type][0])


def inline_values(tensor: TensorProto) -> NDArray[Any]:
    """The values of a tensor that is not external. Raises KeyError or ValueError if its type or size is off."""
    dtype, field = _TYPES[tensor.data_type]
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype).reshape(tensor.dims)
    return np.array(getattr(tensor, field)).astype(dtype).reshape(tensor.dims)


def attribute_value(attribute: AttributeProto) -> Any:
    """An int, a float, bytes or a list of ints; None for other kinds."""
    kinds: dict[int, object] = {
        AttributeProto.INT: attribute.i,
        AttributeProto.FLOAT: attribute.f,
        AttributeProto.STRING: attribute.s,
        AttributeProto.INTS: list(attribute.ints),
    }
    return kinds.get(attribute.type)


def make_node(op_type: str, inputs: Sequence[str], output: str, domain: str = "", **integers: int) -> NodeProto:
    """A node named after its output."""
    attributes = [AttributeProto(name=name, type=AttributeProto.INT, i=value) for name, value in integers.items()]
    return NodeProto(op_type=op_type, input=inputs, output=[output], name=output, domain=domain, attribute=attributes)


def declare(name: str, data_type: int, shape: Sequence[int | None]) -> ValueInfoProto:
    """A graph's input or output. None is a free size."""
    value = ValueInfoProto(name=name)
    value.type.tensor_type.elem_type = data_type
    for size in shape:
        value.type.tensor_type.shape.dim.add(dim_value=size)
    return value


__all__ = ["AttributeProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]
__all__ += ["attribute_value", "declare", "inline_values", "make_node", "numpy_type"]
