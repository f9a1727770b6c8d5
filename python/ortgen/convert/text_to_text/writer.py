"""The conversion of a T5, BART or Marian checkpoint."""

from typing import Any

from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.generation_extras import GENERATION_CONFIG, extras_to_save
from ortgen.config.settings import Settings
from ortgen.config.text_to_text import Stack, TextToTextShape, text_to_text_config
from ortgen.convert.caches import cache_names, decoder_names
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.companions import write_json
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.job import Job, Record
from ortgen.convert.quantization_config import require_unquantized
from ortgen.convert.text_to_text.bart import BartBuilder, MarianBuilder
from ortgen.convert.text_to_text.builder import Builder
from ortgen.convert.text_to_text.t5 import T5Builder
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import GENAI_CONFIG

BUILDERS: dict[str, type[Builder]] = {"bart": BartBuilder, "marian": MarianBuilder, "t5": T5Builder}
"""By model_type."""


def read_text_to_text(folder: ModelFolder) -> TextToTextShape:
    """Raises ModelError for a config that cannot convert."""
    config = Settings.read(folder, "config.json")
    require_unquantized(config)
    shape = TextToTextShape.read(config)
    BUILDERS[config.get("model_type")].check(shape)
    return shape


def write_text_to_text(job: Job, shape: TextToTextShape) -> Record:
    """Write both graphs and their configs."""
    stacks, checkpoint = (shape.encoder, shape.decoder), Checkpoint(job.source, ("model.", ""))
    sections = {stack.name: _section(stack, job.form) for stack in stacks}
    config, extras = text_to_text_config(shape, GenerationDefaults(job.source, shape.config, job.source), sections)
    write_json(job.folder / GENAI_CONFIG, config)
    if extras:
        write_json(job.folder / GENERATION_CONFIG, extras_to_save(extras))
    task = job.progress.add_task(f"Converting to {job.form.precision}", total=sum(stack.layers for stack in stacks))
    for stack, write in zip(stacks, (Builder.encoder, Builder.decoder), strict=True):
        with GraphWriter(job.folder / sections[stack.name]["filename"]) as graph:
            kind = BUILDERS[shape.config.get("model_type")]
            builder = kind(graph, shape, checkpoint, job.form, lambda: job.progress.advance(task))
            checkpoint.check_last_layer(stack.layers, f"{builder.attention_names(stack, stack.layers)[1]}.weight")
            write(builder)
    return {}


def _section(stack: Stack, form: Format) -> dict[str, Any]:

    section: dict[str, Any] = {"filename": f"{stack.name}.onnx"}
    if stack.name == "encoder":
        return section | {"outputs": cache_names("present", "cross")}
    return section | decoder_names() | {"session_options": {"provider_options": form.providers}}
