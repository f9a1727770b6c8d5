"""Converting a checkpoint once, into the cache."""

import hashlib
import sys
from pathlib import Path

from ortgen import convert
from ortgen._errors import ModelError
from ortgen.sources import cache
from ortgen.sources.folder import ModelFolder

DEFAULT_PRECISION = "int8"


def converted(folder: Path, precision: str | None, *, source: str = "", revision: str = "") -> Path:
    """The model folder made from the checkpoint in `folder`. A hub checkpoint gives its name and commit."""
    precision = precision or DEFAULT_PRECISION
    key = cache.Key(
        source or str(folder.resolve()), precision, revision or _fingerprint(folder), convert.CONVERTER_VERSION
    )
    show = sys.stderr is not None and sys.stderr.isatty()
    return cache.obtain(key, lambda target: convert.convert(folder, target, precision=precision, progress=show))


def why_not_convertible(folder: Path) -> ModelError | None:
    """The converter's objection to the architecture in `folder`/config.json, if it has one."""
    try:
        convert.check_architecture(folder)
    except ModelError as error:
        return error
    return None


def _fingerprint(folder: Path) -> str:
    """Changes when a file does, without reading the weights."""
    patterns = (*convert.CHECKPOINT_PATTERNS, "*.safetensors")  # An index may give its shards any name.
    files = sorted(folder / name for name in ModelFolder(folder).matching(*patterns))
    stats = {path.name: path.stat() if path.exists() else path.lstat() for path in files}
    facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
