"""The sizes of a Whisper checkpoint."""

from dataclasses import dataclass

from ortgen.config.settings import Settings
from ortgen.config.text_to_text import Stack, read_stack
from ortgen.convert.quantization_config import require_unquantized
from ortgen.sources.folder import ModelFolder

POSITIONS = 1500
"""What the encoder makes of 30 seconds."""


@dataclass(frozen=True)
class WhisperShape:
    """What config.json says of a Whisper model."""

    config: Settings
    vocab_size: int
    context_length: int
    mels: int
    width: int
    encoder: Stack
    decoder: Stack


def read_whisper_shape(folder: ModelFolder) -> WhisperShape:
    """Read `folder/config.json`. Raises ModelError for a Whisper that cannot convert."""
    config = Settings.read(folder, "config.json")
    for key, only in (("activation_function", "gelu"), ("max_source_positions", POSITIONS), ("scale_embedding", False)):
        if config.get(key) not in (None, only):
            config.refuse(f"{key} must be {only!r}, as in OpenAI's models, not {config.get(key)!r}")
    require_unquantized(config)
    width = config.count("d_model")
    return WhisperShape(
        config=config,
        vocab_size=config.count("vocab_size"),
        context_length=config.count("max_target_positions", 448),
        mels=config.count("num_mel_bins", 80),
        width=width,
        encoder=read_stack(config, "encoder", width),
        decoder=read_stack(config, "decoder", width),
    )
