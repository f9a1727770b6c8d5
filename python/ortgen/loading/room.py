"""Refusing a model that this machine has no room for, before a download or a conversion is spent on it."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.convert.sizes import Size
from ortgen.loading.variant import Variant
from ortgen.runtime.memory import usable_memory
from ortgen.sources import cache, hub_cache
from ortgen.sources.layouts import PRECISIONS

_OVERRIDE = "ORTGEN_ALLOW_OVERSIZE"


@dataclass(frozen=True)
class Plan:
    """What is to become of a checkpoint."""

    variant: Variant
    target: Path | None = None
    """The folder to convert it into, for use on any machine. None if it goes into the cache, to be loaded here."""

    def require_room(self, model: object, size: Size, download: int = 0) -> None:
        """Raise ModelError if the model will not fit in memory, or it and the `download` not on the disk."""
        precision = str(self.variant.for_checkpoint().precision)
        needed = size.converted_bytes(precision)
        if not self.target and not self.variant.gpu:  # A GPU's memory is unknown until its provider is loaded.
            fitting = [other for other in PRECISIONS if size.converted_bytes(other) <= usable_memory()]
            advice = f"; at {fitting[0]} it needs {_text(size.converted_bytes(fitting[0]))}" if fitting else ""
            _require_memory(f"{model} at {precision}", needed, advice)
        downloads = [(hub_cache.root(), download)] if download else []
        _require_disk(model, [*downloads, (self.target or cache.root(), needed)])


def require_room_as_is(model: object, variant: Variant, size: int, download: int) -> None:
    """`Plan.require_room` for graphs of `size` bytes, which need no conversion."""
    if download:
        if not variant.gpu:
            _require_memory(model, size)
        _require_disk(model, [(hub_cache.root(), download)])


def _require_memory(model: object, needed: int, advice: str = "") -> None:
    if needed > (limit := usable_memory()):
        _refuse(f"{model} needs about {_text(needed)} of memory, and this machine has {_text(limit)}{advice}")


def _require_disk(model: object, writes: Iterable[tuple[Path, int]]) -> None:
    """Each folder, which need not exist yet, must take that many more bytes."""
    needed: Counter[int] = Counter()
    for folder, count in writes:
        existing = next(filter(os.path.exists, (folder.absolute(), *folder.absolute().parents)))
        disk, usage = existing.stat().st_dev, shutil.disk_usage(existing)
        needed[disk] += count
        if usage.total and needed[disk] > usage.free:  # Some network file systems report no size.
            free = f"the disk of {folder} has {_text(usage.free)} free"
            _refuse(f"{model} needs about {_text(needed[disk])} of disk space, and {free}")


def _refuse(reason: str) -> None:
    if os.environ.get(_OVERRIDE) != "1":
        raise ModelError(f"{reason}. To try anyway, set {_OVERRIDE}=1")


def _text(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
