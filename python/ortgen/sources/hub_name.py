"""The name of a model on the Hugging Face hub."""

import re
from dataclasses import dataclass
from typing import Self

_PART = r"\w[\w.-]*"
_NAME = re.compile(
    rf"(?P<repository>{_PART}/{_PART})(?P<subfolder>(?:/{_PART})*?)"
    rf"(?:/(?P<file>{_PART}\.gguf)|:(?P<tag>{_PART}))?(?:@(?P<revision>\w[\w./-]*))?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubName:
    """owner/name[/subfolder][/FILE.gguf or :TAG][@revision]"""

    text: str
    repository: str
    prefix: str
    """The subfolder with a slash after it, or nothing."""
    revision: str | None
    choice: str | None = None
    """Which GGUF file: its name, or its quantisation."""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None unless `text` has that form."""
        match = _NAME.fullmatch(text)
        if not match or ".." in (match["revision"] or ""):  # Git forbids it, and a revision names a file in the cache.
            return None
        prefix = f"{match['subfolder']}/".lstrip("/")
        return cls(text, match["repository"], prefix, match["revision"], match["file"] or match["tag"])
