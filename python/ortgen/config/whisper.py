"""The config of a Whisper model that Optimum exported."""

from typing import Any

from ortgen.config.encoder_decoders import optimum_sections
from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder


def infer_whisper_config(
    folder: ModelFolder, graph: str, settings: Settings, tokenizer_folder: ModelFolder
) -> dict[str, Any]:
    """A genai config for the Optimum export that has `graph`. `settings` is its config.json."""
    model: dict[str, Any] = optimum_sections(folder, graph, "Whisper", "automatic-speech-recognition")
    model["encoder"]["inputs"] = {"audio_features": "input_features"}
    model["decoder"] |= {
        "num_hidden_layers": settings.count("decoder_layers"),
        "num_key_value_heads": settings.count("decoder_attention_heads"),
        "head_size": settings.count("d_model") // settings.count("decoder_attention_heads"),
    }
    sizes = {"vocab_size": settings.count("vocab_size"), "context_length": settings.count("max_target_positions")}
    model |= GenerationDefaults(folder, settings, tokenizer_folder).token_ids(sizes["vocab_size"])
    return {"model": {"type": "whisper", **sizes, **model}, "search": {}}
