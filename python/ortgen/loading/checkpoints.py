"""Converting a checkpoint once, into the cache."""

import hashlib
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ortgen import convert
from ortgen._errors import ArgumentError, ModelError
from ortgen.config.encoder_files import RECIPE_FILES, WORD_PIECES
from ortgen.config.image_processing import PROCESSOR_FILES
from ortgen.config.vision import image_settings_files
from ortgen.convert.sizes import Size, checkpoint_size, gguf_size
from ortgen.loading.room import Plan
from ortgen.loading.variant import Variant
from ortgen.sources import cache
from ortgen.sources.folder import ModelFolder
from ortgen.sources.gguf_names import parts_of
from ortgen.sources.hub_repository import Repository
from ortgen.sources.layouts import ENCODER_PRECISIONS

_INDEX = "model.safetensors.index.json"
_ENCODER_FILES = (*RECIPE_FILES, WORD_PIECES)


def converted(path: Path, variant: Variant, *, source: str = "", revision: str = "") -> Path:
    """The model folder made from a checkpoint's folder or a GGUF file. One from the hub gives its name and commit."""
    variant = variant.for_checkpoint()
    require_precision(source or path, variant)
    revision = revision or _fingerprint(path, _ENCODER_FILES if variant.encoder else ())
    key = cache.Key(source or str(path.resolve()), variant.label, revision, convert.CONVERTER_VERSION)

    def build(target: Path) -> None:
        if not source:  # The hub's were checked before they were downloaded.
            Plan(variant).require_room(path, _local_size(path, variant))
        _convert(path, target, variant)

    return cache.obtain(key, build)


def require_precision(model: object, variant: Variant) -> None:
    """Raise ArgumentError unless a checkpoint converts to the variant's precision."""
    precisions = ENCODER_PRECISIONS if variant.encoder else convert.PRECISIONS
    if variant.precision not in (None, *precisions):
        raise ArgumentError(f"{model} converts to {', '.join(precisions)}, not {variant.precision}")


def find_converted(source: str, variant: Variant, *, older: bool = False) -> Path | None:
    """The cached conversion of a hub checkpoint by this version of the converter or, if `older`, by an earlier one."""
    versions = range(1, convert.CONVERTER_VERSION) if older else [convert.CONVERTER_VERSION]
    wanted = (source, variant.for_checkpoint().label)
    found = [e for e in cache.entries() if (e.source, e.precision) == wanted and e.converter_version in versions]
    return found[-1].path if found else None


def download_checkpoint(repository: Repository, plan: Plan | None = None) -> Path:
    """A local folder with the repository's files that the converter reads, if there is room for the `plan`."""
    config = ModelFolder(repository.download(["config.json"])).read_json("config.json")
    patterns = [name for name in convert.CHECKPOINT_PATTERNS if not name.endswith((".safetensors", *PROCESSOR_FILES))]
    files = repository.matching(*patterns, *image_settings_files(config))
    if "model.safetensors" in repository.files:  # The converter then ignores an index.
        files, weights = [file for file in files if file != _INDEX], ["model.safetensors"]
    else:
        shards = ModelFolder(repository.download(files)).read_json(_INDEX).get("weight_map")
        weights = repository.named(map(str, shards.values() if isinstance(shards, dict) else ()))
    if plan:
        folder = ModelFolder(repository.download(["config.json"]))
        size = checkpoint_size(folder, repository.size_of(weights), repository.weight_count)
        plan.require_room(repository.name.text, size, repository.missing_bytes(weights))
    return repository.download([*files, *weights])


def download_encoder_files(repository: Repository) -> Path:
    """The local folder, with config.json and any files that only an encoder's conversion reads."""
    patterns = RECIPE_FILES if "tokenizer.json" in repository.files else _ENCODER_FILES
    return repository.download(["config.json", *repository.matching(*patterns)])


def why_not_convertible(folder: Path, as_encoder: bool | None = False) -> ModelError | None:
    """The converter's objection to the architecture in `folder`/config.json, if it has one. See `find_writer`."""
    from ortgen.convert.kinds import find_writer  # Slow to import.

    try:
        find_writer(ModelFolder(folder), as_encoder)
    except ModelError as error:
        return error
    return None


def _local_size(path: Path, variant: Variant) -> Size:
    from ortgen.convert.safetensors_files import SafetensorsFiles  # Slow to import.

    if not path.is_dir():
        return gguf_size(path.name, sum(part.stat().st_size for part in _files(path) if part.exists()))
    if objection := why_not_convertible(path, bool(variant.encoder)):
        raise objection
    entries = SafetensorsFiles(folder := ModelFolder(path)).entries.values()
    file_bytes = sum(file.stat().st_size for file in {entry.path for entry in entries})
    return checkpoint_size(folder, file_bytes, sum(math.prod(entry.shape) for entry in entries))


def _convert(folder: Path, target: Path, variant: Variant) -> None:
    from ortgen.convert.conversion import run_conversion  # Slow to import.

    show = sys.stderr is not None and sys.stderr.isatty()
    run_conversion(folder, target, variant.precision, variant.gpu, show=show, as_encoder=bool(variant.encoder))


def _files(path: Path) -> list[Path]:
    """Those that a conversion may read."""
    if not path.is_dir():
        return list(filter(os.path.lexists, map(path.with_name, parts_of(path.name))))
    patterns = (*convert.CHECKPOINT_PATTERNS, "*.safetensors")  # An index may give its shards any name.
    return sorted(path / name for name in ModelFolder(path).matching(*patterns))


def _fingerprint(checkpoint: Path, patterns: Sequence[str]) -> str:
    """Changes when a file does, or one that matches `patterns`, without reading the weights."""
    paths = {path.name: path for path in _files(checkpoint)}
    paths |= {name: checkpoint / name for name in ModelFolder(checkpoint).matching(*patterns)}
    stats = {name: path.stat() if path.exists() else path.lstat() for name, path in paths.items()}
    facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
