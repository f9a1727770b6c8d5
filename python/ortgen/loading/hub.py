"""Models on the Hugging Face hub. It is asked only for what has not been fetched before."""

import glob
import posixpath
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.config.adapter_config import AdapterConfig
from ortgen.config.encoder_decoders import optimum_graphs, other_graphs
from ortgen.config.genai_config import section
from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.config.vision import export_graphs, image_settings_files, vision_graphs
from ortgen.graph.graph_file import read_graph
from ortgen.loading import checkpoints, fetched
from ortgen.loading.fetched import Found
from ortgen.loading.gguf_files import download_gguf, is_gguf_repository
from ortgen.loading.kinds import Evidence, Kind, config_file, local_evidence, require_text
from ortgen.loading.room import Plan, require_room_as_is
from ortgen.loading.variant import BESIDE_EXPORT, ENCODER, Variant
from ortgen.sources import hub_cache, layouts
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_name import HubName
from ortgen.sources.hub_repository import CachedRepository, Repository, open_repository
from ortgen.sources.hub_requests import HubError
from ortgen.sources.layouts import CONFIG_FILES

_VOCABULARIES = ("tokenizer.json", "vocab.json")


def cached_snapshot(name: HubName, variant: Variant) -> Path | None:
    """The model's path in the hub's cache, if any. Raises ModelError if it is partial, external data aside."""
    if not (commit := hub_cache.cached_commit(name)):
        return None
    repository = CachedRepository(name, commit, ConnectionError())
    if is_gguf_repository(repository):
        return download_gguf(repository, Plan(variant))
    if _converts(repository, variant.precision):
        return checkpoints.download_checkpoint(repository)
    graphs = _graphs(repository, variant)[1]
    return repository.download([*repository.matching(*_companions(repository)), *repository.named(graphs)])


def fetch_model(name: HubName, variant: Variant, kinds: Collection[Kind]) -> Found:
    """A local folder for the model and, if it has no genai_config.json, the graph in it to run."""
    if found := fetched.find_model(name, variant):
        return found
    try:
        with open_repository(name) as repository:
            if repository.is_offline and (older := checkpoints.find_converted(name.text, variant, older=True)):
                return older, None
            _require_kind(repository, kinds)
            return _fetch_model(repository, variant)
    except HubError:
        if substitute := fetched.find_substitute(name, variant):
            return substitute
        raise


def fetch_checkpoint(name: HubName, plan: Plan) -> Path:
    """The local folder or GGUF file for the converter to read. Weights that it could not convert are not fetched."""
    with open_repository(name) as repository:
        if is_gguf_repository(repository):
            path = download_gguf(repository, plan)
            repository.finish()
            return path
        if "config.json" not in repository.files:
            raise repository.explain(ModelError(f"{name.text} is not a checkpoint: it has no config.json"))
        if "modules.json" in repository.files or _evidence(repository).likeliest_kind() == "encoder":
            checkpoints.download_encoder_files(repository)
        if objection := checkpoints.why_not_convertible(repository.download(["config.json"]), None):
            raise objection
        if not layouts.is_checkpoint(repository.files, None):
            raise repository.explain(ModelError(f"{name.text} is not a checkpoint: it has no safetensors weights"))
        checkpoints.download_checkpoint(repository, plan)
        repository.finish()
        return repository.folder


def fetch_adapter(name: HubName) -> Path:
    """A local folder with a PEFT adapter, and its tokenizer if it has one."""
    if found := fetched.cached_adapter(name):
        return found
    with open_repository(name) as repository:
        return _fetch_adapter(repository)


def fetch_plain_graph(name: HubName) -> Path:
    """The repository's float32 graph, and no other file."""
    if found := fetched.cached_plain_graph(name):
        return found
    with open_repository(name) as repository:
        if not (graph := layouts.find_graph(repository.files, "fp32")):
            raise repository.explain(ModelError(f"{name.text} has no ONNX graph on the hub"))
        return fetched.remember(repository, [graph], fetched.PLAIN_GRAPH, graph) / graph


