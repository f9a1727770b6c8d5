"""One commit of a repository on the Hugging Face hub: its list of files, and fetching some of them."""

import fnmatch
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ortgen._errors import ModelError
from ortgen.sources import hub_cache
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_name import HubName
from ortgen.sources.hub_progress import DownloadProgress
from ortgen.sources.hub_requests import hub_error, was_answered, with_retries
from ortgen.sources.layouts import GENAI_CONFIG

if TYPE_CHECKING:
    from huggingface_hub import ModelInfo

_TIMEOUT_S = 30
_SMALL_FILES_AT_ONCE = 8
_WEIGHTS = re.compile(r"\.(onnx|safetensors|gguf|bin)$|[._]data(_\d+)?$")
_SUPERSEDED = {"vocab.json": "tokenizer.json", "merges.txt": "tokenizer.json"}
# A model loads without these, but answers differently. Nearly every repository has the first group.
_USUAL = ("config.json", "generation_config.json", "tokenizer_config.json")
_OCCASIONAL = ("chat_template.jinja", "modules.json", "sentence_bert_config.json")


class Repository(ABC):
    """A model's files at one commit. Their names are relative to its subfolder."""

    is_offline = False
    """Whether `files` is only what the hub's cache holds."""
    task: str | None = None
    """What the model's card says that it is for, such as "feature-extraction"."""
    gguf_architecture: str | None = None
    """As the hub read it from one of the GGUF files."""
    weight_count: int | None = None
    """As the hub counted them in the safetensors files."""

    def __init__(self, name: HubName, commit: str, sizes: Mapping[str, int]) -> None:
        self.name, self.commit, self.files, self._sizes = name, commit, set(sizes), sizes
        self.folder = hub_cache.snapshot(name, commit)

    @property
    def known_files(self) -> set[str]:
        """`files`, and any others that the hub is known to have."""
        return self.files

    def matching(self, *patterns: str) -> list[str]:
        """The files to fetch for these glob patterns, none of which a model must have."""
        return _matching(self.files, patterns)

    def named(self, names: Iterable[str]) -> list[str]:
        """The files to fetch for these names, which a model must have. Loading it reports those that the hub lacks."""
        return sorted(self.files.intersection(names))

    def size_of(self, files: Iterable[str]) -> int:
        """In bytes."""
        return sum(self._sizes.get(file, 0) for file in set(files))

    def missing_bytes(self, files: Iterable[str]) -> int:
        """What `download` would add to the hub's cache."""
        return self.size_of(file for file in files if not (self.folder / file).exists())

    @abstractmethod
    def download(self, files: Collection[str]) -> Path:
        """`folder`, which now has these files."""

    @abstractmethod
    def finish(self) -> None:
        """Call this when all of a model has been downloaded."""

    def explain(self, lack: ModelError) -> ModelError:
        """The error to raise when `files` lack something."""
        return lack


class RemoteRepository(Repository):
    """On the hub, which is asked once what the revision is. Files are then fetched by commit."""

    def __init__(self, name: HubName, info: "ModelInfo", sizes: Mapping[str, int], progress: DownloadProgress) -> None:
        super().__init__(name, str(info.sha), sizes)
        self.task, self._progress = info.pipeline_tag, progress
        if not name.prefix:  # The hub describes one model for each repository.
            self.weight_count = info.safetensors.total if info.safetensors else None
            architecture = (info.gguf or {}).get("architecture")
            self.gguf_architecture = None if architecture == "clip" else architecture  # That is an image tower's file.

    def download(self, files: Collection[str]) -> Path:
        hub_cache.save_note(self.name, self.commit, self.files, files)
        missing = [file for file in files if not (self.folder / file).exists()]
        self._progress.expect({file: self._sizes[file] for file in missing})
        # Weights come last, so that no program takes a download that was cut short for a whole one.
        with ThreadPoolExecutor(_SMALL_FILES_AT_ONCE) as pool:
            list(pool.map(self._fetch, [file for file in missing if not _WEIGHTS.search(file)]))
        for file in filter(_WEIGHTS.search, missing):
            self._fetch(file)
        return self.folder

    def finish(self) -> None:
        self._progress.close()
        if self.folder.is_dir():
            hub_cache.save_commit(self.name, self.commit)  # Not sooner: the commit before this one may be whole.

    def _fetch(self, file: str) -> None:
        from huggingface_hub import hf_hub_download

        repository, path, bar = self.name.repository, self.name.prefix + file, self._progress.tqdm_class(file)
        try:
            with_retries(lambda: hf_hub_download(repository, path, revision=self.commit, tqdm_class=bar))
        except Exception as error:  # Of the client, its HTTP library or its Xet library.
            raise hub_error(self.name, error) from None


