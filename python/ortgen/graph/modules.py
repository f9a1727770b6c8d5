"""Which of a graph's products hold the matrix of each module of its checkpoint."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortgen.graph.graph import Graph, is_one_of
from ortgen.graph.onnx_messages import NodeProto

MODULES_KEY = "ortgen.modules"
"""In the metadata of a product that the converter writes: a JSON list of the ModuleRows that fill it, in order."""

_WRAPPERS = re.compile(r"^(?:(?:model|transformer|language_model|text_model)\.)+")
# The builder and Optimum name a node, and its output, after its module.
_NODE_NAME = re.compile(r"/(.+)/MatMul(?:_Q\d|NBits)?")
# ortgen 0.1.0 recorded no modules, and named its nodes after their roles in the graph.
_UNRECORDED_ROLE = "layers.0.qkv"
# Modules whose rows, stacked, are another module's in other families, or in the builder's graph.
_STACKS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


class ModuleRows(NamedTuple):
    """Rows `start` to `stop` of a module's [total, inputs] matrix."""

    module: str
    start: int
    stop: int
    total: int


class Product(NamedTuple):
    """A MatMul or MatMulNBits node with a constant matrix."""

    name: str
    """That of its output."""
    inputs: int
    outputs: int
    order: str
    """The constant by which its inputs are gathered first, as GPTQ's act_order has it; else empty."""


class Placement(NamedTuple):
    """`rows` are the product's outputs from `column` on."""

    product: Product
    column: int
    rows: ModuleRows


def short_name(module: str) -> str:
    """A module's name, without those of the models that wrap the text model."""
    return _WRAPPERS.sub("", module)


def describe_rows(stacked: list[ModuleRows], rows: slice | NDArray[np.intp]) -> str:
    """The record for a product that holds those `rows` of a stack of modules."""
    owners = np.repeat(range(len(stacked)), [part.stop - part.start for part in stacked])[rows]
    own_rows = np.concatenate([np.arange(part.start, part.stop) for part in stacked])[rows]
    starts = [0, *(1 + np.flatnonzero((np.diff(owners) != 0) | (np.diff(own_rows) != 1))).tolist()]
    runs = [
        stacked[owners[first]]._replace(start=int(own_rows[first]), stop=int(own_rows[end - 1]) + 1)
        for first, end in pairwise([*starts, len(owners)])
    ]
    return json.dumps(runs)


def find_modules(graph: Graph, kv_width: int) -> dict[str, list[Placement]]:
    """By short name. `kv_width` is the number of a layer's keys for one token."""
    nodes = [node for node in graph.nodes if is_one_of(node, "MatMul", "MatMulNBits") and len(node.input) > 1]
    products = [(node, product) for node in nodes if (product := _product(graph, node))]
    recorded = [placement for node, product in products for placement in _recorded(node, product)]
    found = defaultdict(list)
    for placement in recorded or _named(products, kv_width):
        found[short_name(placement.rows.module)].append(placement)
    return dict(found)


def _product(graph: Graph, node: NodeProto) -> Product | None:
    if node.op_type == "MatMulNBits":
        sizes = {item.name: item.i for item in node.attribute}
        shape = [sizes.get("K", 0), sizes.get("N", 0)]
    else:
        transpose = graph.producer(node.input[1], "Transpose")
        matrix = graph.constants.get(transpose.input[0] if transpose else node.input[1])
        shape = list(matrix.proto.dims)[:: -1 if transpose else 1] if matrix else []
    if len(shape) != 2 or not node.output:
        return None
    gather = graph.producer(node.input[0], "Gather")
    order = gather.input[-1] if gather and gather.input[-1] in graph.constants else ""
    is_order = order and graph.constants[order].proto.dims == shape[:1]
    return Product(node.output[0], shape[0], shape[1], order if is_order else "")


def _recorded(node: NodeProto, product: Product) -> list[Placement]:
    """A damaged record counts as none."""
    with suppress(ValueError, TypeError, StopIteration, RecursionError):
        listed = json.loads(next(entry.value for entry in node.metadata_props if entry.key == MODULES_KEY))
        runs = [ModuleRows(str(name), int(a), int(b), int(n)) for name, a, b, n in listed]
        is_whole = sum(run.stop - run.start for run in runs) == product.outputs
        if is_whole and all(0 <= run.start < run.stop <= run.total for run in runs):
            return list(_side_by_side(product, runs))
    return []


def _side_by_side(product: Product, runs: list[ModuleRows]) -> Iterator[Placement]:
    column = 0
    for run in runs:
        yield Placement(product, column, run)
        column += run.stop - run.start


def _named(products: list[tuple[NodeProto, Product]], kv_width: int) -> Iterator[Placement]:
    by_module = {
        match[1].replace("/attn/", "/self_attn/").replace("/", "."): product
        for node, product in products
        if (match := _NODE_NAME.fullmatch(node.name or product.name.removesuffix("_output_0")))
    }
    if _UNRECORDED_ROLE in by_module:
        return
    for module, product in by_module.items():
        width = product.outputs
        yield Placement(product, 0, ModuleRows(module, 0, width, width))
        parent, _, last = module.rpartition(".")
        if last in _STACKS:
            sizes = (width - 2 * kv_width, kv_width, kv_width) if last == "qkv_proj" else (width // 2,) * 2
            parts = zip(_STACKS[last], sizes, strict=True)
            yield from _side_by_side(product, [ModuleRows(f"{parent}.{name}", 0, size, size) for name, size in parts])
        for stack, names in _STACKS.items():
            if last == names[0] and all(f"{parent}.{name}" in by_module for name in names):
                yield from _one_after_another(f"{parent}.{stack}", [by_module[f"{parent}.{name}"] for name in names])


def _one_after_another(module: str, products: list[Product]) -> Iterator[Placement]:
    start, total = 0, sum(product.outputs for product in products)
    for product in products:
        yield Placement(product, 0, ModuleRows(module, start, start + product.outputs, total))
        start += product.outputs
