"""What a model spec refers to: a folder, an ONNX or GGUF file, a URL or a name on the hub."""

import os
from collections.abc import Collection
from pathlib import Path

from ortgen._errors import ArgumentError, ModelError
from ortgen.config.exports import infer_config
from ortgen.config.genai_config import read_genai_config
from ortgen.config.model_files import ModelFiles
from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.loading import checkpoints, download, hub
from ortgen.loading.adapters import base_of, check_adapter, with_adapter
from ortgen.loading.fetched import Found
from ortgen.loading.gguf_files import holds_only_gguf, local_gguf
from ortgen.loading.kinds import ANY_KIND, Kind, local_evidence, require_text
from ortgen.loading.names import ModelSource, hub_name, local_path, source_text
from ortgen.loading.room import Plan
from ortgen.loading.variant import Variant
from ortgen.runtime.providers import choose_providers
from ortgen.sources import layouts
from ortgen.sources.files import unreadable
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import CONFIG_FILES, RECORD_FILE


def resolve(
    spec: ModelSource,
    *,
    precision: str | None = None,
    device: str | None = None,
    tokenizer: ModelSource | None = None,
    kinds: Collection[Kind] = ANY_KIND,
) -> ModelFiles:
    """The files of a model, downloaded and converted if they must be. `tokenizer` names one that is elsewhere.

    `device` picks the files that suit it, and need not be on this machine.
    A model that is none of `kinds` is refused before that work.
    """
    text = source_text(spec, "model")
    variant = Variant.parse(precision, device)
    tokenizer_folder = None if tokenizer is None else _tokenizer_folder(source_text(tokenizer, "tokenizer"))
    return _resolve(text, variant, tokenizer_folder, kinds)


def _resolve(
    text: str, variant: Variant, tokenizer_folder: ModelFolder | None, kinds: Collection[Kind], *, is_base: bool = False
) -> ModelFiles:
    try:
        path, graph = locate(text, variant, kinds)
    except OSError as error:
        raise unreadable(text, error) from None
    if graph is None and layouts.is_adapter(layouts.list_files(path)):
        if is_base:
            raise ModelError(f"{text} is an adapter too")
        return _resolve_adapter(text, ModelFolder(path), variant, tokenizer_folder, kinds)
    # A local checkpoint's own files, not their copies in the cache: those are the ones to mend if they are damaged.
    given, folder = local_path(text), ModelFolder(path)
    is_local_folder = not hub_name(text) and given.is_dir() and not holds_only_gguf(layouts.list_files(given))
    tokenizer_folder = tokenizer_folder or _own_tokenizer_folder(ModelFolder(given) if is_local_folder else folder)
    # Some are read only later, but a model that would be refused then should not load.
    folder.check(*CONFIG_FILES)
    tokenizer_folder.check(*TOKENIZER_PATTERNS)
    local_evidence(folder, graph).require(text, kinds)
    if graph is None:
        check_fixed_precision(folder, variant.precision)
        config = read_genai_config(folder)
    else:
        config = infer_config(folder, graph, tokenizer_folder)
    folder.file(config["model"]["decoder"]["filename"])
    return ModelFiles(text, folder, tokenizer_folder, config)


def _resolve_adapter(
    text: str, adapter: ModelFolder, variant: Variant, tokenizer: ModelFolder | None, kinds: Collection[Kind]
) -> ModelFiles:
    """The base's files. A tokenizer that was saved with the adapter is the one that it was trained with."""
    base = base_of(adapter)
    tokenizer = tokenizer or (adapter if adapter.has("tokenizer.json") else None)
    try:
        return with_adapter(_resolve(base, variant, tokenizer, kinds, is_base=True), adapter, text)
    except ModelError as error:
        where = f"base_model_name_or_path in {adapter.path / layouts.ADAPTER_CONFIG}"
        raise type(error)(f"cannot load the base of the adapter {text} (see {where}): {error}") from None


def find_adapter(spec: ModelSource) -> ModelFolder:
    """The folder of a PEFT adapter, downloaded if it is on the hub."""
    text = source_text(spec, "adapter")
    if name := hub_name(text):
        return ModelFolder(hub.fetch_adapter(name))
    folder = ModelFolder(
        local_path(text).parent if local_path(text).name in layouts.ADAPTER_FILES else local_path(text)
    )
    if not folder.has(layouts.ADAPTER_CONFIG):
        raise ModelError(f"{text} is not a PEFT adapter: that is a hub name, or a folder with an adapter_config.json")
    check_adapter(folder)
    return folder


def find_checkpoint(spec: ModelSource, variant: Variant | None = None, target: Path = Path()) -> Path:
    """The folder or GGUF file that is to be converted into `target`, downloaded if it is on the hub."""
    text, variant = source_text(spec, "checkpoint"), (variant or Variant(None)).for_checkpoint()
    if name := hub_name(text):
        return hub.fetch_checkpoint(name, Plan(variant, target))
    if file := local_gguf(local_path(text), variant.precision):
        return file
    if not (local_path(text) / "config.json").is_file():
        kinds = "a hub name (owner/name), a folder with a config.json, or a GGUF file"
        raise ModelError(f"{text} is not a checkpoint: that is {kinds}")
    return local_path(text)


