"""Whether a model would load with no download."""

from ortgen._errors import ArgumentError
from ortgen.config.genai_config import read_genai_config
from ortgen.graph.graph_file import check_external_data, read_graph
from ortgen.loading import checkpoints, download, fetched, hub
from ortgen.loading.adapters import base_of
from ortgen.loading.gguf_files import local_gguf
from ortgen.loading.locate import check_fixed_precision
from ortgen.loading.names import ModelSource, hub_name, local_path, source_text
from ortgen.loading.variant import Variant
from ortgen.sources import layouts
from ortgen.sources.folder import ModelFolder
from ortgen.sources.gguf_names import parts_of
from ortgen.sources.layouts import CONFIG_FILES

_LARGEST_GRAPH_PROBED = 16 << 20


def is_present(spec: ModelSource, *, precision: str | None = None, device: str | None = None) -> bool:
    """Whether the model's files are on this machine. Reads no weights and uses no network."""
    try:
        return _is_present(source_text(spec, "model"), Variant.parse(precision, device))
    except (ArgumentError, OSError):
        return False


def _is_present(text: str, variant: Variant, *, is_base: bool = False) -> bool:
    if download.is_url(text):
        return download.find_download(text) is not None
    path = local_path(text)
    if name := hub_name(text):
        adapter = fetched.cached_adapter(name)
        if not adapter and fetched.is_cached(name, variant):
            return True
        snapshot = adapter or hub.cached_snapshot(name, variant)
        return snapshot is not None and (snapshot.is_file() or _holds_model(ModelFolder(snapshot), variant, is_base))
    if file := local_gguf(path, variant.for_checkpoint().precision):
        return all(file.with_name(part).is_file() for part in parts_of(file.name))
    if path.suffix == ".onnx" and not path.is_dir():
        return _is_whole(ModelFolder(path.parent), path.name)
    return _holds_model(ModelFolder(path), variant, is_base)


def _holds_model(folder: ModelFolder, variant: Variant, is_base: bool = False) -> bool:
    files, precision = layouts.list_files(folder.path), variant.precision
    if layouts.is_adapter(files):
        return not is_base and _is_present(base_of(folder), variant, is_base=True)
    if layouts.is_built(files):
        folder.check(*CONFIG_FILES)
        check_fixed_precision(folder, precision)
        return _is_whole(folder, read_genai_config(folder)["model"]["decoder"]["filename"])
    if layouts.is_checkpoint(files, precision) and checkpoints.why_not_convertible(folder.path) is None:
        return True
    graph = layouts.find_graph(files, precision, variant.gpu)
    return graph is not None and _is_whole(folder, graph)


def _is_whole(folder: ModelFolder, graph: str) -> bool:
    """Raises ModelError for what is damaged. A large graph holds its own weights, and is not read."""
    path = folder.file(graph)
    if path.is_file() and path.stat().st_size < _LARGEST_GRAPH_PROBED:
        check_external_data(read_graph(folder, graph))
    return path.is_file()
