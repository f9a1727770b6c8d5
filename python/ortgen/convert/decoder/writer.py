"""The conversion of a decoder's checkpoint."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import Progress

from ortgen.convert.architecture import Architecture
from ortgen.convert.calibration import Calibrator
from ortgen.convert.companions import GRAPH_FILE, write_configs, write_json
from ortgen.convert.decoder.builder import DecoderBuilder
from ortgen.convert.decoder.parts import MatrixSource, Parts
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.job import Job, Record
from ortgen.convert.matrices import LayerMatrices, Matrices
from ortgen.convert.sampling import sample_length, sample_text
from ortgen.convert.vision.tower import Tower
from ortgen.convert.vision.writer import EMBEDDING_FILE, find_tower, with_vision, write_embedding, write_tower
from ortgen.convert.weights import Weights
from ortgen.sources.layouts import GENAI_CONFIG


def write_decoder(job: Job, model: Architecture) -> Record:
    """Write the graph and its configs. Returns what the record says of the weights."""
    source, folder, form, calibrated = job.source, job.folder, job.form, job.calibrated
    weights = Weights(source, model)
    writer = _Writer(model, weights, job.progress)
    config = write_configs(source, folder, model, form.providers)
    if tower := None if job.text_only else find_tower(source, model):
        write_json(folder / GENAI_CONFIG, with_vision(config, tower))
        write_tower(job, tower)
    with TemporaryDirectory(dir=folder) as scratch:
        bos = config["model"].get("bos_token_id")
        # Each expert would see too few of the calibration tokens to be fitted to them.
        calibrate = partial(writer.calibrated, Path(scratch), bos) if calibrated and not model.has_experts else None
        matrices = Matrices(weights, form.precision, calibrate)
        writer.write(folder / GRAPH_FILE, matrices, form, f"Converting to {form.precision}", tower)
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

    def write(self, path: Path, matrices: MatrixSource, form: Format, label: str, tower: Tower | None = None) -> None:
        task = self._progress.add_task(label, total=len(self._model.layers) + 1)
        with GraphWriter(path) as graph:
            builder = DecoderBuilder(
                Parts(graph, self._model, self._weights, matrices, form, tower.decoder_input() if tower else None)
            )
            if tower:
                with GraphWriter(path.with_name(EMBEDDING_FILE)) as embedding:
                    write_embedding(embedding, builder.embedding_table(embedding), tower)
            stream = builder.embed()
            for layer in range(len(self._model.layers)):
                stream = builder.layer(layer, stream)
                self._progress.advance(task)
            builder.head(stream)
        self._progress.advance(task)
