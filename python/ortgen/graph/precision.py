"""Telling a graph's precision from its weights."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from ortgen.graph.facts import tensors
from ortgen.graph.graph import subgraphs
from ortgen.graph.onnx_messages import ModelProto, NodeProto

# By ONNX's number for a tensor's type.
_QUANTISED = {2: "int8", 3: "int8", 17: "fp8", 18: "fp8", 19: "fp8", 20: "fp8", 21: "int4", 22: "int4"}
_FLOATS = {1: "fp32", 10: "fp16", 11: "fp64", 16: "bf16"}


def precision_of(model: ModelProto) -> str:
    """That of most of its matrices. Any quantised ones decide, as their scales and the embedding may be floats."""
    packed = Counter(filter(None, map(_packed_precision, _nodes(model.graph.node))))
    matrices = [tensor for tensor in tensors(model) if len(tensor.dims) == 2 and min(tensor.dims) > 1]
    quantised = Counter(_QUANTISED[tensor.data_type] for tensor in matrices if tensor.data_type in _QUANTISED)
    floats: Counter[str] = Counter()
    for tensor in matrices:
        if tensor.data_type in _FLOATS:
            floats[_FLOATS[tensor.data_type]] += math.prod(tensor.dims)
    return (packed or quantised or floats or Counter(["unknown"])).most_common(1)[0][0]


def _packed_precision(node: NodeProto) -> str | None:
    """These keep their weights as bytes, whatever the width."""
    if node.op_type == "MatMulNBits":
        return f"int{next((attribute.i for attribute in node.attribute if attribute.name == 'bits'), 4)}"
    return "bnb4" if node.op_type == "MatMulBnb4" else None


def _nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _nodes(graph.node)
