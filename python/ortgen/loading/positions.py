"""How many positions a decoder's graph has, where that is fewer than its config promises."""

import os
import re

from ortgen import _core
from ortgen.loading.graph_file import tensors
from ortgen.loading.layouts import GENAI_CONFIG
from ortgen.loading.model_files import ModelFiles
from ortgen.loading.onnx_messages import ModelProto

# Which input is the table of cosines, with a row for each position.
_COSINES_INPUT = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}
# Exporters reach a learned table in too many ways to follow, but keep transformers' name for it.
_LEARNED_TABLE = re.compile(r"(^|\.)(wpe|positions|embed_positions)\.weight(_Q\d|_merged_\d+)?(_quantized)?$")


def position_limit(model: ModelProto, files: ModelFiles) -> _core.PositionLimit | None:
    """None if the graph has all the positions of the config's context, or has no table that tells."""
    promised, rows = files.config["model"]["context_length"], max(_table_rows(model), default=0)
    if not 0 < rows < promised:
        return None
    source = GENAI_CONFIG if (files.folder / GENAI_CONFIG).exists() else "config.json"
    cause = f"{files.graph.name} has only {rows} positions, but the config has {promised}"
    return _core.PositionLimit(rows, os.fsencode(f"{cause}; correct {source} of {files.id}"))


def _table_rows(model: ModelProto) -> list[int]:
    cosines = {
        name
        for node in model.graph.node
        if node.domain == "com.microsoft" and (index := _COSINES_INPUT.get(node.op_type))
        for name in node.input[index : index + 1]
        if name
    }
    return [
        tensor.dims[0]
        for tensor in tensors(model)
        # protobuf gives a name that is not UTF-8 as bytes.
        if len(tensor.dims) > 1 and (tensor.name in cosines or _LEARNED_TABLE.search(str(tensor.name)))
    ]
