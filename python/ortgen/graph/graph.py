"""An ONNX graph, indexed: what computes each name, what reads it, and which names are constants."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.graph.onnx_messages import AttributeProto, GraphProto, NodeProto, TensorProto, inline_values, numpy_type

# Exporters wrap lengths and positions in these, which change a type or a shape but no number.
KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def is_one_of(node: NodeProto, *op_types: str) -> bool:
    """In another domain, a name may mean anything."""
    return node.op_type in op_types and node.domain in ("", "ai.onnx", "com.microsoft")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def names_read(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and all that its subgraphs read."""
    yield from node.input
    for subgraph in subgraphs(node) if node.attribute else ():
        yield from (output.name for output in subgraph.output)
        for inner in subgraph.node:
            yield from names_read(inner)


def reachable(starts: Iterable[str], successors: Callable[[str], Iterable[str]]) -> list[str]:
    """`starts` and the names that they lead to, each once, depth first."""
    seen, pending = dict[str, None](), list(starts)
    while pending:
        if (name := pending.pop()) not in seen:
            seen[name] = None
            pending += successors(name)
    return list(seen)


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor of the file, not read yet. A graph has one such object for each, so they compare by identity."""

    proto: TensorProto
    replaceable: bool = False
    """An initializer that is also an input is only a default: adapters replace it."""

    def read(self, folder: Path) -> NDArray[Any]:
        """The values. External data, in `folder`, is read and not mapped, so that dropping the array frees it."""
        tensor = self.proto
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            if tensor.data_location != TensorProto.EXTERNAL:
                return inline_values(tensor)
            where = {entry.key: entry.value for entry in tensor.external_data}
            dtype = numpy_type(tensor.data_type)
            offset, size = int(where.get("offset", 0)), math.prod(tensor.dims) * dtype.itemsize
            # Pathlib and np.fromfile would take longer than reading a small tensor does.
            with open(os.path.join(folder, where["location"]), "rb") as file:  # noqa: PTH118, PTH123
                if offset + size > file.seek(0, os.SEEK_END):
                    raise ValueError(f"{file.name} is too short")
                file.seek(offset)
                return np.frombuffer(file.read(size), dtype).reshape(tensor.dims)
        except (OSError, KeyError, ValueError, OverflowError) as error:
            raise ModelError(f"cannot read the tensor {tensor.name!r}: {error}") from error


class Graph:
    """A model's main graph, or a branch inside `outer`.

    Change the nodes through `splice`, and end with `commit`.
    """

    def __init__(self, proto: GraphProto, outer: "Graph | None" = None) -> None:
        self.proto = proto
        self.outer = outer
        self.nodes = list(proto.node)
        self._branches: dict[tuple[str, str], Graph] = {}
        self._producers = self._index_producers()
        self._readers: dict[str, list[NodeProto]] | None = None

    @cached_property
    def constants(self) -> dict[str, Constant]:
        """The initializers, and the results of Constant nodes."""
        fed = {value.name for value in self.proto.input}
        found = {tensor.name: Constant(tensor, tensor.name in fed) for tensor in self.proto.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.output and [item.name for item in node.attribute] == ["value"]:
                found[node.output[0]] = Constant(node.attribute[0].t)
        return found

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self.proto.output]

    def readers(self, name: str) -> list[NodeProto]:
        """The nodes that read `name`, once for each time that they or their subgraphs do."""
        if self._readers is None:
            self._readers = defaultdict(list)
            for node in self.nodes:
                for read in names_read(node):
                    self._readers[read].append(node)
        return self._readers.get(name, [])

    def producer(self, name: str, *op_types: str) -> NodeProto | None:
        """The node that computes `name`. If types are given, it must be of one of them, and have an input."""
        node = self._producers.get(name)
        return node if node is None or not op_types or (is_one_of(node, *op_types) and node.input) else None

    def operands(self, name: str) -> Iterable[str]:
        """What the node that computes `name` reads. Empty if no node does."""
        return names_read(self._producers[name]) if name in self._producers else ()

    def source(self, name: str, *op_types: str) -> str:
        """What `name` is computed from, going back through nodes of these types."""
        for _ in self.nodes:  # Bounded, in case of a cycle.
            if (node := self.producer(name, *op_types)) is None:
                break
            name = node.input[0]
        return name

    def branch(self, node: NodeProto, attribute: str) -> "Graph":
        """A subgraph of one of this graph's nodes. It is empty if the node has none of that name."""
        key = (node.output[0], attribute)
        if key not in self._branches:
            proto = next((item.g for item in node.attribute if item.name == attribute), GraphProto())
            self._branches[key] = Graph(proto, self)
        return self._branches[key]

    def splice(self, replacements: Mapping[str, Sequence[NodeProto]]) -> None:
        """Put nodes in place of the one that computes each name. Those of a new name go last: ONNX Runtime sorts."""
        by_node = {id(self._producers[name]): nodes for name, nodes in replacements.items() if name in self._producers}
        self.nodes = [new for node in self.nodes for new in by_node.get(id(node), [node])]
        self.nodes += (new for name, nodes in replacements.items() if name not in self._producers for new in nodes)
        self._producers, self._readers = self._index_producers(), None

    def clear_declarations(self) -> None:
        """Forget the inputs, the outputs and the shapes between them, for an edit that declares its own."""
        for declared in (self.proto.input, self.proto.output, self.proto.value_info):
            del declared[:]

    def commit(self) -> None:
        """Write to `proto` the nodes, and keep the initializers, that its outputs need. This ends the object's use."""
        needed = set(reachable(self.output_names, self.operands)) - {""}
        kept = [node for node in self.nodes if not needed.isdisjoint(node.output)]
        del self.proto.node[:]
        self.proto.node.extend(kept)
        needed.update(value.name for value in self.proto.input)
        for index in reversed(range(len(self.proto.initializer))):
            if self.proto.initializer[index].name not in needed:
                del self.proto.initializer[index]

    def _index_producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}
