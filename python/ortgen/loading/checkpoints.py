"""Converting a checkpoint once, into the cache."""

import hashlib
import sys
from pathlib import Path

from ortgen import convert
from ortgen._errors import ModelError
from ortgen.loading import cache
from ortgen.loading.model_files import confine_all

DEFAULT_PRECISION = "int8"


def converted(folder: Path, precision: str | None, *, source: str = "", revision: str = "") -> Path:
    """The model folder made from the checkpoint in `folder`. A hub checkpoint gives its name and commit."""
    confine_all(folder, convert.CHECKPOINT_PATTERNS)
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
    files = sorted({path for pattern in convert.CHECKPOINT_PATTERNS for path in folder.glob(pattern) if path.exists()})
    facts = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
