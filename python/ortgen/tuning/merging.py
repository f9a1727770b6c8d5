"""Running the products of one input in one dispatch, with the norm and the scaling before them."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from ortgen.tuning.operations.base import Operation, Operations
from ortgen.tuning.operations.products import Linear
from ortgen.tuning.operations.rowwise import Arithmetic, Norm

_WIDEST_FUSED_NORM = 16384  # As in cpp/ops/linear.cc.


def merge_products(operations: Operations) -> Operations:
    """One region's operations. Products that share an input move up to the first of them."""
    groups: dict[object, dict[str, Linear]] = defaultdict(dict)
    for name, item in operations.items():
        if isinstance(item, Linear):
            # One with a residual stays where it is, after what it adds.
            groups[(item.reads, item.main.matrix.quantised) if len(item.reads) == 1 else name][name] = item
    by_first = {next(iter(group)): group for group in groups.values()}
    readers = Counter(read for item in operations.values() for read in item.reads)

    merged: Operations = {}
    for name, item in operations.items():
        if not isinstance(item, Linear):
            merged[name] = item
        elif group := by_first.get(name):
            source, count = item.reads[0], len(group)
            if (
                isinstance(scaling := merged.get(source), Arithmetic)
                and readers[source] == count
                and _can_take(item, scaling)
            ):
                group = _reading(group, merged.pop(source), input_factors=scaling.constant)
                source, count = scaling.reads[0], 1
            if isinstance(norm := merged.get(source), Norm) and readers[source] == count and _can_take(item, norm):
                group = _reading(group, merged.pop(source), norm=norm)
            last = next(reversed(group))
            merged |= {key: replace(each, with_next=key != last) for key, each in group.items()}
    return merged


def _can_take(linear: Linear, step: Norm | Arithmetic) -> bool:
    """A norm of whole rows, or a product with a constant row, can run as the rows are quantised."""
    row = step.weight if isinstance(step, Norm) else step.constant if step.multiply else None
    return linear.main.matrix.quantised and row is not None and row.width == step.width <= _WIDEST_FUSED_NORM


def _reading(group: dict[str, Linear], taken: Operation, **fields: Any) -> dict[str, Linear]:
    """The products, once they do the work of `taken` and so read its input."""
    return {key: replace(each, reads=(*taken.reads, *each.reads[1:]), **fields) for key, each in group.items()}
