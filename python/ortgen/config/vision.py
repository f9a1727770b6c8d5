"""What a vision-language model's config has beyond a text model's, and the config of an onnx-community export."""

import posixpath
import re
from collections.abc import Container
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.graph_sections import graph_files
from ortgen.config.image_processing import CUTTINGS, PROCESSOR_FILES
from ortgen.sources.files import is_file_name
from ortgen.sources.folder import ModelFolder

VISION_KEYS = {"model": {"embedding", "vision"}, "model.decoder.inputs": {"inputs_embeds"}}
EMBEDS = "inputs_embeds"

_DECODER = re.compile(r"decoder_model_merged(?P<suffix>\w*\.onnx)")
_STEMS = {"embedding": "embed_tokens", "vision": "vision_encoder"}


def takes_images(config: dict[str, Any]) -> bool:
    """Whether a genai config is of a type that may have a tower."""
    return isinstance(config.get("model"), dict) and str(config["model"].get("type")) in CUTTINGS


def vision_graphs(config: dict[str, Any]) -> dict[str, str]:
    """By section, the files of the embedding graph and the tower, as far as a genai config names them."""
    return graph_files(config, _STEMS) if takes_images(config) else {}


def processor_file(config: dict[str, Any]) -> str:
    """The file that says how the tower's images are prepared."""
    vision = config["model"].get("vision") if takes_images(config) else None
    name = vision.get("config_filename", PROCESSOR_FILES[1]) if isinstance(vision, dict) else PROCESSOR_FILES[1]
    if not is_file_name(name):
        raise ModelError(f"the config's model.vision.config_filename must be a file name, not {name!r}")
    return name


def image_settings_files(config: dict[str, Any]) -> tuple[str, ...]:
    """Those that a model with this genai_config.json or config.json may have."""
    if takes_images(config):
        return (processor_file(config), *PROCESSOR_FILES)
    return PROCESSOR_FILES if str(config.get("model_type")) in CUTTINGS else ()


def export_graphs(decoder: str, files: Container[str]) -> dict[str, str]:
    """By section, the graphs among `files` that go with an export's decoder: at its precision, or else at float32."""
    folder, name = posixpath.split(decoder)
    match = _DECODER.fullmatch(name)
    endings = (match["suffix"], ".onnx") if match else ()
    choices = {key: [posixpath.join(folder, stem + ending) for ending in endings] for key, stem in _STEMS.items()}
    found = {key: next((name for name in names if name in files), None) for key, names in choices.items()}
    return {key: name for key, name in found.items() if name}


def infer_vision_sections(folder: ModelFolder, decoder: str, model_type: str) -> dict[str, Any]:
    """The type and the other graphs' sections of an export whose decoder takes embeddings."""
    graphs = export_graphs(decoder, folder.matching("*.onnx", "*/*.onnx"))
    if model_type not in CUTTINGS:
        known = ", ".join(sorted(CUTTINGS))
        raise ModelError(f"{folder.path / decoder} takes {EMBEDS}, so its model_type must be one of {known}")
    if missing := [stem for key, stem in _STEMS.items() if key not in graphs]:
        raise ModelError(f"{folder.path / decoder} takes {EMBEDS}, but there is no {missing[0]}.onnx beside it")
    settings = next(filter(folder.has, PROCESSOR_FILES), PROCESSOR_FILES[0])
    vision = {"filename": graphs["vision"], "config_filename": settings}
    return {"type": model_type, "embedding": {"filename": graphs["embedding"]}, "vision": vision}
