"""The second stage: choosing the operations that our kernels run, fusing them, and grouping them into regions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from ortgen.graph.graph import Graph, reachable
from ortgen.tuning.fusion import fuse
from ortgen.tuning.merging import merge_products
from ortgen.tuning.operations.attention import Attention, CrossAttention, Rotation
from ortgen.tuning.operations.base import Input, Operation, Operations, needed_for
from ortgen.tuning.operations.experts import Experts
from ortgen.tuning.operations.products import Linear
from ortgen.tuning.operations.recurrent import Recurrence
from ortgen.tuning.operations.rowwise import Activation, Arithmetic, FirstRows, Selection
from ortgen.tuning.sharing import share_caches


@dataclass(frozen=True)
class Region:
    """What one of our nodes computes. Its output is that of its last operation."""

    inputs: dict[str, int]
    """Their widths, by name."""
    operations: Operations

    @property
    def output(self) -> str:
        return next(reversed(self.operations))

    @property
    def attention(self) -> list[Attention]:
        return [item for item in self.operations.values() if isinstance(item, Attention)]


def lower(
    graph: Graph, operations: Operations, outputs: list[str], *, paged: bool, cache_bits: int | None = None
) -> list[Region]:
    """The regions that help to compute `outputs`. Everything else stays with ONNX Runtime, between them."""

    def is_worthwhile(operation: Operation) -> bool:
        # Among ONNX Runtime's nodes only quantised products gain, and taking more could break up its own fusions.
        return paged or _is_quantised_product(operation)

    if not any(map(is_worthwhile, operations.values())):
        return []
    operations = _keep(operations, lambda item: is_worthwhile(item) or isinstance(item, Activation | Arithmetic))
    operations = _keep(fuse(operations, _results(graph, operations, outputs)), is_worthwhile)
    if paged:
        operations = _select_rows(share_caches(_choose_cache_type(operations, cache_bits)))
    return _group(operations, _results(graph, operations, outputs))


def lower_encoder(
    graph: Graph, operations: Operations, outputs: list[str], *, first_rows: bool = False
) -> list[Region]:
    """The same, taking every operation. With `first_rows`, only those go on after the last attention."""
    operations = _choose_cache_type(fuse(operations, _results(graph, operations, outputs)), None)
    if first_rows:
        operations = _select_rows(operations, FirstRows)
    return _group(operations, _results(graph, operations, outputs))


def _is_quantised_product(operation: Operation) -> bool:
    if isinstance(operation, Experts):
        return operation.quantised
    return isinstance(operation, Linear) and operation.main.matrix.quantised


def _keep(operations: Operations, is_ours: Callable[[Operation], bool]) -> Operations:
    """Give the other operations back to ONNX Runtime, which still has their nodes."""
    return {name: item if is_ours(item) else Input(item.width, ()) for name, item in operations.items()}


def _results(graph: Graph, operations: Operations, outputs: list[str]) -> set[str]:
    """Those of our values that ONNX Runtime reads, on its way to `outputs`."""
    ours = {name for name, operation in operations.items() if not isinstance(operation, Input)}
    names = reachable(outputs, lambda name: operations[name].reads if name in ours else graph.operands(name))
    read_by_stock = {read for name in names if name not in ours for read in graph.operands(name)}
    return ours & read_by_stock.union(outputs)


def _choose_cache_type(operations: Operations, chosen: int | None) -> Operations:
    """Beside weights of 16 bits or fewer, a 16-bit cache loses nothing that can be measured."""
    narrow = any(isinstance(item, Linear) and item.main.matrix.bits < 32 for item in operations.values())
    bits = chosen or (16 if narrow else 32)
    return {
        name: replace(item, cache_bits=bits) if isinstance(item, Attention | CrossAttention) else item
        for name, item in operations.items()
    }


def _needs_all_rows(operation: Operation) -> bool:
    """A layer that shares another's cache writes nothing that a later token reads."""
    if isinstance(operation, Attention) and operation.cache_of is not None:
        return False
    return isinstance(operation, Attention | CrossAttention | Recurrence | Rotation)


def _select_rows(operations: Operations, selection: type[Operation] = Selection) -> Operations:
    """After the last attention or recurrence no row affects another, so those that need no logits are dropped there."""
    names = list(operations)
    end = 1 + max(index for index, name in enumerate(names) if _needs_all_rows(operations[name]))
    late = {name: operations[name] for name in names[end:] if operations[name].reads}
    result = {name: item for name, item in operations.items() if name not in late}
    crossing = {read: f"{read}/selected" for item in late.values() for read in item.reads if read in result}
    result |= {new: selection(result[old].width, (old,)) for old, new in crossing.items()}
    for name, operation in late.items():
        result[name] = replace(operation, reads=tuple(crossing.get(read, read) for read in operation.reads))
    return result


def _group(operations: Operations, results: set[str]) -> list[Region]:
    """An operation joins its readers' region. It ends one of its own if it is a result, or if several regions read it.

    So each region is as large as it can be with one output, and none needs what ONNX Runtime computes from it.
    """
    needed = needed_for(operations, results)
    ours = [name for name, operation in needed.items() if not isinstance(operation, Input)]
    output_of: dict[str, str] = {}
    reading_regions: dict[str, set[str]] = defaultdict(set)
    for name in reversed(ours):
        readers = reading_regions[name]
        output_of[name] = name if name in results or len(readers) > 1 else readers.pop()
        for read in needed[name].reads:
            reading_regions[read].add(output_of[name])

    groups: dict[str, Operations] = defaultdict(dict)
    for name in ours:
        groups[output_of[name]][name] = needed[name]
    regions = []
    for group in groups.values():
        inputs = {read: needed[read].width for item in group.values() for read in item.reads if read not in group}
        regions.append(Region(inputs, merge_products(group)))
    return regions
