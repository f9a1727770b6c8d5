"""What a caller names a model by, and whether that is a path or a name on the hub."""

import os
from pathlib import Path

from ortgen._errors import ArgumentError
from ortgen.sources.hub_name import HubName

ModelSource = str | os.PathLike[str]
"""What names a model: a folder, an ONNX or GGUF file, a URL or a name on the hub."""


def source_text(spec: object, what: str) -> str:
    """A ModelSource as text. Raises ArgumentError, which calls it `what`, for anything else."""
    text = os.fspath(spec) if isinstance(spec, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text or len(text) > 4096:
        raise ArgumentError(f"the {what} must be named by a path, a hub name or a URL, not {spec!r:.200}")
    return text


def hub_name(text: str) -> HubName | None:
    """A path wins over a hub name, and so does a mistyped path in a folder that exists."""
    first = text.partition("/")[0]
    is_file = text.endswith(".onnx") or (text.endswith(".gguf") and text.count("/") < 2)
    return None if is_file or os.path.lexists(first) else HubName.parse(text)


def local_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path.expanduser raises for an unknown user)
