"""What all operations share, and the list into which a graph is translated."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ortgen.graph.graph import Constant
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto
from ortgen.graph.precision import precision_of
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported, constant

TOKENS = "ortgen.tokens"
"""The rows of a value that comes from an embedding, whose tensor is [batch, sequence, width] or [tokens, width]."""


@dataclass(frozen=True, eq=False)
class Operation:
    """Makes one [rows, width] matrix, a value, from the values that `reads` names."""

    width: int
    reads: tuple[str, ...]
    has_kernel: ClassVar[bool] = True
    """If not, the one operation that may read it absorbs it."""


Operations = dict[str, Operation]
"""By the name of the result, in the order they run. A name that is in the graph too means the same tensor."""


@dataclass(frozen=True, eq=False)
class Input(Operation):
    """A value that ONNX Runtime computes."""


@dataclass(frozen=True)
class ConstantRow:
    """A float constant of the file, as a vector of `width`."""

    source: Constant
    width: int
    reciprocal: bool = False

    def read(self, folder: Path) -> NDArray[np.float32]:
        row = np.full(self.width, self.source.read(folder).reshape(-1), np.float32)
        if not self.reciprocal:
            return row
        with np.errstate(divide="ignore"):
            return np.reciprocal(row)


def needed_for(operations: Operations, results: Iterable[str]) -> Operations:
    """The operations that `results` depend on."""
    needed = set(results)
    for name in reversed(operations):
        if name in needed:
            needed.update(operations[name].reads)
    return {name: operation for name, operation in operations.items() if name in needed}


class Translation:
    """The operations found so far in a graph, and what is known of their tensors' shapes."""

    def __init__(self, file: GraphFile, interface: Interface) -> None:
        self.file = file
        self.interface = interface
        self.operations: Operations = {}
        self.rank = 2 if len(file.facts.inputs.get(interface.input_ids, ())) == 1 else 3  # Of a value with TOKENS.
        # TOKENS, or the Input that a value descends from. Values with the same rows differ only in their last axis.
        self.rows: dict[str, str] = {}
        self.head_sizes: dict[str, int] = {}  # Of the values whose tensors are reshaped to one head a row.

    @cached_property
    def is_mostly_4_bits(self) -> bool:
        return precision_of(self.file.model) == "int4"

    def define(self, name: str, operation: Operation, rows: str = TOKENS) -> str:
        """Add an operation. It has the rows of what it reads, and `rows` if it reads nothing."""
        if not name or name in self.operations:
            raise Unsupported(f"{name!r} is computed twice")
        found = {self.rows[read] for read in operation.reads} or {rows}
        if len(found) > 1:
            raise Unsupported(f"{name!r} is computed by broadcasting")
        self.operations[name], self.rows[name] = operation, found.pop()
        return name

    def value(self, name: str, *, per_token: bool = False, per_head: bool = False) -> str:
        """`name`, if an operation may read it. `per_token` demands TOKENS, and `per_head` allows one head a row."""
        is_value = name in self.operations and self.operations[name].has_kernel
        if not is_value or (per_token and self.rows[name] != TOKENS) or (name in self.head_sizes and not per_head):
            raise Unsupported(f"{name!r} is not one row of activations a token")
        return name

    def width(self, name: str) -> int:
        return self.operations[self.value(name, per_head=True)].width

    def floats(self, name: str) -> Constant:
        """The constant `name`, if it is of a type that activations may have."""
        return constant(self.file, name, *self.interface.float_types)

    def row(self, name: str, width: int, beside: str) -> ConstantRow:
        """The constant `name`, if it broadcasts against the value `beside` as one row, without raising its rank."""
        source = self.floats(name)
        dims, rank = source.proto.dims, self.rank if self.rows[beside] == TOKENS else 1
        if len(dims) > rank or math.prod(dims) not in (1, width) or math.prod(dims) not in (1, *dims[-1:]):
            raise Unsupported(f"{name!r} is neither a scalar nor a row of {width}")
        return ConstantRow(source, width)


Spelling = Callable[[Translation, NodeProto], None]
"""Defines the operations that equal a node exactly, or raises Unsupported."""