def fetch_tokenizer(name: HubName) -> Path:
    """A local folder with the repository's tokenizer files."""
    if found := fetched.find_remembered(name, fetched.TOKENIZER):
        return found[0]
    with open_repository(name) as repository:
        if repository.files.isdisjoint(_VOCABULARIES):
            raise repository.explain(ModelError(f"tokenizer={name.text!r} has no tokenizer.json on the hub"))
        return fetched.remember(repository, repository.matching(*TOKENIZER_PATTERNS), fetched.TOKENIZER, None)


def fetch_configured_tokenizer(name: HubName) -> Path:
    """A local folder with a model's tokenizer and the configs that give its token ids."""
    if found := fetched.find_model(name, Variant(None)) or fetched.find_remembered(name, fetched.CONFIGURED_TOKENIZER):
        return found[0]
    try:
        with open_repository(name) as repository:
            if is_gguf_repository(repository):
                return _fetch_model(repository, Variant(None))[0]
            if layouts.is_adapter(repository.files):
                return _fetch_adapter(repository)
            if repository.files.isdisjoint(_VOCABULARIES):
                raise repository.explain(ModelError(f"{name.text} has no tokenizer.json on the hub"))
            if repository.files.isdisjoint(CONFIG_FILES) and layouts.find_graph(repository.files, None):
                return _fetch_model(repository, Variant(None))[0]  # Only its graph shows it to be a model.
            files = repository.matching(*CONFIG_FILES, *TOKENIZER_PATTERNS)
            return fetched.remember(repository, files, fetched.CONFIGURED_TOKENIZER, None)
    except HubError:
        if substitute := fetched.find_substitute(name, Variant(None)):
            return substitute[0]
        raise


def fetch_encoder(name: HubName, variant: Variant, companions: Iterable[str]) -> Found:
    """A local folder with an encoder's export and the files that match `companions`, and that graph.

    A repository with no export is converted, and then no graph is named.
    """
    if found := fetched.find_encoder(name, variant):
        return found
    with open_repository(name) as repository:
        _require_kind(repository, ["encoder"])
        return _fetch_encoder(repository, variant, companions)


def fetch_any(name: HubName, variant: Variant, companions: Iterable[str]) -> bool:
    """`fetch_encoder` or `fetch_model`, whichever suits the model. True if it was the first."""
    encoder = fetched.find_encoder(name, variant)
    model = fetched.find_model(name, variant) or fetched.find_substitute(name, variant)
    if encoder and _is_encoder(*encoder):
        return True
    if model and not _is_encoder(*model):
        return False
    with open_repository(name) as repository:
        # A config may leave the kind open, and then the graph tells.
        is_encoder = _evidence(repository).likeliest_kind() == "encoder"
        if is_encoder := is_encoder or _is_encoder(*_fetch_model(repository, variant)):
            _fetch_encoder(repository, variant, companions)
        return is_encoder


def _is_encoder(folder: Path, graph: str | None) -> bool:
    return local_evidence(ModelFolder(folder), graph).likeliest_kind() == "encoder"


def _require_kind(repository: Repository, kinds: Collection[Kind]) -> None:
    if is_gguf_repository(repository):
        require_text(repository.name.text, kinds)
    _evidence(repository).require(repository.name.text, kinds)


def _evidence(repository: Repository) -> Evidence:
    config = config_file(repository.files)
    folder = ModelFolder(repository.download([config] if config else []))
    graph = layouts.find_graph(repository.files, None) if repository.is_offline else None
    return Evidence(folder, repository.files, graph, repository.task)


def _fetch_model(repository: Repository, variant: Variant) -> Found:
    if is_gguf_repository(repository):
        return _convert(repository, variant, download_gguf(repository, Plan(variant))), None
    if layouts.is_adapter(repository.files):
        return _fetch_adapter(repository), None
    if _converts(repository, variant.precision):
        return _convert(repository, variant, checkpoints.download_checkpoint(repository, Plan(variant))), None
    graph, graphs = _graphs(repository, variant)
    wanted = _with_weights(repository, _companions(repository), graphs)
    require_room_as_is(repository.name.text, variant, repository.size_of(wanted), repository.missing_bytes(wanted))
    return fetched.remember(repository, wanted, variant.label, graph), graph


