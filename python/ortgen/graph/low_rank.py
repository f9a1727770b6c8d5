"""An adapter's changes to a graph's products, and those changes as plain nodes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortgen.graph.graph_file import GraphFile
from ortgen.graph.modules import Product
from ortgen.graph.onnx_messages import NodeProto, TensorProto, make_node


class Update(NamedTuple):
    """Adds x @ down.T @ up.T to a product's outputs from `column` on."""

    product: Product
    column: int
    down: NDArray[np.float32]
    """[rank, inputs]"""
    up: NDArray[np.float32]
    """[some outputs, rank]"""


def with_updates(file: GraphFile, updates: Iterable[Update]) -> bytes:
    """The file with two more MatMuls and an Add for each product that changes. This uses `file` up."""
    by_product = defaultdict(list)
    for update in updates:
        by_product[update.product].append(update)
    file.graph.splice({product.name: _nodes(file, product, own) for product, own in by_product.items()})
    file.graph.commit()
    return file.model.SerializeToString()


def _nodes(file: GraphFile, product: Product, updates: list[Update]) -> list[NodeProto]:
    graph, name, base = file.graph, product.name, NodeProto()
    base.CopyFrom(graph.producer(name) or base)
    base.output[0] = f"{name}/base"
    floats = base.input[2] if base.op_type == "MatMulNBits" else graph.source(base.input[1], "Transpose")
    data_type = graph.constants[floats].proto.data_type if floats in graph.constants else TensorProto.FLOAT

    down = np.concatenate([update.down for update in updates])
    up, rank = np.zeros((product.outputs, len(down)), np.float32), 0
    for update in updates:
        up[update.column : update.column + len(update.up), rank : rank + len(update.down)] = update.up
        rank += len(update.down)
    for label, matrix in (("down", down.T), ("up", up.T)):
        tensor = {"name": f"{name}/{label}", "dims": matrix.shape, "raw_data": _stored(matrix, data_type)}
        graph.proto.initializer.add(data_type=data_type, **tensor)
    return [
        base,
        make_node("MatMul", [base.input[0], f"{name}/down"], f"{name}/low"),
        make_node("MatMul", [f"{name}/low", f"{name}/up"], f"{name}/update"),
        make_node("Add", [base.output[0], f"{name}/update"], name),
    ]


def _stored(matrix: NDArray[np.float32], data_type: int) -> bytes:
    if data_type == TensorProto.BFLOAT16:
        from ml_dtypes import bfloat16  # Slow to import.

        return matrix.astype(bfloat16).tobytes()
    return matrix.astype(np.float16 if data_type == TensorProto.FLOAT16 else np.float32).tobytes()
