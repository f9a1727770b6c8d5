"""Models on the Hugging Face hub. It is asked only for what has not been fetched before."""

import fnmatch
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ortgen import convert
from ortgen._errors import ModelError
from ortgen._files import TOKENIZER_FILES, read_json
from ortgen.loading import cache, checkpoints, layouts
from ortgen.loading.model_files import CONFIG_FILES
from ortgen.loading.whisper_config import optimum_companions, other_graphs

_PART = r"\w[\w.-]*"
_NAME = re.compile(
    rf"(?P<repository>{_PART}/{_PART})(?P<subfolder>(?:/{_PART})*)(?:@(?P<revision>\w[\w./-]*))?", re.ASCII
)
_POINTER = "snapshot.json"
_TOKENIZER = "tokenizer"  # In place of a precision, in the key of a tokenizer's entry.
_EXPORT = "export"  # Likewise, for a graph that was fetched with other companions than a text model's.


@dataclass(frozen=True)
class HubName:
    """owner/name[/subfolder][@revision]"""

    text: str
    repository: str
    prefix: str
    """The subfolder with a slash after it, or nothing."""
    revision: str | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None unless `text` has that form."""
        match = _NAME.fullmatch(text)
        if not match:
            return None
        return cls(text, match["repository"], f"{match['subfolder']}/".lstrip("/"), match["revision"])


def find_model(name: HubName, precision: str | None) -> tuple[Path, str | None] | None:
    """What `fetch_model` returned before, if it is still there."""
    for entry in reversed(cache.entries()):
        if entry.source != name.text:
            continue
        if entry.converter_version == convert.CONVERTER_VERSION and precision != _TOKENIZER:
            if entry.precision == (precision or checkpoints.DEFAULT_PRECISION):
                return entry.path, None
        elif entry.converter_version == 0 and entry.precision == (precision or ""):
            pointer = read_json(entry.path / _POINTER)
            if all(Path(pointer["folder"], file).exists() for file in pointer["files"]):
                return Path(pointer["folder"]), pointer["graph"]
            cache.remove(entry)
    return None


def fetch_model(name: HubName, precision: str | None) -> tuple[Path, str | None]:
    """A local folder for the model and, if it has no genai_config.json, the graph in it to run."""
    if found := find_model(name, precision):
        return found
    repository = _Repository(name)
    files, graph = repository.files, None
    if layouts.GENAI_CONFIG in files:
        config = read_json(repository.download([layouts.GENAI_CONFIG]) / layouts.GENAI_CONFIG)
        decoder = str(config.get("model", {}).get("decoder", {}).get("filename", "model.onnx"))
        graphs = [decoder, *other_graphs(config).values()]
    else:
        graph = layouts.find_graph(files, precision)
        if layouts.is_checkpoint(files, precision):
            objection = checkpoints.why_not_convertible(repository.download(["config.json"]))
            if objection is None:
                folder = repository.download(repository.matching(*convert.CHECKPOINT_PATTERNS))
                return checkpoints.converted(folder, precision, source=name.text, revision=repository.commit), None
            if graph is None:
                raise objection
        if graph is None:
            raise layouts.no_model_error(name.text, files, precision)
        graphs = [graph, *optimum_companions(graph, files)]
    wanted = repository.matching(*CONFIG_FILES, *TOKENIZER_FILES, *graphs, *(f"{file}[._]data*" for file in graphs))
    return repository.download_and_remember(wanted, precision or "", graph), graph


def fetch_checkpoint(name: HubName) -> Path:
    """A local folder with the files that the converter reads. Weights that it could not convert are not fetched."""
    repository = _Repository(name)
    if "config.json" not in repository.files:
        raise ModelError(f"{name.text} is not a checkpoint: it has no config.json")
    convert.check_architecture(repository.download(["config.json"]))
    return repository.download(repository.matching(*convert.CHECKPOINT_PATTERNS))


def fetch_tokenizer(name: HubName) -> Path:
    """A local folder with the repository's tokenizer files."""
    if found := find_model(name, _TOKENIZER):
        return found[0]
    repository = _Repository(name)
    return repository.download_and_remember(repository.matching(*TOKENIZER_FILES), _TOKENIZER, None)


def fetch_export(name: HubName, precision: str | None, companions: Iterable[str]) -> tuple[Path, str]:
    """A local folder with an exported graph and the files that match `companions`, and that graph. Converts nothing."""
    variant = f"{_EXPORT}-{precision}" if precision else _EXPORT
    if found := find_model(name, variant):
        return found[0], str(found[1])
    repository = _Repository(name)
    graph = layouts.require_export(name.text, repository.files, precision)
    wanted = repository.matching(*companions, graph, f"{graph}[._]data*")
    return repository.download_and_remember(wanted, variant, graph), graph


def local_snapshot(name: HubName) -> Path | None:
    """The folder where the hub's own cache keeps what it has of this repository."""
    import huggingface_hub

    for file in (*CONFIG_FILES, "tokenizer.json"):
        found = huggingface_hub.try_to_load_from_cache(name.repository, name.prefix + file, revision=name.revision)
        if isinstance(found, str):
            return Path(found).parent
    return None


class _Repository:
    """One commit's files: on the hub, or in the hub's cache if the hub cannot be reached."""

    def __init__(self, name: HubName) -> None:
        import huggingface_hub

        self._name = name
        self._offline_folder: Path | None = None
        try:
            info = huggingface_hub.model_info(name.repository, revision=name.revision, timeout=30)
        except Exception as error:  # The errors of whichever HTTP library the hub's client uses.
            self._offline_folder = local_snapshot(name)
            if self._offline_folder is None:
                raise _hub_error(name, error) from None
            self.files = layouts.list_files(self._offline_folder)
            self.commit = self._offline_folder.parts[-1 - name.prefix.count("/")]
            return
        paths = [sibling.rfilename for sibling in info.siblings or []]
        self.files = {path.removeprefix(name.prefix) for path in paths if path.startswith(name.prefix)}
        self.commit = str(info.sha)

    def matching(self, *patterns: str) -> list[str]:
        return sorted({file for pattern in patterns for file in fnmatch.filter(self.files, pattern)})

    def download(self, files: list[str]) -> Path:
        import huggingface_hub

        if self._offline_folder:
            return self._offline_folder
        name = self._name
        try:
            patterns = [name.prefix + file for file in files]
            snapshot = huggingface_hub.snapshot_download(
                name.repository, revision=name.revision, allow_patterns=patterns
            )
        except Exception as error:
            raise _hub_error(name, error) from None
        self.commit = Path(snapshot).name  # The branch may have moved since it was listed.
        return Path(snapshot, name.prefix)

    def download_and_remember(self, files: list[str], precision: str, graph: str | None) -> Path:
        """The files stay in the hub's cache; our entry only says which they are."""
        folder = self.download(files)

        def write_pointer(entry: Path) -> None:
            (entry / _POINTER).write_text(json.dumps({"folder": str(folder), "files": files, "graph": graph}))

        # What the hub's cache holds may be part of an interrupted download, so it is not remembered as whole.
        if not self._offline_folder:
            cache.obtain(cache.Key(self._name.text, precision, self.commit), write_pointer)
        return folder


def _hub_error(name: HubName, error: Exception) -> ModelError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        cause = f"the hub answered {status}: check the name, and for a gated or private model set HF_TOKEN"
    else:
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return ModelError(f"{name.text} is not a local folder, and could not be fetched from the hub ({cause})")
