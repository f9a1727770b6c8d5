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

# NumPy's type, and the field that holds the values when raw_data does not.
_TYPES: dict[int, tuple[type[np.generic], str]] = {
    TensorProto.FLOAT: (np.float32, "float_data"),
    TensorProto.UINT8: (np.uint8, "int32_data"),
    TensorProto.INT32: (np.int32, "int32_data"),
    TensorProto.INT64: (np.int64, "int64_data"),
}
_SCALARS: dict[int, str] = {AttributeProto.INT: "i", AttributeProto.FLOAT: "f", AttributeProto.STRING: "s"}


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


def declare(name: str, data_type: int, shape: Sequence[int | None]) -> ValueInfoProto:
    """A graph's input or output. None is a free size."""
    value = ValueInfoProto(name=name)
    value.type.tensor_type.elem_type = data_type
    for size in shape:
        value.type.tensor_type.shape.dim.add(dim_value=size)
    return value


__all__ = ["AttributeProto", "GraphProto", "ModelProto", "NodeProto", "TensorProto", "ValueInfoProto"]
__all__ += ["attribute_value", "declare", "inline_values", "make_node", "numpy_type"]
