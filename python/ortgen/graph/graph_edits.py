"""Edits that let ONNX Runtime run a graph as ortgen needs it. They happen in memory."""

import math
import os
from pathlib import Path

from ortgen.graph.graph_file import GraphFacts, tensors
from ortgen.graph.onnx_messages import ModelProto, TensorProto


def follow_links(model: ModelProto, facts: GraphFacts, path: Path) -> Path | None:
    """Point `model` straight at external data that links lead to, as ONNX Runtime follows none out of its folder.

    Returns the path to load the edited model as, or None if there are no such links. Call `check_external_data` first.
    """
    real = {name: Path(os.path.realpath(path.parent / name)) for name in facts.external_sizes}
    if all(file.is_relative_to(os.path.realpath(path.parent)) for file in real.values()):
        return None
    folder = Path(os.path.commonpath([file.parent for file in real.values()]))
    for tensor in tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location" and entry.value in real:
                entry.value = real[entry.value].relative_to(folder).as_posix()
    return folder / path.name


def widen_empty_defaults(model: ModelProto) -> bool:
    """Turn LoRA defaults of rank 0 into zeros of rank 1, which also add nothing. Returns whether there were any."""
    graph = model.graph
    factors = {name for node in graph.node if node.op_type == "MatMul" for name in node.input[1:]}
    replaceable = factors & {value.name for value in graph.input}
    sizes: dict[int, int] = {TensorProto.FLOAT: 4, TensorProto.FLOAT16: 2}
    empty = [t for t in graph.initializer if t.name in replaceable and 0 in t.dims and t.data_type in sizes]
    for tensor in empty:
        tensor.dims[:] = [max(1, size) for size in tensor.dims]
        tensor.raw_data = bytes(math.prod(tensor.dims) * sizes[tensor.data_type])
    return bool(empty)


def keep_whole_caches(model: ModelProto) -> bool:
    """Stop attention nodes evicting what has left their window, which rewinding needs. Returns whether any did."""
    evicting = [
        (node, attribute)
        for node in model.graph.node
        for attribute in node.attribute
        if node.op_type == "GroupQueryAttention" and attribute.name == "sliding_window_cache"
    ]
    for node, attribute in evicting:
        node.attribute.remove(attribute)
    return bool(evicting)
