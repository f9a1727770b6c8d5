"""Folding biases, activations, gates and residual adds into the matrix products before them."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from ortgen.tuning.operations.base import Input, Operation, Operations, needed_for
from ortgen.tuning.operations.products import Linear
from ortgen.tuning.operations.rowwise import Activation, Arithmetic, Copy

# Gives the operation that makes a value, if that value has only one reader; else None.
_Private = Callable[[str], Operation | None]


def fuse(operations: Operations, results: Collection[str]) -> Operations:
    """The same `results` from fewer operations."""
    operations = needed_for(_read_through_copies(operations), results)
    for rule in (_copy, _silu, _bias, _activation, _gate, _residual):
        operations = _apply(rule, operations, results)
    return operations


def _read_through_copies(operations: Operations) -> Operations:
    originals: dict[str, str] = {}
    direct: Operations = {}
    for name, operation in operations.items():
        reads = tuple(originals.get(read, read) for read in operation.reads)
        direct[name] = operation if reads == operation.reads else replace(operation, reads=reads)
        if isinstance(operation, Copy):
            originals[name] = reads[0]
    return direct


def _apply(
    rule: Callable[[Operation, _Private], Operation | None], operations: Operations, results: Collection[str]
) -> Operations:
    readers = Counter([*results, *(name for operation in operations.values() for name in operation.reads)])
    fused: Operations = {}
    for name, operation in operations.items():
        fused[name] = rule(operation, lambda read: fused[read] if readers[read] == 1 else None) or operation
    return needed_for(fused, results)


def _operands(operation: Operation, *, multiply: bool) -> list[tuple[str, ...]]:
    """Both orders of the two values that `operation` multiplies, or adds."""
    if isinstance(operation, Arithmetic) and operation.multiply == multiply and operation.constant is None:
        return [operation.reads, operation.reads[::-1]]
    return []


def _bare(operation: Operation | None, *, activated: bool = False) -> Linear | None:
    """`operation`, if it is a product with no gate or residual yet."""
    if isinstance(operation, Linear) and operation.multiplier is None and len(operation.reads) == 1:
        return operation if activated or not operation.activation else None
    return None


def _copy(operation: Operation, private: _Private) -> Operation | None:
    """A copy that is left is a result, so its original can be computed under its name."""
    original = private(operation.reads[0]) if isinstance(operation, Copy) else None
    return None if isinstance(original, Input) else original


def _silu(operation: Operation, private: _Private) -> Operation | None:
    for value, factor in _operands(operation, multiply=True):
        sigmoid = private(factor)
        if isinstance(sigmoid, Activation) and sigmoid.name == "sigmoid" and sigmoid.reads == (value,):
            return replace(sigmoid, name="silu")
    return None


def _bias(operation: Operation, private: _Private) -> Operation | None:
    if isinstance(operation, Arithmetic) and not operation.multiply and operation.constant is not None:
        linear = _bare(private(operation.reads[0]))
        if linear and linear.main.bias is None:
            return replace(linear, main=replace(linear.main, bias=operation.constant))
    return None


def _activation(operation: Operation, private: _Private) -> Operation | None:
    if isinstance(operation, Activation) and (linear := _bare(private(operation.reads[0]))):
        return replace(linear, activation=operation.name)
    return None


def _gate(operation: Operation, private: _Private) -> Operation | None:
    for first, second in _operands(operation, multiply=True):
        gate, up = _bare(private(first), activated=True), _bare(private(second))
        if gate and up and gate.reads == up.reads and gate.main.matrix.quantised == up.main.matrix.quantised:
            return replace(gate, multiplier=up.main)
    return None


def _residual(operation: Operation, private: _Private) -> Operation | None:
    for product, residual in _operands(operation, multiply=False):
        linear = private(product)
        if isinstance(linear, Linear) and len(linear.reads) == 1:
            return replace(linear, reads=(linear.reads[0], residual))
    return None