def _fetch_adapter(repository: Repository) -> Path:
    """What is not supported is refused before the weights are fetched."""
    if missing := [name for name in layouts.ADAPTER_FILES if name not in repository.files]:
        raise repository.explain(ModelError(f"{repository.name.text} is not a PEFT adapter with an {missing[0]}"))
    AdapterConfig.read(ModelFolder(repository.download([layouts.ADAPTER_CONFIG])))
    return fetched.remember(
        repository, repository.matching(*layouts.ADAPTER_FILES, *TOKENIZER_PATTERNS), fetched.ADAPTER, None
    )


def _fetch_encoder(repository: Repository, variant: Variant, companions: Iterable[str]) -> Found:
    """An export always comes first, so that a name goes on giving the vectors that indexes were built from."""
    name, precision, objection = repository.name.text, variant.precision, None
    if graph := layouts.find_graph(repository.files, precision):
        wanted = _with_weights(repository, companions, [graph])
        return fetched.remember(repository, wanted, fetched.export_label(precision), graph), graph
    if layouts.is_checkpoint(repository.files, None) and not layouts.find_graph(repository.known_files, precision):
        objection = checkpoints.why_not_convertible(checkpoints.download_encoder_files(repository), as_encoder=True)
        if not objection:
            variant = replace(variant, encoder=BESIDE_EXPORT if layouts.find_graph(repository.files, None) else ENCODER)
            checkpoints.require_precision(name, variant)
            return _convert(repository, variant, checkpoints.download_checkpoint(repository, Plan(variant))), None
    raise repository.explain(layouts.no_encoder_error(name, repository.files, precision, objection))


def _converts(repository: Repository, precision: str | None) -> bool:
    """Whether to use the repository's checkpoint, and not a graph."""
    if layouts.GENAI_CONFIG in repository.files or not layouts.is_checkpoint(repository.files, precision):
        return False
    objection = checkpoints.why_not_convertible(repository.download(["config.json"]))
    if objection and layouts.find_graph(repository.files, precision) is None:
        raise objection
    return objection is None


def _graphs(repository: Repository, variant: Variant) -> tuple[str | None, list[str]]:
    """The graph to run, unless a genai_config.json says, and all that the model has."""
    folder = ModelFolder(repository.folder)
    if layouts.GENAI_CONFIG in repository.files:
        repository.download([layouts.GENAI_CONFIG])
        config, path = folder.read_json(layouts.GENAI_CONFIG), folder.path / layouts.GENAI_CONFIG
        decoder = str(section(config, "model.decoder", str(path)).get("filename", "model.onnx"))
        return None, [decoder, *other_graphs(config).values(), *vision_graphs(config).values()]
    repository.download(repository.matching(layouts.GENAI_CONFIG))  # Offline, a built folder may have lost it.
    graph = layouts.find_graph(repository.files, variant.precision, variant.gpu)
    if graph is None:
        raise repository.explain(layouts.no_model_error(repository.name.text, repository.files, variant.precision))
    config = folder.read_json("config.json", optional=True)
    has_encoder = config.get("model_type") == "whisper" or config.get("is_encoder_decoder")
    others = optimum_graphs(graph) if has_encoder else export_graphs(graph, repository.files)
    return graph, [graph, *others.values()]


def _companions(repository: Repository) -> list[str]:
    """The patterns of the files that go with a generative model's graphs."""
    name = config_file(repository.files)
    config = ModelFolder(repository.download([name])).read_json(name) if name else {}
    return [*CONFIG_FILES, *TOKENIZER_PATTERNS, *map(glob.escape, image_settings_files(config))]


def _convert(repository: Repository, variant: Variant, path: Path) -> Path:
    repository.finish()
    if repository.is_offline:  # The hub has not confirmed that the copy is whole, so it must not stand for the commit.
        return checkpoints.converted(path, variant)
    return checkpoints.converted(path, variant, source=repository.name.text, revision=repository.commit)


def _with_weights(repository: Repository, companions: Iterable[str], graphs: list[str]) -> list[str]:
    """Fetch the companions and the graphs. Returns those files, and the data files that the graphs name."""
    files = sorted({*repository.matching(*companions), *repository.named(graphs)})
    folder = ModelFolder(repository.download(files))
    for graph in repository.named(graphs):
        names = read_graph(folder, graph).facts.external_sizes
        files += repository.named(posixpath.normpath(posixpath.join(graph, "..", name)) for name in names)
    return files
