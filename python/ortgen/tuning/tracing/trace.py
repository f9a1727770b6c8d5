"""The state of one walk through a graph, and the terms that stand for its tensors."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ortgen.graph.graph import Constant
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.operations.base import Operation, Translation
from ortgen.tuning.operations.products import Linear, Matrix
from ortgen.tuning.tracing.arrays import Array, blank
from ortgen.tuning.tracing.expressions import Expr, Pool, Probe

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Term:
    """A tensor that depends on the tokens. `expr` has its shape. Any other tensor is a plain Expr."""

    expr: Expr


@dataclass(frozen=True)
class Ids(Term):
    """The token ids, perhaps reshaped."""


@dataclass(frozen=True)
class Opaque(Term):
    """An input of which only the shape may be read."""

    name: str


@dataclass(frozen=True)
class View(Term):
    """A function of one value, of one cache input, or of one of each. `expr` applies it to their samples."""

    value: str = ""
    past: str = ""
    operands: tuple[Expr, ...] = ()
    """What its arithmetic takes besides."""
    nonlinear: bool = False


@dataclass(frozen=True)
class Lookup:
    """A value that ONNX Runtime takes from a table, by token or by position."""

    nodes: list[NodeProto]
    constants: dict[str, Constant]
    """What the nodes read."""
    table: Matrix | None = None
    """As a head that is tied to it would have it."""


Handler = Callable[["Trace", NodeProto, list[Any]], Any]
"""Takes a node's inputs, with None for absent ones, and gives its output, or a list of them. It gives None if they are
not of the kinds that it is for, and raises Unsupported if they are but the node is not understood."""


@dataclass
class Trace:
    found: Translation
    pool: Pool
    causal: bool = True
    """Whether attention must be causal. If not, it must see the whole sequence."""
    terms: dict[str, Term | Expr | Unsupported] = field(default_factory=dict)
    """By the name of the tensor. One that is not understood is no fault until something needs it."""
    given: dict[str, Term] = field(default_factory=dict)
    """Terms that stand for these tensors, however the graph makes them."""
    lookups: dict[str, Lookup] = field(default_factory=dict)
    cached: list[Any] = field(default_factory=list)
    """The Heads of the keys, and then of the values, of each attention so far."""
    _memory: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def start(cls, file: GraphFile, interface: Interface, probes: Sequence[Probe], *, causal: bool = True) -> "Trace":
        graph = copy.copy(file.graph)  # Folded constants are added to this copy.
        graph.constants = dict(file.graph.constants)
        return cls(Translation(replace(file, graph=graph), interface), Pool(probes, file.path.parent), causal)

    @property
    def probe(self) -> Probe:
        """The first, which is sampled."""
        return self.pool.probes[0]

    def shape(self, expr: Expr) -> tuple[int, ...]:
        return expr.at(self.probe).shape

    def once(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        if key not in self._memory:
            self._memory[key] = compute()
        result: _Result = self._memory[key]
        return result

    def new_name(self) -> str:
        return f"ortgen.value.{len(self.found.operations)}"

    def define(self, operation: Operation) -> str:
        return self.found.define(self.new_name(), operation)

    def name_product(self, value: str, node: NodeProto) -> None:
        """Adapters find a product by the output of its node, if that is in the main graph."""
        linear, is_outer = self.found.operations[value], self.found.file.graph.producer(node.output[0]) is node
        assert isinstance(linear, Linear)
        self.found.operations[value] = replace(linear, main=replace(linear.main, name=node.output[0] * is_outer))

    def rows_of(self, value: str) -> View:
        """A value as a tensor of [batch, new, width]."""
        tokens = self.pool.given("rows", lambda probe: blank((probe.batch, probe.new, 1)), sampled=True)
        return View(self.pool.arranged(tokens, self.found.width(value)), value)

    def positions(self) -> Expr:
        """[batch, new]"""
        return self.pool.given("positions", lambda p: np.tile(np.arange(p.past, p.total), (p.batch, 1)))

    def move(self, view: View, op: str, *operands: Any, **options: Any) -> View:
        """`view` after an operator whose other inputs are expressions or plain numbers."""
        others = (item if isinstance(item, Expr) else self.pool.array(item) for item in operands)
        return replace(view, expr=self.pool.apply(op, view.expr, *others, **options))

    def by_position(self, expr: Expr) -> Array:
        """The table, with a row for each position in the context, of a tensor that depends on nothing else."""
        return self.once(("by position", expr), lambda: self._tabulate(expr))

    def _tabulate(self, expr: Expr) -> Array:
        width, length = self.shape(expr)[-1], self.found.interface.context_length
        table = expr.at(Probe(1, length)).reshape(length, width).astype(np.float32, copy=False)
        for probe in self.pool.probes:
            rows = expr.at(probe).reshape(-1, probe.new, width).astype(np.float32, copy=False)
            if not (abs(rows - table[probe.past : probe.total]) <= 1e-6).all():
                raise Unsupported("takes numbers that depend on more than each token's position")
        self.pool.release()
        return table


def padded(inputs: Sequence[Any], count: int) -> list[Any]:
    """With None for the optional inputs that are left off the end."""
    return [*inputs, *[None] * (count - len(inputs))]


def of_kinds(inputs: Sequence[Any], *kinds: Any) -> bool:
    """Whether the inputs, with None for any that are missing, are of these types."""
    return len(inputs) <= len(kinds) and all(map(isinstance, padded(inputs, len(kinds)), kinds))
