"""Finding a checkpoint's tower, and writing it as onnxruntime-genai lays out a multimodal folder."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ortgen._errors import ModelError
from ortgen.config.image_processing import PROCESSOR_FILES, from_transformers, read_image_settings, to_transforms
from ortgen.config.settings import Settings
from ortgen.config.vision import EMBEDS
from ortgen.convert.architecture import Architecture
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.companions import write_json
from ortgen.convert.decoder.parts import TOKENS_SHAPE
from ortgen.convert.graph import GraphWriter
from ortgen.convert.job import Job
from ortgen.convert.operators import Table
from ortgen.convert.vision.qwen import Qwen3Tower, Qwen35Tower
from ortgen.convert.vision.siglip import Gemma3Tower, Idefics3Tower
from ortgen.convert.vision.tower import FEATURES, Tower, TowerBlocks
from ortgen.sources.folder import ModelFolder

TOWERS: Mapping[str, type[Tower]] = {
    "gemma3": Gemma3Tower,
    "idefics3": Idefics3Tower,
    "qwen3_5": Qwen35Tower,
    "qwen3_5_moe": Qwen35Tower,
    "qwen3_vl": Qwen3Tower,
    "smolvlm": Idefics3Tower,
}
VISION_FILE, EMBEDDING_FILE, PROCESSOR_FILE = "vision.onnx", "embedding.onnx", PROCESSOR_FILES[0]


def find_tower(source: ModelFolder, text: Architecture) -> Tower | None:
    """None if only the text model converts. That is all that a folder holds if it was saved with no processor."""
    config = Settings.read(source, "config.json")
    kind = TOWERS.get(model_type := str(config.get("model_type")))
    if not kind or not any(map(source.has, PROCESSOR_FILES)) or kind.telltale not in Checkpoint(source, kind.prefixes):
        return None
    try:
        return kind(config, text, from_transformers(read_image_settings(source), model_type))
    except ModelError as error:
        warnings.warn(f"converting only the text model, which will take no images: {error}", stacklevel=2)
        return None


def write_tower(job: Job, tower: Tower) -> None:
    """The graph, and one file with the image settings in both transformers' form and onnxruntime-genai's."""
    task = job.progress.add_task("Converting the image tower", total=tower.stack.layers)
    with GraphWriter(job.folder / VISION_FILE) as graph:
        read = Checkpoint(job.source, tower.prefixes).read_shaped
        blocks = TowerBlocks(graph, read, job.form, tower.stack.width, tower.stack.epsilon)
        tower.write(blocks, lambda: job.progress.advance(task))
    settings = {"image_processor_type": type(tower).__name__, **read_image_settings(job.source).values}
    write_json(job.folder / PROCESSOR_FILE, settings | to_transforms(tower.steps))


def write_embedding(graph: GraphWriter, table: Table, tower: Tower) -> None:
    """Token ids to embeddings, with the rows of features in place of as many placeholders as there are rows."""
    text, dtype = tower.text, table.dtype
    width = tower.decoder_input().width(text)
    ids = graph.input("input_ids", np.int64, TOKENS_SHAPE)
    features = graph.input(FEATURES, dtype, ["image_tokens", width])
    is_image = graph.node("Equal", "/images", ids, graph.constant(tower.placeholder))
    known = graph.node("Where", "/known", is_image, graph.constant(0), ids) if tower.placeholder >= table.rows else ids
    x = table.look_up("/embedding", known)
    if text.embedding_scale != 1:
        x = graph.node("Mul", "/embedding", x, graph.constant(text.embedding_scale, dtype))
    if width > text.hidden_size:
        x = graph.node("Pad", "/embedding", x, graph.constant([0, 0, 0, 0, 0, width - text.hidden_size]))
    places = graph.node("Transpose", "/images", graph.node("NonZero", "/images", is_image))
    count = graph.node("Shape", "/images", features, end=1)
    places = graph.node("Slice", "/images", places, graph.constant([0]), count)
    graph.output(graph.node("ScatterND", "/images", x, places, features), EMBEDS, dtype, [*TOKENS_SHAPE, width])


def with_vision(config: dict[str, Any], tower: Tower) -> dict[str, Any]:
    """The text model's genai config, with the sections for the other two graphs."""
    ids, sizes = tower.genai_settings()
    decoder = config["model"]["decoder"]
    names = [EMBEDS, *(["position_ids"] if tower.decoder_input().rotary_sections else [])]
    inputs = {name: name for name in names} | {
        key: name for key, name in decoder["inputs"].items() if key != "input_ids"
    }
    sections = {
        "type": tower.config.get("model_type"),
        "decoder": decoder | {"hidden_size": tower.decoder_input().width(tower.text), "inputs": inputs},
        "embedding": _section(EMBEDDING_FILE, ("input_ids", FEATURES), EMBEDS),
        "vision": _section(VISION_FILE, tower.inputs, FEATURES) | {"config_filename": PROCESSOR_FILE, **sizes},
    }
    return config | {"model": config["model"] | ids | sections}


def _section(filename: str, inputs: tuple[str, ...], output: str) -> dict[str, Any]:
    return {"filename": filename, "inputs": {name: name for name in inputs}, "outputs": {output: output}}
