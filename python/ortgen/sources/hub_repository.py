"""A repository on the Hugging Face hub: its name, its list of files, and fetching some of them."""

import fnmatch
import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ortgen._errors import ModelError
from ortgen.sources.layouts import CONFIG_FILES, list_files

_PART = r"\w[\w.-]*"
_NAME = re.compile(
    rf"(?P<repository>{_PART}/{_PART})(?P<subfolder>(?:/{_PART})*)(?:@(?P<revision>\w[\w./-]*))?", re.ASCII
)


class HubError(ModelError):
    """The hub could not be reached, or would not give a repository's files."""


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


def local_snapshot(name: HubName) -> Path | None:
    """The folder where the hub's own cache keeps what it has of this repository."""
    import huggingface_hub

    for file in (*CONFIG_FILES, "tokenizer.json"):
        found = huggingface_hub.try_to_load_from_cache(name.repository, name.prefix + file, revision=name.revision)
        if isinstance(found, str):
            return Path(found).parent
    return None


class Repository:
    """One commit's files: on the hub, or in the hub's cache if the hub cannot be reached."""

    def __init__(self, name: HubName) -> None:
        import huggingface_hub

        self._name = name
        self._offline_folder: Path | None = None
        self._fetched: tuple[set[str], Path] | None = None  # The last fetch's files, and their folder.
        try:
            info = huggingface_hub.model_info(name.repository, revision=name.revision, timeout=30)
        except Exception as error:  # The errors of whichever HTTP library the hub's client uses.
            self._offline_folder = local_snapshot(name)
            if self._offline_folder is None:
                raise _hub_error(name, error) from None
            self.files = list_files(self._offline_folder)
            self.commit = self._offline_folder.parts[-1 - name.prefix.count("/")]
            return
        paths = [sibling.rfilename for sibling in info.siblings or []]
        self.files = {path.removeprefix(name.prefix) for path in paths if path.startswith(name.prefix)}
        self.commit = str(info.sha)

    @property
    def is_offline(self) -> bool:
        """Whether `files` is only what the hub's cache happens to hold."""
        return self._offline_folder is not None

    def matching(self, *patterns: str) -> list[str]:
        """The files that match any of these glob patterns."""
        return sorted({file for pattern in patterns for file in fnmatch.filter(self.files, pattern)})

    def download(self, files: list[str]) -> Path:
        """The folder in the hub's cache that now has these files."""
        if self._offline_folder:
            return self._offline_folder
        # A model loads without its optional files, only differently, but not without its weights. Fetching those
        # last means that a download which is cut short cannot pass for a whole one.
        companions = [file for file in files if not file.endswith((".onnx", ".safetensors"))]
        if 0 < len(companions) < len(files):
            self._fetch(companions)
        return self._fetch(files)

    def _fetch(self, files: list[str]) -> Path:
        import huggingface_hub

        if self._fetched and self._fetched[0].issuperset(files):
            return self._fetched[1]
        name = self._name
        try:
            patterns = [glob.escape(name.prefix + file) for file in files]
            snapshot = huggingface_hub.snapshot_download(
                name.repository, revision=name.revision, allow_patterns=patterns
            )
        except Exception as error:
            raise _hub_error(name, error) from None
        self.commit = Path(snapshot).name  # The branch may have moved since it was listed.
        self._fetched = set(files), Path(snapshot, name.prefix)
        return self._fetched[1]


def _hub_error(name: HubName, error: Exception) -> HubError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        cause = f"the hub answered {status}: check the name, and for a gated or private model set HF_TOKEN"
    else:
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return HubError(f"{name.text} is not a local folder, and could not be fetched from the hub ({cause})")
