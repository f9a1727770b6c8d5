"""ONNX's protobuf classes, and the few helpers that loading needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ortgen.graph.onnx_schema import message_class

if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    AttributeProto, GraphProto, ModelProto = map(message_class, ("AttributeProto", "GraphProto", "ModelProto"))
    NodeProto, TensorProto, ValueInfoProto = map(message_class, ("NodeProto", "TensorProto", "ValueInfoProto"))

# NumPy's name for each type, and the field that holds the values when raw_data does not.
_TYPES: dict[int, tuple[str, str]] = {
    TensorProto.FLOAT: ("float32", "float_data"),
    TensorProto.DOUBLE: ("float64", "double_data"),
    TensorProto.FLOAT16: ("float16", "int32_data"),
    TensorProto.BFLOAT16: ("bfloat16", "int32_data"),
    TensorProto.BOOL: ("bool", "int32_data"),
    TensorProto.INT8: ("int8", "int32_data"),
    TensorProto.UINT8: ("uint8", "int32_data"),
    TensorProto.INT32: ("int32", "int32_data"),
    TensorProto.INT64: ("int64", "int64_data"),
}
_SCALARS: dict[int, str] = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s"}


def numpy_type(data_type: int) -> np.dtype[Any]:
    """Raises KeyError for a type that loading never reads."""
    if data_type == TensorProto.BFLOAT16:
        import ml_dtypes  # Few graphs need it, and it takes time to import.

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(_TYPES[data_type][0])


def onnx_type(dtype: np.dtype[Any]) -> int:
    """The reverse of `numpy_type`."""
    return {name: number for number, (name, _) in _TYPES.items()}[dtype.name]


def inline_values(tensor: TensorProto) -> NDArray[Any]:
    """The values of a tensor that is not external. Raises KeyError or ValueError if its type or size is off."""
    dtype = numpy_type(tensor.data_type)
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, dtype).reshape(tensor.dims)
    listed = np.array(getattr(tensor, _TYPES[tensor.data_type][1]))
    if tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16):  # These are listed as their bits.
        return listed.astype(np.uint16).view(dtype).reshape(tensor.dims)
    return listed.astype(dtype).reshape(tensor.dims)


def attribute_values(node: NodeProto) -> dict[str, Any]:
    """By name. Each is an int, a float, bytes or a list of ints; None for other kinds."""
    return {attribute.name: _attribute_value(attribute) for attribute in node.attribute}


def _attribute_value(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.INTS:
        return list(attribute.ints)
    return getattr(attribute, _SCALARS[attribute.type]) if attribute.type in _SCALARS else None


def make_node(op_type: str, inputs: Sequence[str], output: str, domain: str = "", **numbers: float) -> NodeProto:
    """A node named after its output. Each attribute is an INT or a FLOAT, by its value's type."""
    attributes = [
        AttributeProto(name=name, type=AttributeProto.INT, i=value)
        if isinstance(value, int)
        else AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
        for name, value in numbers.items()
    ]
    return NodeProto(op_type=op_type, input=inputs, output=[output], name=output, domain=domain, attribute=attributes)


def declare(name: str, data_type: int, shape: Sequence[int | str | None]) -> ValueInfoProto:
    """A value's type and shape. None is a free size, and so is a name, which is the same size wherever it stands."""
    value = ValueInfoProto(name=name)
    value.type.tensor_type.elem_type = data_type
    for size in shape:
        value.type.tensor_type.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})
    return value


__all__ = ["AttributeProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]
__all__ += ["attribute_values", "declare", "inline_values", "make_node", "numpy_type", "onnx_type"]
