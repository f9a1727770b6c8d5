"""A Whisper checkpoint: its sizes, and its tensors checked against them."""

from dataclasses import dataclass

from ortgen.config.settings import Settings
from ortgen.convert.checkpoint import Checkpoint
from ortgen.sources.folder import ModelFolder

POSITIONS = 1500
"""What the encoder makes of 30 seconds."""


@dataclass(frozen=True)
class Stack:
    """The encoder's layers, or the decoder's."""

    name: str
    layers: int
    heads: int
    mlp_size: int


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

    @property
    def head_size(self) -> int:
        """In the decoder."""
        return self.width // self.decoder.heads


def read_whisper_shape(folder: ModelFolder) -> WhisperShape:
    """Read `folder/config.json`. Raises ModelError for a Whisper that cannot convert."""
    config = Settings.read(folder, "config.json")
    for key, only in (("activation_function", "gelu"), ("max_source_positions", POSITIONS), ("scale_embedding", False)):
        if config.get(key) not in (None, only):
            config.refuse(f"{key} must be {only!r}, as in OpenAI's models, not {config.get(key)!r}")
    if config.get("quantization_config"):
        config.refuse("the checkpoint is already quantised (quantization_config); convert the unquantised one")
    width = config.count("d_model")
    return WhisperShape(
        config=config,
        vocab_size=config.count("vocab_size"),
        context_length=config.count("max_target_positions", 448),
        mels=config.count("num_mel_bins", 80),
        width=width,
        encoder=_stack(config, "encoder", width),
        decoder=_stack(config, "decoder", width),
    )


def _stack(config: Settings, name: str, width: int) -> Stack:
    heads = config.count(f"{name}_attention_heads")
    if width % heads:
        config.refuse(f"d_model ({width}) must be a multiple of {name}_attention_heads ({heads})")
    return Stack(name, config.count(f"{name}_layers"), heads, config.count(f"{name}_ffn_dim"))


class WhisperWeights:
    """Reads tensors on demand and keeps none."""

    def __init__(self, folder: ModelFolder, shape: WhisperShape) -> None:
        self._checkpoint = Checkpoint(folder, ("model.", ""))
        for stack in (shape.encoder, shape.decoder):
            self._checkpoint.check_last_layer(stack.layers, stack.name + ".layers.{}.fc1.weight")
        self.tied = shape.config.get("tie_word_embeddings") is not False or "proj_out.weight" not in self._checkpoint
        self.read = self._checkpoint.read_shaped
