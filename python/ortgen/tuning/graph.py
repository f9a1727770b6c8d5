"""Looking things up in an ONNX graph, reading its constants, and replacing its nodes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.graph.onnx_messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    attribute_value,
    inline_values,
    numpy_type,
)

DOMAIN = "ortgen"


class Unsupported(Exception):
    """A part of a graph that has no tuned form. The message completes "because ..."."""


def describe(node: NodeProto) -> str:
    return f"the {node.op_type} node {node.name or ', '.join(node.output[:1])!r}"


def is_one_of(node: NodeProto, *op_types: str) -> bool:
    """In another domain, a name may mean anything."""
    return node.op_type in op_types and node.domain in ("", "ai.onnx", "com.microsoft")


def attributes(node: NodeProto, **defaults: Any) -> dict[str, Any]:
    """The node's attributes. One that `defaults` does not name might change the result, so it is refused."""
    found = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    for name, value in found.items():
        if name not in defaults or not isinstance(value, type(defaults[name])):
            raise Unsupported(f"{describe(node)} sets {name}")
    return defaults | found


def inputs(node: NodeProto, count: int) -> list[str]:
    """The first `count` inputs, with "" for absent ones. Any more are refused."""
    if any(node.input[count:]):
        raise Unsupported(f"{describe(node)} has more than {count} inputs")
    return [*node.input, *[""] * count][:count]


def names_read(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and all that its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from (output.name for output in attribute.g.output)
            for inner in attribute.g.node:
                yield from names_read(inner)


def _is_copy(node: NodeProto) -> bool:
    return is_one_of(node, "Identity") and len(node.input) == len(node.output) == 1


def _constant_nodes(graph: GraphProto) -> dict[str, TensorProto]:
    return {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.output and [item.name for item in node.attribute] == ["value"]
    }


class Graph:
    """A model's main graph."""

    def __init__(self, model: ModelProto, folder: Path) -> None:
        self.model = model
        self.proto = model.graph
        self._folder = folder
        self._producers = {name: node for node in self.proto.node for name in node.output if name}
        # An initializer that is also an input is only a default: adapters replace it.
        fed = {value.name for value in self.proto.input}
        self._constants = {tensor.name: tensor for tensor in self.proto.initializer if tensor.name not in fed}
        self._constants.update(_constant_nodes(self.proto))

    def producer(self, name: str, *op_types: str) -> NodeProto | None:
        """The node that computes `name`, if it has an input and is of one of these types."""
        node = self._producers.get(name)
        return node if node is not None and is_one_of(node, *op_types) and node.input else None

    def source(self, name: str, *op_types: str) -> str:
        """What `name` is computed from, going back through nodes of these types."""
        for _ in self._producers:  # Bounded, in case of a cycle.
            if (node := self.producer(name, *op_types)) is None:
                break
            name = node.input[0]
        return name

    def is_row_constant(self, name: str) -> bool:
        """Whether `name` is a constant scalar or vector."""
        return name in self._constants and len(self._constants[name].dims) <= 1

    def constant(self, name: str, data_type: int = TensorProto.FLOAT) -> TensorProto:
        tensor = self._constants.get(name)
        if tensor is None or tensor.data_type != data_type:
            raise Unsupported(f"{name!r} is not a {numpy_type(data_type)} constant")
        return tensor

    def element_type(self, name: str) -> int:
        return self._constants[name].data_type if name in self._constants else TensorProto.UNDEFINED

    def shape(self, name: str) -> list[int]:
        """The shape of a constant, or of one that is reshaped."""
        node = self.producer(name, "Reshape")
        source = name if node is None else node.input[0]
        if source not in self._constants:
            raise Unsupported(f"{name!r} is not a constant")
        dims = list(self._constants[source].dims)
        shape = dims if node is None else self.integers(inputs(node, 2)[1])
        if shape.count(-1) == 1 and 0 not in shape:
            shape[shape.index(-1)] = math.prod(dims) // -math.prod(shape)
        if min(shape, default=1) < 1 or math.prod(shape) != math.prod(dims):
            raise Unsupported(f"the shape of {name!r} is not plain")
        return shape

    def branch_constants(self, choice: NodeProto, name: str) -> list[str]:
        """What one branch of an If node returns, under names that `constant` then knows if they are constants."""
        branch = next((item.g for item in choice.attribute if item.name == name), GraphProto())
        own = {tensor.name: tensor for tensor in branch.initializer} | _constant_nodes(branch)
        copies = {node.output[0]: node.input[0] for node in branch.node if _is_copy(node)}
        prefix = f"{choice.output[0]}/{name}/"
        self._constants.update({prefix + inner: tensor for inner, tensor in own.items()})
        returned = (copies.get(output.name, output.name) for output in branch.output)
        return [prefix + inner if inner in own else inner for inner in returned]

    def floats(self, name: str) -> NDArray[np.float32]:
        return self.read(self.constant(name))

    def integers(self, name: str) -> list[int]:
        tensor = self._constants.get(name)
        if tensor is None or tensor.data_type not in (TensorProto.INT32, TensorProto.INT64):
            raise Unsupported(f"{name!r} is not an integer constant")
        return [int(value) for value in self.read(tensor).flat]

    def read(self, tensor: TensorProto) -> NDArray[Any]:
        """The tensor's values. External data is read, not mapped, so that dropping the array frees it."""
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            if tensor.data_location != TensorProto.EXTERNAL:
                return inline_values(tensor)
            where = {entry.key: entry.value for entry in tensor.external_data}
            dtype = numpy_type(tensor.data_type)
            path, offset, count = self._folder / where["location"], int(where.get("offset", 0)), math.prod(tensor.dims)
            if offset + count * dtype.itemsize > path.stat().st_size:
                raise ValueError(f"{path} is too short")
            return np.fromfile(path, dtype, count, offset=offset).reshape(tensor.dims)
        except (OSError, KeyError, ValueError, OverflowError) as error:
            raise ModelError(f"cannot read the tensor {tensor.name!r}: {error}") from error

    def replace_nodes(self, nodes: Sequence[NodeProto], new_inputs: Iterable[ValueInfoProto] = ()) -> None:
        """Keep those of `nodes`, and of the initializers, that the outputs need. This ends the object's use."""
        needed = {output.name for output in self.proto.output}
        kept: list[NodeProto] = []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(name for name in names_read(node) if name)
        del self.proto.node[:]
        self.proto.node.extend(reversed(kept))
        self.proto.input.extend(new_inputs)
        needed.update(value.name for value in self.proto.input)
        for index in reversed(range(len(self.proto.initializer))):
            if self.proto.initializer[index].name not in needed:
                del self.proto.initializer[index]
        self.model.opset_import.add(domain=DOMAIN, version=1)
