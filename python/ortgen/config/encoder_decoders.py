"""What the configs of Whisper and of text-to-text models share: the graphs besides the decoder, and Optimum's names."""

import posixpath
import re
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.graph_sections import graph_files
from ortgen.sources.folder import ModelFolder

SOURCE_LIMIT = "max_source_length"
"""The key of model.encoder that marks a genai config as a text-to-text model's."""

# The sections of "model" that name a graph besides the decoder. The last two name a prefill graph.
_GRAPH_SECTIONS = ("encoder", "encoder_decoder_init", "decoder_init")

ENCODER_DECODER_KEYS = {
    "model": set(_GRAPH_SECTIONS),
    "model.decoder.inputs": {"cross_past_key_names", "cross_past_value_names"},
    "model.decoder.outputs": {"cross_present_key_names", "cross_present_value_names", "output_cross_qk_names"},
}

_OPTIMUM_DECODER = re.compile(r"decoder_model(?P<merged>_merged)?(?P<suffix>\w*\.onnx)")


def is_whisper(config: dict[str, Any]) -> bool:
    """Whether a genai config is a Whisper model's."""
    return isinstance(config.get("model"), dict) and config["model"].get("type") == "whisper"


def is_text_to_text(config: dict[str, Any]) -> bool:
    """Whether a genai config is that of a model whose encoder reads a text, such as T5."""
    encoder = config["model"].get("encoder") if isinstance(config.get("model"), dict) else None
    return isinstance(encoder, dict) and SOURCE_LIMIT in encoder


def is_encoder_decoder(config: dict[str, Any]) -> bool:
    """Whether it is either."""
    return is_whisper(config) or is_text_to_text(config)


def other_graphs(config: dict[str, Any]) -> dict[str, str]:
    """By section, the files of the graphs that a genai config names besides the decoder."""
    return graph_files(config, _GRAPH_SECTIONS) if is_encoder_decoder(config) else {}


def optimum_graphs(decoder: str) -> dict[str, str]:
    """By section, the graphs of the Optimum encoder-decoder that has this file. Empty if its name is not Optimum's."""
    folder, name = posixpath.split(decoder)
    match = _OPTIMUM_DECODER.fullmatch(name)
    if not match:
        return {}
    stems = {"encoder": "encoder_model", "decoder": "decoder_model_merged"}
    if not match["merged"]:
        stems |= {"decoder_init": "decoder_model", "decoder": "decoder_with_past_model"}
    return {key: posixpath.join(folder, stem + match["suffix"]) for key, stem in stems.items()}


def optimum_sections(folder: ModelFolder, graph: str, kind: str, task: str) -> dict[str, dict[str, Any]]:
    """The sections of "model" for the export that has `graph`. Errors call it a `kind` model, and name its `task`."""
    graphs = optimum_graphs(graph)
    if not graphs:
        raise ModelError(
            f"{folder.path / graph} is one part of a {kind} model: name its folder, or decoder_model_merged.onnx"
        )
    if missing := [name for name in graphs.values() if not folder.has(name)]:
        raise ModelError(f"{folder} has no {missing[0]}: export with --task {task}-with-past")

    def caches(when: str, tensor: str) -> dict[str, str]:
        sides = {"": "decoder", "cross_": "encoder"}.items()
        parts = ("key", "value")
        return {f"{kind}{when}_{part}_names": f"{tensor}.%d.{side}.{part}" for kind, side in sides for part in parts}

    sections: dict[str, dict[str, Any]] = {key: {"filename": name} for key, name in graphs.items()}
    sections["encoder"]["outputs"] = {"encoder_hidden_states": "last_hidden_state"}
    sections["decoder"] |= {"inputs": caches("past", "past_key_values"), "outputs": caches("present", "present")}
    return sections
