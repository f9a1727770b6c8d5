"""One conversion, from start to end."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from ortgen._errors import ArgumentError
from ortgen.convert.companions import copy_tokenizer
from ortgen.convert.format import Format
from ortgen.convert.inputs import open_source
from ortgen.convert.job import Job, Record
from ortgen.convert.kinds import find_writer
from ortgen.convert.target import write_record
from ortgen.convert.version import CONVERTER_VERSION
from ortgen.runtime.providers import device_providers, gpu_of
from ortgen.sources.files import is_file_name
from ortgen.sources.layouts import PRECISIONS, default_precision


def run_conversion(
    checkpoint: Path,
    target: Path,
    precision: str | None,
    device: str | None,
    *,
    fast: bool = False,
    show: bool = False,
    text_only: bool = False,
    as_encoder: bool | None = None,
    stage: Callable[[Path], AbstractContextManager[Path]] = nullcontext,
) -> None:
    """See `ortgen.convert.convert`. Writes into the empty folder that `stage` gives: by default, `target` itself."""
    gpu, providers = gpu_of(device), device_providers(device)
    precision = default_precision(gpu) if precision is None else precision
    if precision not in PRECISIONS:
        raise ArgumentError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    source, calibrated = open_source(checkpoint), precision == "int4" and not fast
    if calibrated and not is_file_name(str(target.resolve())):
        raise ArgumentError(f"calibration needs a path that is valid UTF-8, and {str(target.resolve())!r} is not")
    write, form = find_writer(source, as_encoder), Format(precision, providers)
    progress = Progress(console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False, disable=not show)
    with stage(target) as folder, progress if show else nullcontext():
        record: Record = {"converter_version": CONVERTER_VERSION, "precision": precision, "calibrated": False}
        copy_tokenizer(source, folder)
        record |= write(Job(source, folder, form, progress, calibrated, text_only))
        write_record(folder, record | ({"device": gpu} if gpu else {}))