def find_tokenizer(spec: ModelSource) -> Path | None:
    """The file or folder to read a tokenizer from, with nothing converted. None if `resolve` must say."""
    text = source_text(spec, "model")
    path = hub.fetch_configured_tokenizer(name) if (name := hub_name(text)) else local_path(text)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        files = layouts.list_files(path)
        return None if layouts.is_adapter(files) or holds_only_gguf(files) else path
    return path if path.suffix == ".json" and os.path.lexists(path) else None


def find_plain_graph(spec: ModelSource) -> Path:
    """The ONNX file of a model that has no config and no tokenizer, downloaded if it is on the hub."""
    text = source_text(spec, "model")
    if name := hub_name(text):
        return hub.fetch_plain_graph(name)
    if (path := local_path(text)).is_dir():
        path /= layouts.find_graph(layouts.list_files(path), None) or "model.onnx"
    if not path.is_file():
        raise ModelError(f"{text} was not found: expected an .onnx file, a folder with one, or a hub name")
    return path


def has_own_config(spec: ModelSource) -> bool:
    """Whether a model is a local folder with a genai_config.json, which loads with no download or conversion."""
    return os.path.lexists(local_path(source_text(spec, "model")) / layouts.GENAI_CONFIG)


def check_device(spec: ModelSource, device: str | None) -> None:
    """Raise ModelError for a missing device, before a download or a conversion is spent on it."""
    if device != "auto" and not has_own_config(spec):  # Such a config may choose among several devices.
        choose_providers([], device)


def locate(text: str, variant: Variant, kinds: Collection[Kind]) -> Found:
    """The model's folder and, unless its genai_config.json says, the graph in it."""
    if name := hub_name(text):
        return hub.fetch_model(name, variant, kinds)
    path, precision = local_path(text), variant.precision
    if file := local_gguf(path, variant.for_checkpoint().precision):
        require_text(text, kinds)
        return checkpoints.converted(file, variant), None
    if path.is_dir():
        local_evidence(ModelFolder(path), layouts.find_graph(layouts.list_files(path), precision)).require(text, kinds)
        return _locate_in_folder(path, variant)
    if path.name == layouts.GENAI_CONFIG and path.is_file():
        return path.parent, None
    if not download.is_url(text) and not path.is_file():
        forms = "a folder, an .onnx or .gguf file, a URL or a hub name (owner/name)"
        raise ModelError(f"{text} was not found: a model is {forms}")
    if precision:
        raise ArgumentError(f"precision={precision!r} cannot apply to {text}, which is one file")
    path = download.download(text) if download.is_url(text) else path
    folder = _folder_of_graph(path)
    return folder, path.relative_to(folder).as_posix()


def _folder_of_graph(graph: Path) -> Path:
    """A graph under onnx/ belongs to the folder above, but only if that is a model's: the graph may read all of it."""
    own, above = graph.parent, graph.parent.parent
    is_nested = own.name == "onnx" and not (own / "config.json").exists()
    marks = ("config.json",) if (own / "tokenizer.json").exists() else ("config.json", "tokenizer.json", "vocab.json")
    return above if is_nested and any((above / name).exists() for name in marks) else own


def _locate_in_folder(folder: Path, variant: Variant) -> Found:
    files, precision = layouts.list_files(folder), variant.precision
    if layouts.is_built(files) or layouts.is_adapter(files):
        return folder, None
    graph = layouts.find_graph(files, precision, variant.gpu)
    if layouts.is_checkpoint(files, precision) and (graph is None or checkpoints.why_not_convertible(folder) is None):
        return checkpoints.converted(folder, variant), None
    if graph is None:
        nested = ModelFolder(folder).matching(f"*/{layouts.GENAI_CONFIG}")
        raise layouts.no_model_error(folder, files.union(nested), precision)
    return folder, graph


def check_fixed_precision(folder: ModelFolder, precision: str | None) -> None:
    """Raise ArgumentError if a folder that is already converted is asked for at another precision."""
    if precision and folder.read_json(RECORD_FILE, optional=True).get("precision") != precision:
        raise ArgumentError(f"precision={precision!r} cannot apply to {folder}, which is already converted")


def _tokenizer_folder(text: str) -> ModelFolder:
    name, path = hub_name(text), local_path(text)
    folder = hub.fetch_tokenizer(name) if name else path.parent if path.name == "tokenizer.json" else path
    if not any((folder / file).is_file() for file in ("tokenizer.json", "vocab.json")):
        raise ModelError(f"tokenizer={text!r} must be a tokenizer.json, or a folder or hub name that has one")
    return ModelFolder(folder)


def _own_tokenizer_folder(folder: ModelFolder) -> ModelFolder:
    is_nested = not folder.has("tokenizer.json") and folder.has("tokenizer/tokenizer.json")
    return folder.subfolder("tokenizer") if is_nested else folder
