"""Reading a node's attributes, inputs and constants, and refusing what is not understood."""

import math
from typing import Any

from ortgen.graph.graph import Constant
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, attribute_values, numpy_type


class Unsupported(Exception):
    """A part of a graph that has no tuned form. The message completes "because ..."."""


def describe(node: NodeProto) -> str:
    return f"the {node.op_type} node {node.name or ', '.join(node.output[:1])!r}"


def attributes(node: NodeProto, **defaults: Any) -> dict[str, Any]:
    """The node's attributes. One that `defaults` does not name might change the result, so it is refused."""
    found = attribute_values(node)
    for name, value in found.items():
        known = name in defaults and isinstance(value, type(defaults[name]))
        if not known or (isinstance(value, float) and not math.isfinite(value)):
            raise Unsupported(f"{describe(node)} sets {name}")
    return defaults | found


def options(node: NodeProto) -> dict[str, Any]:
    """All the node's attributes, as values that can be hashed."""
    found = attribute_values(node)
    if None in found.values():
        raise Unsupported(f"{describe(node)} has an attribute of an unknown kind")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in found.items()}


def inputs(node: NodeProto, count: int) -> list[str]:
    """The first `count` inputs, with "" for absent ones. Any more are refused."""
    if any(node.input[count:]):
        raise Unsupported(f"{describe(node)} has more than {count} inputs")
    return [*node.input, *[""] * count][:count]


def find_constant(file: GraphFile, name: str) -> Constant | None:
    """The constant called `name`, unless there is none or an adapter may replace it."""
    found = file.graph.constants.get(name)
    return found if found and not found.replaceable else None


def constant(file: GraphFile, name: str, *data_types: int) -> Constant:
    """The constant called `name`. If types are given, it must be of one of them."""
    found = find_constant(file, name)
    if found is None or (data_types and found.proto.data_type not in data_types):
        kind = f"{numpy_type(data_types[0])} " if len(data_types) == 1 else ""
        raise Unsupported(f"{name!r} is not a {kind}constant")
    return found


def integers(file: GraphFile, name: str) -> list[int]:
    found = find_constant(file, name)
    if found is None or found.proto.data_type not in (TensorProto.INT32, TensorProto.INT64):
        raise Unsupported(f"{name!r} is not an integer constant")
    return [int(value) for value in found.read(file.path.parent).flat]


def constant_shape(file: GraphFile, name: str) -> list[int]:
    """The shape of a constant, or of one that is reshaped."""
    node = file.graph.producer(name, "Reshape")
    dims = list(constant(file, name if node is None else node.input[0]).proto.dims)
    shape = dims if node is None else integers(file, inputs(node, 2)[1])
    if shape.count(-1) == 1 and 0 not in shape:
        shape[shape.index(-1)] = math.prod(dims) // -math.prod(shape)
    if min(shape, default=1) < 1 or math.prod(shape) != math.prod(dims):
        raise Unsupported(f"the shape of {name!r} is not plain")
    return shape
