"""What a Whisper model's config has beyond a text model's, and the config of an Optimum export."""

import posixpath
import re
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.settings import Settings
from ortgen.sources.files import is_file_name
from ortgen.sources.folder import ModelFolder

# The sections of "model" that name a graph besides the decoder. The last two name a prefill graph.
_GRAPH_SECTIONS = ("encoder", "encoder_decoder_init", "decoder_init")

WHISPER_KEYS = {
    "model": set(_GRAPH_SECTIONS),
    "model.decoder.inputs": {"cross_past_key_names", "cross_past_value_names"},
    "model.decoder.outputs": {"cross_present_key_names", "cross_present_value_names", "output_cross_qk_names"},
}

_OPTIMUM_DECODER = re.compile(r"decoder_model(?P<merged>_merged)?(?P<suffix>\w*\.onnx)")


def is_whisper(config: dict[str, Any]) -> bool:
    """Whether a genai config is a Whisper model's."""
    return isinstance(config.get("model"), dict) and config["model"].get("type") == "whisper"


def other_graphs(config: dict[str, Any]) -> dict[str, str]:
    """By section, the files of the graphs that a genai config names besides the decoder."""
    graphs = {}
    for key in _GRAPH_SECTIONS:
        if is_whisper(config) and (part := config["model"].get(key)):
            filename = part.get("filename") if isinstance(part, dict) else None
            if not is_file_name(filename):
                raise ModelError(f"the config's model.{key}.filename must be a file name, not {filename!r}")
            graphs[key] = filename
    return graphs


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


def infer_whisper_config(
    folder: ModelFolder, graph: str, settings: Settings, tokenizer_folder: ModelFolder
) -> dict[str, Any]:
    """A genai config for the Optimum export that has `graph`. `settings` is its config.json."""
    graphs = optimum_graphs(graph)
    if not graphs:
        raise ModelError(
            f"{folder.path / graph} is one part of a Whisper model: name its folder, or decoder_model_merged.onnx"
        )
    if missing := [name for name in graphs.values() if not folder.has(name)]:
        raise ModelError(f"{folder} has no {missing[0]}: export with --task automatic-speech-recognition-with-past")

    def caches(when: str, tensor: str) -> dict[str, str]:
        sides = {"": "decoder", "cross_": "encoder"}.items()
        parts = ("key", "value")
        return {f"{kind}{when}_{part}_names": f"{tensor}.%d.{side}.{part}" for kind, side in sides for part in parts}

    model: dict[str, Any] = {key: {"filename": name} for key, name in graphs.items()}
    model["encoder"] |= {
        "inputs": {"audio_features": "input_features"},
        "outputs": {"encoder_hidden_states": "last_hidden_state"},
    }
    model["decoder"] |= {
        "num_hidden_layers": settings.count("decoder_layers"),
        "num_key_value_heads": settings.count("decoder_attention_heads"),
        "head_size": settings.count("d_model") // settings.count("decoder_attention_heads"),
        "inputs": caches("past", "past_key_values"),
        "outputs": caches("present", "present"),
    }
    sizes = {"vocab_size": settings.count("vocab_size"), "context_length": settings.count("max_target_positions")}
    model |= GenerationDefaults(folder, settings, tokenizer_folder).token_ids(sizes["vocab_size"])
    return {"model": {"type": "whisper", **sizes, **model}, "search": {}}
