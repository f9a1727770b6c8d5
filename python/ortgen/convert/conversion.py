"""One conversion, from start to end."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress

from ortgen._errors import ArgumentError
from ortgen.convert.architecture import Architecture, read_architecture
from ortgen.convert.calibration import Calibrator
from ortgen.convert.companions import GRAPH_FILE, copy_tokenizer, write_configs
from ortgen.convert.decoder.builder import DecoderBuilder
from ortgen.convert.decoder.parts import MatrixSource, Parts
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.inputs import open_source
from ortgen.convert.matrices import LayerMatrices, Matrices
from ortgen.convert.sampling import sample_length, sample_text
from ortgen.convert.target import write_record
from ortgen.convert.version import CONVERTER_VERSION
from ortgen.convert.weights import Weights
from ortgen.convert.whisper import write_whisper
from ortgen.convert.whisper_weights import WhisperShape, read_whisper_shape
from ortgen.runtime.providers import device_providers, gpu_of
from ortgen.sources.files import is_file_name
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import PRECISIONS, default_precision


def run_conversion(
    checkpoint: Path,
    target: Path,
    precision: str | None,
    device: str | None,
    *,
    fast: bool = False,
    show: bool = False,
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
    model, form = read_whisper_shape(source) or read_architecture(source), Format(precision, providers)
    progress = Progress(console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False, disable=not show)
    with stage(target) as folder, progress if show else nullcontext():
        record: dict[str, object] = {"converter_version": CONVERTER_VERSION, "precision": precision}
        record["calibrated"] = False
        copy_tokenizer(source, folder)
        if isinstance(model, WhisperShape):
            write_whisper(source, folder, model, form, progress)
        else:
            record |= _write_decoder(source, folder, model, form, progress, calibrated=calibrated)
        write_record(folder, record | ({"device": gpu} if gpu else {}))


def _write_decoder(
    source: ModelFolder, folder: Path, model: Architecture, form: Format, progress: Progress, *, calibrated: bool
) -> dict[str, object]:
    """Returns what the record says of the weights."""
    weights = Weights(source, model)
    writer = _Writer(model, weights, progress)
    config = write_configs(source, folder, model, form.providers)
    with TemporaryDirectory(dir=folder) as scratch:
        bos = config["model"].get("bos_token_id")
        # Each expert would see too few of the calibration tokens to be fitted to them.
        calibrate = partial(writer.calibrated, Path(scratch), bos) if calibrated and not model.has_experts else None
        matrices = Matrices(weights, form.precision, calibrate)
        writer.write(folder / GRAPH_FILE, matrices, form, f"Converting to {form.precision}")
    stored = {"quantised_source": sorted(matrices.notes), "layer_bits": sorted(matrices.layer_bits)}
    return {"calibrated": matrices.is_calibrated} | (stored if matrices.notes else {})


class _Writer:
    def __init__(self, model: Architecture, weights: Weights, progress: Progress) -> None:
        self._model, self._weights, self._progress = model, weights, progress

    def calibrated(self, scratch: Path, bos: int | None) -> LayerMatrices:
        draft = scratch / "draft.onnx"
        self.write(draft, Matrices(self._weights, "int8"), Format("int8", []), "Preparing to calibrate")
        task = self._progress.add_task("Sampling calibration text", total=sample_length(self._model))
        tokens = sample_text(draft, self._model, bos, lambda: self._progress.advance(task))
        return Calibrator(self._model, self._weights, tokens, scratch).matrix

    def write(self, path: Path, matrices: MatrixSource, form: Format, label: str) -> None:
        task = self._progress.add_task(label, total=len(self._model.layers) + 1)
        with GraphWriter(path) as graph:
            builder = DecoderBuilder(Parts(graph, self._model, self._weights, matrices, form))
            stream = builder.embed()
            for layer in range(len(self._model.layers)):
                stream = builder.layer(layer, stream)
                self._progress.advance(task)
            builder.head(stream)
        self._progress.advance(task)
