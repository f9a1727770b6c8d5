"""Choosing a GGUF file among those of a folder or a repository, and fetching it."""

from collections.abc import Collection
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.convert.inputs import check_gguf
from ortgen.convert.sizes import gguf_size
from ortgen.loading.room import Plan
from ortgen.sources import gguf_names, layouts
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_repository import Repository


def holds_only_gguf(files: Collection[str]) -> bool:
    """Whether the files have a GGUF model, and no model of another kind."""
    has_other = layouts.is_built(files) or layouts.is_checkpoint(files, None) or layouts.find_graph(files, None)
    return not has_other and not layouts.is_adapter(files) and bool(gguf_names.models_in(files))


def is_gguf_repository(repository: Repository) -> bool:
    """Whether its name stands for a GGUF file."""
    return bool(repository.name.choice) or holds_only_gguf(repository.files)


def local_gguf(path: Path, precision: str | None) -> Path | None:
    """`path` if it is a GGUF file; the one that suits `precision` if it is a folder of them."""
    if not path.is_dir():
        return path if gguf_names.is_gguf(path) else None
    if not holds_only_gguf(files := layouts.list_files(path)):
        return None
    name = gguf_names.choose(path, files, None, precision)
    first, *_ = map(ModelFolder(path).file, gguf_names.parts_of(name))
    return first


def download_gguf(repository: Repository, plan: Plan) -> Path:
    """The local path of the file that the name or the precision picks, with any other parts beside it."""
    name, precision = repository.name, plan.variant.for_checkpoint().precision
    try:
        first = gguf_names.choose(name.repository, repository.files, name.choice, precision)
    except ModelError as lack:
        raise repository.explain(lack) from None
    check_gguf(name.text, repository.gguf_architecture)
    parts = gguf_names.parts_of(first)
    if missing := [part for part in parts if part not in repository.files]:
        raise repository.explain(ModelError(f"{name.repository} lacks {missing[0]}, a part of {first}"))
    plan.require_room(name.text, gguf_size(first, repository.size_of(parts)), repository.missing_bytes(parts))
    return repository.download(parts) / first
