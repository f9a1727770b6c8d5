"""Whether two graphs, or two branches of one, were traced to the same model."""

import math
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from ortgen.graph.graph import Constant
from ortgen.tuning.operations.base import Operations
from ortgen.tuning.operations.products import Projection
from ortgen.tuning.tracing.trace import Trace


def same_model(first: Trace, operations: Operations, second: Trace, others: Operations) -> bool:
    folder, other_folder = (trace.found.file.path.parent for trace in (first, second))

    def same(left: Any, right: Any) -> bool:
        if left is right or type(left) is not type(right):
            return left is right
        if isinstance(left, Constant):
            return bool(np.array_equal(left.read(folder), right.read(other_folder)))
        if isinstance(left, Projection):  # Each export names its nodes in its own way.
            return same(left.matrix, right.matrix) and same(left.bias, right.bias)
        if isinstance(left, float):
            return math.isclose(left, right, rel_tol=1e-6)
        if isinstance(left, tuple | list):
            return len(left) == len(right) and all(map(same, left, right))
        return same([*vars(left).values()], [*vars(right).values()]) if is_dataclass(left) else bool(left == right)

    def numbered(trace: Trace, items: Operations) -> list[Any]:
        numbers = {name: str(number) for number, name in enumerate(items)}
        lookups = [trace.lookups[name] for name in items if name in trace.lookups]
        tables = [(*lookup.constants.values(), lookup.table, lookup.nodes[0].input[1]) for lookup in lookups]
        return [*tables, *(replace(item, reads=tuple(numbers[read] for read in item.reads)) for item in items.values())]

    return same(numbered(first, operations), numbered(second, others))
