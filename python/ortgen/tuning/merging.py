"""Running the products of one input in one dispatch, with the norm before them."""

from collections import Counter, defaultdict
from dataclasses import replace

from ortgen.tuning.operations.base import Operations
from ortgen.tuning.operations.products import Linear
from ortgen.tuning.operations.rowwise import Norm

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
            source, norm = item.reads[0], merged.get(item.reads[0])
            if isinstance(norm, Norm) and readers[source] == len(group) and _can_take(item, norm):
                del merged[source]
                group = {
                    key: replace(each, reads=(*norm.reads, *each.reads[1:]), norm=norm) for key, each in group.items()
                }
            last = next(reversed(group))
            merged |= {key: replace(each, with_next=key != last) for key, each in group.items()}
    return merged


def _can_take(linear: Linear, norm: Norm) -> bool:
    """A norm of whole rows can run as they are quantised."""
    return linear.main.matrix.quantised and norm.weight.width == norm.width <= _WIDEST_FUSED_NORM
