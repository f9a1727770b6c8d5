"""The conversion of an encoder's checkpoint."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from ortgen._errors import ArgumentError
from ortgen.convert.companions import GRAPH_FILE
from ortgen.convert.encoders.bert import BertBuilder
from ortgen.convert.encoders.builder import Target
from ortgen.convert.encoders.calibration import Samples, sample_inputs
from ortgen.convert.encoders.companions import write_companions
from ortgen.convert.encoders.modernbert import ModernBert, ModernBertBuilder
from ortgen.convert.encoders.shape import EncoderShape
from ortgen.convert.graph import GraphWriter
from ortgen.convert.job import Job, Record
from ortgen.sources.files import is_file_name
from ortgen.sources.layouts import ENCODER_PRECISIONS


def write_bert(job: Job, shape: EncoderShape) -> Record:
    return _write(job, shape, lambda target: BertBuilder(target, shape, job.source).write())


def write_modernbert(job: Job, model: ModernBert) -> Record:
    return _write(job, model.shape, lambda target: ModernBertBuilder(target, model, job.source).write())


def _write(job: Job, shape: EncoderShape, build: Callable[[Target], None]) -> Record:
    if (precision := job.form.precision) not in ENCODER_PRECISIONS:
        raise ArgumentError(f"an encoder converts to {', '.join(ENCODER_PRECISIONS)}, not {precision}")
    tokenizer = write_companions(job)
    calibrates = precision == "int8" and not job.form.providers  # A GPU does not round its activations.
    task = job.progress.add_task(f"Converting to {precision}", total=shape.layers * (1 + calibrates))

    def advance() -> None:
        job.progress.advance(task)

    samples: Samples = {}
    if calibrates:
        # ONNX Runtime's Python session opens only paths that are valid UTF-8.
        with TemporaryDirectory(dir=job.folder if is_file_name(str(job.folder.resolve())) else None) as scratch:
            with GraphWriter(draft := Path(scratch, GRAPH_FILE)) as graph:
                build(Target(graph, job.form, advance, is_draft=True))
            samples = sample_inputs(draft, tokenizer, shape.vocab_size, shape.positions // 2)
    with GraphWriter(job.folder / GRAPH_FILE) as graph:
        build(Target(graph, job.form, advance, samples))
    return {"calibrated": calibrates}
