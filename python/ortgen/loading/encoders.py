"""Finding an encoder's graph, and telling an encoder from a generative model."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ortgen.loading import checkpoints, hub
from ortgen.loading.fetched import Found
from ortgen.loading.gguf_files import local_gguf
from ortgen.loading.kinds import ANY_KIND, local_evidence, require_text
from ortgen.loading.locate import check_fixed_precision, locate
from ortgen.loading.names import ModelSource, hub_name, local_path, source_text
from ortgen.loading.variant import ENCODER, Variant
from ortgen.sources import layouts
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import RECORD_FILE

_CONVERTED_GRAPH = "model.onnx"


def find_encoder(
    spec: ModelSource, precision: str | None, companions: Collection[str], device: str | None = None
) -> tuple[ModelFolder, str]:
    """The folder and the graph of an encoder: its export if it has one, and else its checkpoint, converted.

    With an export, the hub also gives the files in `companions`.
    """
    text, variant = source_text(spec, "model"), Variant.parse(precision, device)
    name = hub_name(text)
    if not name and local_gguf(local_path(text), precision):
        require_text(text, ["encoder"])
    path, graph = hub.fetch_encoder(name, variant, companions) if name else _locate_export(text, precision)
    local_evidence(ModelFolder(path), graph).require(text, ["encoder"])
    if graph is None and not name:
        path = _converted_encoder(path, variant)
    return ModelFolder(path), graph or _CONVERTED_GRAPH


def is_encoder(
    spec: ModelSource, precision: str | None, companions: Collection[str], device: str | None = None
) -> bool:
    """Whether a model is for `find_encoder`, and not `resolve`. It is fetched meanwhile, to ask the hub only once."""
    text = source_text(spec, "model")
    variant = Variant.parse(precision, device)
    if name := hub_name(text):
        return hub.fetch_any(name, variant, companions)
    if local_gguf(local_path(text), variant.for_checkpoint().precision):
        return False
    path, graph = _locate_export(text, precision)
    return local_evidence(ModelFolder(path), graph).likeliest_kind() == "encoder"


def _converted_encoder(folder: Path, variant: Variant) -> Path:
    """For a folder with no graph at the variant's precision."""
    files, objection = layouts.list_files(folder), None
    if layouts.is_checkpoint(files, None) and not (objection := checkpoints.why_not_convertible(folder, True)):
        return checkpoints.converted(folder, replace(variant, encoder=ENCODER))
    raise layouts.no_encoder_error(folder, files, variant.precision, objection)


def _locate_export(text: str, precision: str | None) -> Found:
    """`locate` for what is not on the hub. Converts nothing, so there may be no graph."""
    if (path := local_path(text)).is_dir():
        if {RECORD_FILE, "config.json", _CONVERTED_GRAPH} <= (files := layouts.list_files(path)):
            check_fixed_precision(ModelFolder(path), precision)
            return path, _CONVERTED_GRAPH
        return path, layouts.find_graph(files, precision)
    return locate(text, Variant(precision), ANY_KIND)