class CachedRepository(Repository):
    """In the hub's cache, for want of the hub, which gave `failure`. It refuses to give part of a model."""

    is_offline = True

    def __init__(self, name: HubName, commit: str, failure: Exception) -> None:
        folder = hub_cache.snapshot(name, commit)
        paths = filter(Path.is_file, folder.rglob("*"))
        super().__init__(name, commit, {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths})
        self._failure, self._listed = failure, hub_cache.listing(name, commit)
        self._doubted: list[str] = []

    @property
    def known_files(self) -> set[str]:
        return self.files.union(self._listed or ())

    def matching(self, *patterns: str) -> list[str]:
        if self._listed is None:
            self._doubt([file for file in (*_USUAL, *_OCCASIONAL) if file in patterns])
        files = _matching(self.known_files, patterns)
        return [file for file in files if file in self.files or _SUPERSEDED.get(file) not in self.files]

    def named(self, names: Iterable[str]) -> list[str]:
        return sorted(set(names) if self._listed is None else self._listed.intersection(names))

    def download(self, files: Collection[str]) -> Path:
        if missing := sorted(set(files) - self.files):
            raise hub_error(self.name, self._failure, f". The copy in its cache lacks {_some(missing)}")
        return self.folder

    def finish(self) -> None:
        if self._doubted:
            warnings.warn(
                f"{self.name.text} is loaded from the hub's cache, which has no {_some(self._doubted)}. "
                "Without the hub, ortgen cannot tell whether the model should",
                stacklevel=2,
            )

    def explain(self, lack: ModelError) -> ModelError:
        return hub_error(self.name, self._failure, ". The copy in its cache lacks the files for this")

    def _doubt(self, wanted: list[str]) -> None:
        """With no list of the repository's files, one that is not here may be absent there too, or just not fetched."""
        settled = self.files | {file.removeprefix(place) for file in self.files for place in ("onnx/", "tokenizer/")}
        if GENAI_CONFIG in self.files:
            settled |= {"config.json", "generation_config.json"}
        # transformers saves a template in one place or the other, and an encoder has no use for one.
        settings = ModelFolder(self.folder).read_json("tokenizer_config.json", optional=True)
        if settings.get("chat_template") or "modules.json" in wanted:
            settled.add("chat_template.jinja")
        unknown = [
            file for file in wanted if not (file in settled or hub_cache.is_known_absent(self.name, self.commit, file))
        ]
        if ".gitattributes" in self.files:  # No loader asks for this, so someone fetched the whole repository.
            self._doubted += [file for file in unknown if file in _USUAL]
        elif unknown and (was_answered(self._failure) or set(unknown) & set(_USUAL)):
            advice = f"If the model has no such file, name the folder {self.folder}"
            raise hub_error(self.name, self._failure, f". The copy in its cache lacks {_some(unknown)}. {advice}")
        else:
            self._doubted += unknown


@contextmanager
def open_repository(name: HubName) -> Iterator[Repository]:
    """The repository on the hub or, if that fails, in the hub's cache. Raises HubError if it is in neither."""
    with closing(DownloadProgress(f"Downloading {name.text}")) as progress:
        yield _connect(name, progress)


def _connect(name: HubName, progress: DownloadProgress) -> Repository:
    from huggingface_hub import HfApi

    try:
        info = with_retries(
            lambda: HfApi().model_info(name.repository, revision=name.revision, timeout=_TIMEOUT_S, files_metadata=True)
        )
        if not re.fullmatch("[0-9a-f]{40}", str(info.sha)):
            raise ValueError("its answer names no commit; check HF_ENDPOINT")
    except Exception as error:  # Of the client or its HTTP library.
        if cached := hub_cache.cached_commit(name):
            return CachedRepository(name, cached, error)
        raise hub_error(name, error) from None
    everything = {file.rfilename: file.size or 0 for file in info.siblings or []}
    sizes = {path.removeprefix(name.prefix): size for path, size in everything.items() if path.startswith(name.prefix)}
    if name.prefix and not sizes:
        folders = sorted({path.rpartition("/")[0] for path in everything} - {""})
        others = f"it has {_some(folders)}" if folders else "it has none"
        raise ModelError(f"{name.repository} on the hub has no subfolder {name.prefix.rstrip('/')}; {others}")
    return RemoteRepository(name, info, sizes, progress)


def _matching(files: Collection[str], patterns: Iterable[str]) -> list[str]:
    return sorted({file for pattern in patterns for file in fnmatch.filter(files, pattern)})


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
