"""How many positions a decoder's graph has, where that is fewer than its config promises."""

import os
import re
from collections import ChainMap

from ortgen import _core
from ortgen.config.model_files import ModelFiles
from ortgen.graph.graph_file import tensors
from ortgen.graph.onnx_messages import GraphProto, ModelProto, TensorProto
from ortgen.sources.layouts import GENAI_CONFIG

# Which input is the table of cosines, with a row for each position.
_COSINES_INPUT = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}
# Exporters reach a learned table in too many ways to follow, but keep transformers' name for it.
_LEARNED_TABLE = re.compile(r"(^|\.)(wpe|positions|embed_positions)\.weight(_Q\d|_merged_\d+)?(_quantized)?$")


def position_limit(model: ModelProto, files: ModelFiles) -> _core.PositionLimit | None:
    """None if the graph has all the positions of the config's context, or has no table that tells."""
    promised, rows = files.config["model"]["context_length"], max(_table_rows(model), default=0)
    if not 0 < rows < promised:
        return None
    cause = f"{files.graph.name} has only {rows} positions, but the context length is {promised}"
    config = next((name for name in (GENAI_CONFIG, "config.json") if files.folder.has(name)), None)
    remedy = f"correct {config} of {files.id}, or its overlay" if config else f"{files.id} has no config.json to say so"
    return _core.PositionLimit(rows, os.fsencode(f"{cause}; {remedy}"))


def _table_rows(model: ModelProto) -> list[int]:
    constants = _constant_rows(model.graph, ChainMap())
    rotary = [
        constants.get(name, 0)
        for node in model.graph.node
        if node.domain == "com.microsoft" and (index := _COSINES_INPUT.get(node.op_type))
        for name in node.input[index : index + 1]
    ]
    # protobuf gives a name that is not UTF-8 as bytes.
    return rotary + [_rows(tensor) for tensor in tensors(model) if _LEARNED_TABLE.search(str(tensor.name))]


def _constant_rows(graph: GraphProto, outer: ChainMap[str, int]) -> ChainMap[str, int]:
    """The rows of each table that is constant, or 0. LongRoPE chooses between two with an If: the longer counts."""
    rows = outer.new_child({tensor.name: _rows(tensor) for tensor in graph.initializer})
    for node in graph.node:
        found: list[int] = []
        if node.op_type == "Constant":
            found = [_rows(attribute.t) for attribute in node.attribute]
        elif node.op_type == "Identity":
            found = [rows.get(name, 0) for name in node.input]
        elif node.op_type == "If":
            branches = [_output_rows(attribute.g, rows) for attribute in node.attribute]
            found = [max(choices) if all(choices) else 0 for choices in zip(*branches, strict=False)]
        rows.update(zip(node.output, found, strict=False))
    return rows


def _output_rows(branch: GraphProto, outer: ChainMap[str, int]) -> list[int]:
    rows = _constant_rows(branch, outer)
    return [rows.get(output.name, 0) for output in branch.output]


def _rows(tensor: TensorProto) -> int:
    return tensor.dims[0] if len(tensor.dims) > 1 else 0
