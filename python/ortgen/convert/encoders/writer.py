"""The conversion of an encoder's checkpoint."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from ortgen.convert.architecture import Architecture
from ortgen.convert.companions import GRAPH_FILE
from ortgen.convert.encoders.bert import BertBuilder
from ortgen.convert.encoders.builder import Target
from ortgen.convert.encoders.calibration import Samples, sample_inputs
from ortgen.convert.encoders.companions import write_companions
from ortgen.convert.encoders.decoder import build_decoder, complete_configs
from ortgen.convert.encoders.modernbert import ModernBert, ModernBertBuilder
from ortgen.convert.encoders.shape import EncoderShape
from ortgen.convert.graph import GraphWriter
from ortgen.convert.job import Job, Record
from ortgen.convert.weights import Weights
from ortgen.sources.files import is_file_name


def write_bert(job: Job, shape: EncoderShape) -> Record:
    return _write(
        job,
        shape.layers,
        shape.vocab_size,
        shape.positions,
        lambda target: BertBuilder(target, shape, job.source).write(),
    )


def write_modernbert(job: Job, model: ModernBert) -> Record:
    sizes = model.shape.layers, model.shape.vocab_size, model.shape.positions
    return _write(job, *sizes, lambda target: ModernBertBuilder(target, model, job.source).write())


def write_embedding_decoder(job: Job, model: Architecture) -> Record:
    weights, sizes = Weights(job.source, model), (len(model.layers), model.vocab_size, model.context_length)
    record = _write(job, *sizes, lambda target: build_decoder(target, model, weights))
    complete_configs(job, model)
    return record


def _write(job: Job, layers: int, vocab_size: int, positions: int, build: Callable[[Target], None]) -> Record:
    precision, tokenizer = job.form.precision, write_companions(job)
    calibrates = precision == "int8" and not job.form.providers  # A GPU does not round its activations.
    task = job.progress.add_task(f"Converting to {precision}", total=layers * (1 + calibrates))

    def advance() -> None:
        job.progress.advance(task)

    samples: Samples = {}
    if calibrates:
        # ONNX Runtime's Python session opens only paths that are valid UTF-8.
        with TemporaryDirectory(dir=job.folder if is_file_name(str(job.folder.resolve())) else None) as scratch:
            with GraphWriter(draft := Path(scratch, GRAPH_FILE)) as graph:
                build(Target(graph, job.form, advance, is_draft=True))
            samples = sample_inputs(draft, tokenizer, vocab_size, positions // 2)
    with GraphWriter(job.folder / GRAPH_FILE) as graph:
        build(Target(graph, job.form, advance, samples))
    return {"calibrated": calibrates}
