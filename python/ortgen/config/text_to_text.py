"""What the config of a text-to-text model, such as T5 or BART, has beyond a decoder's."""

from dataclasses import dataclass
from typing import Any, Self

from ortgen.config.encoder_decoders import SOURCE_LIMIT, optimum_sections
from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.generation_extras import find_extras, usable_extras
from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder

FORCED_KEYS = ("forced_bos_token_id", "forced_eos_token_id")
RENORMALISE = "renormalize_logits"
"""These three go in the search section."""

_MODEL_TYPES = ("bart", "marian", "t5")
_T5_POSITIONS = 512  # What T5 was trained on. Its graphs have no limit of their own.
_MOST_POSITIONS = 1 << 16  # Marian's table of them is computed, so no file bounds its size.
_OTHER_HEADS = ("Classification", "ForQuestionAnswering", "EncoderModel", "ForCausalLM")
# transformers' defaults, where they are not ours.
_SEARCH_DEFAULTS = {"early_stopping": False, "top_p": 1.0}
_SEARCH_KEYS = (
    *("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size", "min_length"),
    *("num_beams", "length_penalty", "early_stopping"),
)


def reads_text(settings: Settings) -> bool:
    """Whether a config.json is of a family whose encoder reads a text."""
    return settings.get("model_type") in _MODEL_TYPES and settings.get("is_encoder_decoder") is not False


def _other_head(settings: Settings) -> str | None:
    """The architecture that config.json names, if that does not turn one text into another."""
    return next((name for name in settings.names("architectures") if name.endswith(_OTHER_HEADS)), None)


@dataclass(frozen=True)
class Stack:
    """The encoder's layers, or the decoder's."""

    name: str
    layers: int
    heads: int
    head_size: int
    mlp_size: int


@dataclass(frozen=True)
class TextToTextShape:
    """What config.json says of the model's sizes."""

    config: Settings
    vocab_size: int
    width: int
    positions: int
    """Of a source, and of a reply."""
    encoder: Stack
    decoder: Stack

    @classmethod
    def read(cls, config: Settings) -> Self:
        """Raises ModelError for a size that is missing or that does not fit the others."""
        if head := _other_head(config):
            config.refuse(f"its architecture is {head:.80}, which does not turn one text into another")
        vocab_size, width = config.count("vocab_size"), config.count("d_model")
        if config.count("decoder_vocab_size", vocab_size) != vocab_size:
            config.refuse("the source and the reply have separate vocabularies, which ortgen does not support")
        if config.get("model_type") != "t5":
            stacks = (read_stack(config, name, width) for name in ("encoder", "decoder"))
            return cls(
                config, vocab_size, width, config.count("max_position_embeddings", 1024, most=_MOST_POSITIONS), *stacks
            )
        layers, sizes = config.count("num_layers"), [config.count(key) for key in ("num_heads", "d_kv", "d_ff")]
        encoder, decoder = (
            Stack("encoder", layers, *sizes),
            Stack("decoder", config.count("num_decoder_layers", layers), *sizes),
        )
        return cls(config, vocab_size, width, config.count("n_positions", _T5_POSITIONS), encoder, decoder)


def read_stack(config: Settings, name: str, width: int) -> Stack:
    """From the keys that BART, Marian and Whisper share. `name` is "encoder" or "decoder"."""
    heads = config.count(f"{name}_attention_heads")
    if width % heads:
        config.refuse(f"d_model ({width}) must be a multiple of {name}_attention_heads ({heads})")
    return Stack(name, config.count(f"{name}_layers"), heads, width // heads, config.count(f"{name}_ffn_dim"))


def text_to_text_config(
    shape: TextToTextShape, defaults: GenerationDefaults, sections: dict[str, dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A genai config around `sections`, which name the graphs and their tensors; and `find_extras` for the rest."""
    decoder, generation = shape.decoder, defaults.generation
    start = defaults.ids("decoder_start", shape.vocab_size) or defaults.ids("bos", shape.vocab_size)
    if not start:
        shape.config.refuse("decoder_start_token_id is missing, or outside the vocabulary")
    model = {
        "type": shape.config.get("model_type"),
        "vocab_size": shape.vocab_size,
        "context_length": shape.positions,
        "decoder_start_token_id": start[0],
        **defaults.token_ids(shape.vocab_size),
        **sections,
        "encoder": sections["encoder"] | {SOURCE_LIMIT: shape.positions},
        "decoder": sections["decoder"]
        | {"hidden_size": shape.width, "head_size": decoder.head_size, "num_hidden_layers": decoder.layers}
        | dict.fromkeys(("num_attention_heads", "num_key_value_heads"), decoder.heads),
    }
    search, extras = _SEARCH_DEFAULTS | defaults.search(_SEARCH_KEYS), find_extras(generation, shape.positions)
    for key in FORCED_KEYS:
        if extras.pop(key, None) is not None and (
            forced := defaults.ids(key.removesuffix("_token_id"), shape.vocab_size)
        ):
            search[key] = min(forced)
    if generation.get(RENORMALISE) is True:
        search[RENORMALISE] = True
    if type(length := extras.get("max_length")) is int and length > 1:
        search["max_length"] = extras.pop("max_length")
    return {"model": model, "search": search}, extras


def infer_text_to_text_config(
    folder: ModelFolder, graph: str, settings: Settings, tokenizer_folder: ModelFolder
) -> dict[str, Any]:
    """A genai config for the Optimum export that has `graph`. `settings` is its config.json."""
    sections = optimum_sections(folder, graph, "text-to-text", "text2text-generation")
    defaults = GenerationDefaults(folder, settings, tokenizer_folder)
    config, extras = text_to_text_config(TextToTextShape.read(settings), defaults, sections)
    config["search"] |= usable_extras(Settings(extras, defaults.generation.path))
    return config
