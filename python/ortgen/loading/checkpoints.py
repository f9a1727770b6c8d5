"""Converting a checkpoint once, into the cache. Nothing else in loading uses the converter."""

import hashlib
import sys
from pathlib import Path

from ortgen import convert
from ortgen._errors import ModelError
from ortgen.loading.variant import Variant
from ortgen.sources import cache
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_repository import Repository

_INDEX = "model.safetensors.index.json"


def converted(folder: Path, variant: Variant, *, source: str = "", revision: str = "") -> Path:
    """The model folder made from the checkpoint in `folder`. A hub checkpoint gives its name and commit."""
    variant = variant.for_checkpoint()
    key = cache.Key(
        source or str(folder.resolve()), variant.label, revision or _fingerprint(folder), convert.CONVERTER_VERSION
    )
    return cache.obtain(key, lambda target: _convert(folder, target, variant))


def find_converted(source: str, variant: Variant, *, older: bool = False) -> Path | None:
    """The cached conversion of a hub checkpoint by this version of the converter or, if `older`, by an earlier one."""
    versions = range(1, convert.CONVERTER_VERSION) if older else [convert.CONVERTER_VERSION]
    wanted = (source, variant.for_checkpoint().label)
    found = [e for e in cache.entries() if (e.source, e.precision) == wanted and e.converter_version in versions]
    return found[-1].path if found else None


def download_checkpoint(repository: Repository) -> Path:
    """A local folder with the repository's files that the converter reads."""
    files = repository.matching(*(name for name in convert.CHECKPOINT_PATTERNS if not name.endswith(".safetensors")))
    if "model.safetensors" in repository.files:  # The converter then ignores an index.
        return repository.download([*(file for file in files if file != _INDEX), "model.safetensors"])
    shards = ModelFolder(repository.download(files)).read_json(_INDEX).get("weight_map")
    return repository.download(repository.named(map(str, shards.values() if isinstance(shards, dict) else ())))


def why_not_convertible(folder: Path) -> ModelError | None:
    """The converter's objection to the architecture in `folder`/config.json, if it has one."""
    try:
        convert.check_architecture(folder)
    except ModelError as error:
        return error
    return None


def _convert(folder: Path, target: Path, variant: Variant) -> None:
    from ortgen.convert.conversion import run_conversion  # Slow to import.

    run_conversion(folder, target, variant.precision, variant.gpu, show=sys.stderr is not None and sys.stderr.isatty())


def _fingerprint(folder: Path) -> str:
    """Changes when a file does, without reading the weights."""
    patterns = (*convert.CHECKPOINT_PATTERNS, "*.safetensors")  # An index may give its shards any name.
    files = sorted(folder / name for name in ModelFolder(folder).matching(*patterns))
    stats = {path.name: path.stat() if path.exists() else path.lstat() for path in files}
    facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
