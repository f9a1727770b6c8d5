"""T5's bias on attention's scores: a learnt number for each head and each bucket of distances."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from ortgen.convert.graph import GraphWriter


def bucketed_bias(
    graph: GraphWriter,
    name: str,
    weight: NDArray[Any],
    queries: ir.Value,
    keys: ir.Value,
    max_distance: int,
    dtype: DTypeLike,
    *,
    causal: bool = False,
) -> ir.Value:
    """[1, heads, queries, keys], from a `weight` of [buckets, heads] and two lists of positions.

    The graph holds the bias of each distance, so no provider's logarithm decides a bucket.
    """
    distances = np.arange(-max_distance, max_distance + 1)
    table = graph.weight(
        f"{name}.by_distance", weight[buckets_of(distances, len(weight), max_distance, causal)].T[None], dtype
    )
    ahead = graph.node("Sub", name, keys, graph.node("Unsqueeze", name, queries, graph.constant([1])))
    near = graph.node("Clip", name, ahead, graph.constant(-max_distance), graph.constant(max_distance))
    return graph.node("Gather", name, table, graph.node("Add", name, near, graph.constant(max_distance)), axis=2)


def buckets_of(ahead: NDArray[np.int64], buckets: int, max_distance: int, causal: bool) -> NDArray[np.int64]:
    """For keys that are `ahead` of their queries. Unless it is causal, those that follow have half the buckets."""
    count = buckets if causal else buckets // 2
    distance, exact = np.maximum(-ahead, 0) if causal else abs(ahead), count // 2
    # Near keys have a bucket each, and the others' widen geometrically. Each step rounds to float32, as in PyTorch.
    ratio = np.maximum(distance, exact).astype(np.float32) / np.float32(exact)
    share = np.log(ratio, dtype=np.float64).astype(np.float32) / np.float32(math.log(max_distance / exact))
    far = np.minimum(exact + (share * np.float32(count - exact)).astype(np.int64), count - 1)
    return np.where(distance < exact, distance, far) + (0 if causal else count * (ahead > 0))
