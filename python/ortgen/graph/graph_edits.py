"""Edits in memory that let ONNX Runtime run a graph as ortgen needs it. Each returns whether it changed anything."""

import math
import os
from pathlib import Path

from ortgen.graph.facts import tensors
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import TensorProto


def follow_links(file: GraphFile) -> bool:
    """Point `file` straight at external data that links lead to, as ONNX Runtime follows none out of its folder.

    This changes `file.path`. Call `check_external_data` first.
    """
    path = file.path
    real = {name: Path(os.path.realpath(path.parent / name)) for name in file.facts.external_sizes}
    if all(target.is_relative_to(os.path.realpath(path.parent)) for target in real.values()):
        return False
    folder = Path(os.path.commonpath([target.parent for target in real.values()]))
    for tensor in tensors(file.model):
        for entry in tensor.external_data:
            if entry.key == "location" and entry.value in real:
                entry.value = real[entry.value].relative_to(folder).as_posix()
    file.path = folder / path.name
    return True


def widen_empty_defaults(file: GraphFile) -> bool:
    """Turn LoRA defaults of rank 0 into zeros of rank 1, which also add nothing."""
    graph = file.graph.proto
    factors = {name for node in graph.node if node.op_type == "MatMul" for name in node.input[1:]}
    replaceable = factors & {value.name for value in graph.input}
    sizes: dict[int, int] = {TensorProto.FLOAT: 4, TensorProto.FLOAT16: 2}
    empty = [t for t in graph.initializer if t.name in replaceable and 0 in t.dims and t.data_type in sizes]
    for tensor in empty:
        tensor.dims[:] = [max(1, size) for size in tensor.dims]
        tensor.raw_data = bytes(math.prod(tensor.dims) * sizes[tensor.data_type])
    return bool(empty)


def drop_output(file: GraphFile, name: str) -> bool:
    """Take a tensor off the list of outputs. The nodes that compute it stay."""
    outputs = [value for value in file.graph.proto.output if value.name == name]
    for value in outputs:
        file.graph.proto.output.remove(value)
    return bool(outputs)


def keep_whole_caches(file: GraphFile) -> bool:
    """Stop attention nodes evicting what has left their window, which rewinding needs."""
    evicting = [
        (node, attribute)
        for node in file.graph.nodes
        for attribute in node.attribute
        if node.op_type == "GroupQueryAttention" and attribute.name == "sliding_window_cache"
    ]
    for node, attribute in evicting:
        node.attribute.remove(attribute)
    return bool(evicting)
