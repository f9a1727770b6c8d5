"""What has been fetched from the hub before, found without asking it again."""

import json
from dataclasses import replace
from pathlib import Path

from ortgen.loading import checkpoints
from ortgen.loading.variant import BESIDE_EXPORT, ENCODER, Variant
from ortgen.runtime.providers import GPU_DEVICES
from ortgen.sources import cache
from ortgen.sources.hub_name import HubName
from ortgen.sources.hub_repository import Repository

Found = tuple[Path, str | None]
"""A model's folder and, unless a config or a conversion fixes it, the graph in it to run."""

# These stand in place of a precision in the key of a cache entry.
TOKENIZER = "tokenizer"
CONFIGURED_TOKENIZER = "tokenizer-config"  # A tokenizer that was fetched with its model's configs.
ADAPTER = "adapter"
PLAIN_GRAPH = "graph"  # A graph that needs no other file.
_EXPORT = "export"  # An encoder's graph, whose companions are not a text model's.

_POINTER = "snapshot.json"


def is_cached(name: HubName, variant: Variant) -> bool:
    """Whether what `hub.fetch_model` returned before would serve without the hub."""
    return bool(find_model(name, variant) or find_substitute(name, variant))


def find_model(name: HubName, variant: Variant) -> Found | None:
    """A generative model's conversion, its files as they were fetched, or an adapter's."""
    if folder := checkpoints.find_converted(name.text, variant):
        return folder, None
    for gpu in (None, *GPU_DEVICES):
        found = find_remembered(name, Variant(variant.precision, gpu).label)
        if found and (gpu == variant.gpu or found[1] is None):  # A genai_config.json leaves no graph to choose.
            return found
    return find_remembered(name, ADAPTER)


def find_substitute(name: HubName, variant: Variant) -> Found | None:
    """What serves until the hub can give the model: an older converter's work or, for a GPU, the CPU's files."""
    for other in [variant, *variant.on_cpu()]:
        if found := find_model(name, other):
            return found
        if older := checkpoints.find_converted(name.text, other, older=True):
            return older, None
    return None


def find_encoder(name: HubName, variant: Variant) -> Found | None:
    """An encoder's export, or else its conversion."""
    if found := find_remembered(name, export_label(variant.precision)):
        return found
    for encoder in (ENCODER, BESIDE_EXPORT) if variant.precision else (ENCODER,):
        if folder := checkpoints.find_converted(name.text, replace(variant, encoder=encoder)):
            return folder, None
    return None


def cached_adapter(name: HubName) -> Path | None:
    """The folder of a PEFT adapter that has been fetched."""
    found = find_remembered(name, ADAPTER)
    return found[0] if found else None


def cached_plain_graph(name: HubName) -> Path | None:
    """What `hub.fetch_plain_graph` returned before, if it is still there."""
    found = find_remembered(name, PLAIN_GRAPH)
    return found[0] / str(found[1]) if found else None


def export_label(precision: str | None) -> str:
    """For `remember`, with an encoder's export."""
    return f"{_EXPORT}-{precision}" if precision else _EXPORT


def remember(repository: Repository, files: list[str], label: str, graph: str | None) -> Path:
    """Fetch the files. They stay in the hub's cache; our entry only says which they are."""
    folder = repository.download(files)
    repository.finish()

    def write_pointer(entry: Path) -> None:
        (entry / _POINTER).write_text(json.dumps({"folder": str(folder), "files": files, "graph": graph}))

    if not repository.is_offline:
        cache.obtain(cache.Key(repository.name.text, label, repository.commit), write_pointer)
    return folder


def find_remembered(name: HubName, label: str) -> Found | None:
    """The folder and the graph that `remember` was given, if the hub's cache still has the files."""
    for entry in reversed(cache.entries()):
        if (entry.source, entry.precision, entry.converter_version) == (name.text, label, 0):
            pointer = json.loads((entry.path / _POINTER).read_bytes())
            if all(path.exists() for path in remembered_files(entry)):
                return Path(pointer["folder"]), pointer["graph"]
            cache.remove(entry)
    return None


def remembered_files(entry: cache.CacheEntry) -> list[Path]:
    """The files in the hub's cache that an entry points to. A conversion has none."""
    if not (entry.path / _POINTER).exists():
        return []
    pointer = json.loads((entry.path / _POINTER).read_bytes())
    return [Path(pointer["folder"], file) for file in pointer["files"]]
