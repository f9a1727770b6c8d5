"""Reading an ONNX file, and checking that it is whole."""

from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from ortgen._errors import ModelError
from ortgen.graph.facts import GraphFacts, declared_shape, describe
from ortgen.graph.graph import Graph
from ortgen.graph.onnx_messages import ModelProto
from ortgen.sources.files import reject_lfs_pointer, unreadable
from ortgen.sources.folder import ModelFolder


@dataclass
class GraphFile:
    """An ONNX file in memory, without its external data."""

    folder: ModelFolder
    filename: str
    path: Path
    """The path to load it as: its external data is named relative to this. `follow_links` may change it."""
    model: ModelProto
    graph: Graph
    facts: GraphFacts
    """Of the file as it was read."""


def read_graph(folder: ModelFolder, filename: str, data: bytes | None = None, *, confined: bool = True) -> GraphFile:
    """Read a file of `folder`, or `data` if that stands in for it. Only a name that is trusted may skip confinement."""
    path = folder.file(filename) if confined else folder.path / filename
    model = _parse(path, data)
    graph = Graph(model.graph)
    return GraphFile(folder, filename, path, model, graph, describe(model, graph, path))


def check_external_data(file: GraphFile, in_memory: Container[str] = ()) -> None:
    """Raise ModelError unless every data file of the graph is whole, and inside its folder."""
    graph = Path(file.filename)
    for name, needed in file.facts.external_sizes.items():
        if name in in_memory:
            continue
        path = file.folder.file(graph.parent / name)
        try:
            with path.open("rb") as stream:
                reject_lfs_pointer(stream.read(64), path)
            size = path.stat().st_size
        except OSError as error:
            raise unreadable(f"{path}, which holds the weights of {graph.name}", error) from None
        if size < needed:
            raise ModelError(
                f"{path} is truncated: it has {size} bytes and {graph.name} needs {needed}; fetch it again"
            )


def check_heads(file: GraphFile, kv_heads: int | None, head_size: int | None) -> None:
    """Raise ModelError if the config's count or size of KV heads is that of none of the graph's layers."""
    proto = file.graph.proto
    shapes = {value.name: declared_shape(value) or (None,) for value in (*proto.input, *proto.value_info)}
    caches = [shape for value in proto.input if len(shape := shapes[value.name]) in (4, 5)]
    counts, sizes = [shape[-2 if file.facts.is_paged else -3] for shape in caches], [shape[-1] for shape in caches]
    # The builder leaves a cache's head size open, but attention's output shows it.
    for node in file.graph.nodes:
        if node.op_type == "GroupQueryAttention" and node.output:
            heads = next((attribute.i for attribute in node.attribute if attribute.name == "num_heads"), 0)
            if heads > 0 and (width := shapes.get(node.output[0], (None,))[-1]):
                sizes.append(width // heads)
    for key, given, found in (("num_key_value_heads", kv_heads, counts), ("head_size", head_size, sizes)):
        known = [size for size in found if size]
        if known and given and given not in known:
            raise ModelError(f"cannot load {file.path}: the config has {key} {given}, but the graph's is {known[0]}")


def _parse(path: Path, data: bytes | None) -> ModelProto:
    try:
        data = path.read_bytes() if data is None else data
    except OSError as error:
        raise unreadable(path, error) from None
    reject_lfs_pointer(data, path)
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    # The opsets are stored after the graph, so a file cut between two fields lacks them.
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{path} ({len(data)} bytes) is truncated or is not an ONNX model; fetch or export it again")
    return model
