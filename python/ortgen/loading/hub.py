"""Models on the Hugging Face hub. It is asked only for what has not been fetched before."""

import json
import posixpath
from collections.abc import Iterable
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.config.genai_config import section
from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.config.whisper import optimum_companions, other_graphs
from ortgen.graph.graph_file import read_graph
from ortgen.loading import checkpoints
from ortgen.sources import cache, layouts
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_repository import HubError, HubName, Repository
from ortgen.sources.layouts import CONFIG_FILES

_POINTER = "snapshot.json"
_TOKENIZER = "tokenizer"  # In place of a precision, in the key of a tokenizer's entry.
_EXPORT = "export"  # Likewise, for a graph that was fetched with other companions than a text model's.


def is_cached(name: HubName, precision: str | None) -> bool:
    """Whether what `fetch_model` returned before would serve without the hub."""
    return bool(_find_model(name, precision) or checkpoints.find_converted(name.text, precision, older=True))


def fetch_model(name: HubName, precision: str | None) -> tuple[Path, str | None]:
    """A local folder for the model and, if it has no genai_config.json, the graph in it to run."""
    if found := _find_model(name, precision):
        return found
    # An older converter's work serves until the hub can give the checkpoint again. Its own cache may hold only part.
    older = checkpoints.find_converted(name.text, precision, older=True)
    try:
        repository = Repository(name)
        return (older, None) if older and repository.is_offline else _fetch_model(name, repository, precision)
    except HubError:
        if older is None:
            raise
        return older, None


def fetch_checkpoint(name: HubName) -> Path:
    """A local folder with the files that the converter reads. Weights that it could not convert are not fetched."""
    repository = Repository(name)
    if "config.json" not in repository.files:
        raise ModelError(f"{name.text} is not a checkpoint: it has no config.json")
    if objection := checkpoints.why_not_convertible(repository.download(["config.json"])):
        raise objection
    return checkpoints.download_checkpoint(repository)


def fetch_tokenizer(name: HubName) -> Path:
    """A local folder with the repository's tokenizer files."""
    if found := _find_remembered(name, _TOKENIZER):
        return found[0]
    repository = Repository(name)
    return _remember(name, repository, repository.matching(*TOKENIZER_PATTERNS), _TOKENIZER, None)


def fetch_export(name: HubName, precision: str | None, companions: Iterable[str]) -> tuple[Path, str]:
    """A local folder with an exported graph and the files that match `companions`, and that graph. Converts nothing."""
    variant = f"{_EXPORT}-{precision}" if precision else _EXPORT
    if found := _find_remembered(name, variant):
        return found[0], str(found[1])
    repository = Repository(name)
    graph = layouts.require_export(name.text, repository.files, precision)
    return _remember(name, repository, _with_weights(repository, companions, [graph]), variant, graph), graph


def _fetch_model(name: HubName, repository: Repository, precision: str | None) -> tuple[Path, str | None]:
    files, graph = repository.files, None
    if layouts.GENAI_CONFIG in files:
        folder = ModelFolder(repository.download([layouts.GENAI_CONFIG]))
        config, path = folder.read_json(layouts.GENAI_CONFIG), folder.path / layouts.GENAI_CONFIG
        graphs = [str(section(config, "model.decoder", str(path)).get("filename", "model.onnx"))]
        graphs += other_graphs(config).values()
    else:
        graph = layouts.find_graph(files, precision)
        if layouts.is_checkpoint(files, precision):
            objection = checkpoints.why_not_convertible(repository.download(["config.json"]))
            if objection is None:
                return _convert(name, repository, precision), None
            if graph is None:
                raise objection
        if graph is None:
            raise layouts.no_model_error(name.text, files, precision)
        graphs = [graph, *optimum_companions(graph, files)]
    wanted = _with_weights(repository, [*CONFIG_FILES, *TOKENIZER_PATTERNS], graphs)
    return _remember(name, repository, wanted, precision or "", graph), graph


def _find_model(name: HubName, precision: str | None) -> tuple[Path, str | None] | None:
    folder = checkpoints.find_converted(name.text, precision)
    return (folder, None) if folder else _find_remembered(name, precision or "")


def _find_remembered(name: HubName, variant: str) -> tuple[Path, str | None] | None:
    """The folder and the graph that `_remember` was given, if the hub's cache still has the files."""
    for entry in reversed(cache.entries()):
        if (entry.source, entry.precision, entry.converter_version) == (name.text, variant, 0):
            pointer = json.loads((entry.path / _POINTER).read_bytes())
            if all(Path(pointer["folder"], file).exists() for file in pointer["files"]):
                return Path(pointer["folder"]), pointer["graph"]
            cache.remove(entry)
    return None


def _convert(name: HubName, repository: Repository, precision: str | None) -> Path:
    folder = checkpoints.download_checkpoint(repository)
    if repository.is_offline:  # Another program may have fetched only part, so it must not stand for the commit.
        return checkpoints.converted(folder, precision)
    return checkpoints.converted(folder, precision, source=name.text, revision=repository.commit)


def _with_weights(repository: Repository, companions: Iterable[str], graphs: list[str]) -> list[str]:
    """Fetch the companions and the graphs. Returns those files, and the data files that the graphs name."""
    files = sorted({*repository.matching(*companions), *repository.files.intersection(graphs)})
    folder = ModelFolder(repository.download(files))
    for graph in repository.files.intersection(graphs):
        names = read_graph(folder, graph).facts.external_sizes
        files += repository.files & {posixpath.normpath(posixpath.join(graph, "..", name)) for name in names}
    return files


def _remember(name: HubName, repository: Repository, files: list[str], variant: str, graph: str | None) -> Path:
    """Fetch the files. They stay in the hub's cache; our entry only says which they are."""
    folder = repository.download(files)

    def write_pointer(entry: Path) -> None:
        (entry / _POINTER).write_text(json.dumps({"folder": str(folder), "files": files, "graph": graph}))

    if not repository.is_offline:
        cache.obtain(cache.Key(name.text, variant, repository.commit), write_pointer)
    return folder
