"""config.json and its family, resolved into plain numbers."""

from dataclasses import dataclass

from ortgen.config.settings import Settings
from ortgen.convert.families import FAMILIES, WRAPPERS
from ortgen.convert.families.family import SPECIFIC_KEYS, Family
from ortgen.convert.layers import Attention, Layer, read_layers
from ortgen.convert.operators import ACTIVATIONS, activation_of
from ortgen.convert.quantization_config import read_quantization
from ortgen.sources.folder import ModelFolder

_WRAPPER_KEYS = ("architectures", "is_causal", "quantization_config")
_COMMON_SIZES = ("hidden_size", "max_position_embeddings", "num_attention_heads", "num_hidden_layers")
# Past any published model. Nothing in the weights bounds these before time and memory are spent on them.
MOST_LAYERS = 1024
_LONGEST_CONTEXT = 1 << 22


@dataclass(frozen=True)
class Architecture:
    """Everything about a model but its weights."""

    family: Family
    config: Settings
    vocab_size: int
    hidden_size: int
    layer_input_size: int  # of the embedding that each layer has of its own; 0 for none
    context_length: int
    norm_epsilon: float
    activation: str  # a value of ACTIVATIONS
    attention_softcap: float  # 0 for none
    logit_softcap: float  # 0 for none
    embedding_scale: float
    residual_scale: float  # multiplies whatever a layer adds to the stream
    logit_scale: float
    layers: tuple[Layer, ...]

    def has(self, role: str) -> bool:
        """Whether the family has a part in this role."""
        return role in self.family.modules

    @property
    def attentions(self) -> list[Attention]:
        return [layer.mixer for layer in self.layers if isinstance(layer.mixer, Attention)]

    @property
    def has_experts(self) -> bool:
        return any(layer.mixture for layer in self.layers)

    @property
    def reads_positions(self) -> bool:
        """Whether the graph takes `position_ids`."""
        scales_queries = any(item.rotary and item.rotary.query_growth for item in self.attentions)
        return self.has("positions") or self.family.norms_after_rotation or scales_queries


def read_architecture(folder: ModelFolder) -> Architecture:
    """Read `folder/config.json`. Raises ModelError for whatever cannot be converted faithfully."""
    family, config = _read_config(Settings.read(folder, "config.json"))
    hidden_size, layers = config.count("hidden_size"), read_layers(family, config)
    return Architecture(
        family=family,
        config=config,
        vocab_size=config.count("vocab_size"),
        hidden_size=hidden_size,
        layer_input_size=config.count("hidden_size_per_layer_input", 0, least=0),
        context_length=_context_length(config, layers),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        activation=_activation(config, layers),
        attention_softcap=_softcap(config, "attn_logit_softcapping"),
        logit_softcap=_softcap(config, "final_logit_softcapping"),
        embedding_scale=hidden_size**0.5 if family.scales_embedding else config.number("embedding_multiplier", 1),
        residual_scale=config.number("residual_multiplier", 1),
        logit_scale=1 / config.number("logits_scaling", 1),
        layers=layers,
    )


def _read_config(config: Settings) -> tuple[Family, Settings]:
    model_type = str(config.get("model_type"))
    if model_type in WRAPPERS:
        model_type, config = _unwrap(model_type, config)
    if model_type not in FAMILIES:
        config.refuse(f"model_type {config.get('model_type')!r} is not that of a decoder that converts")
    read_quantization(config)
    family = FAMILIES[model_type]
    config = _in_common_keys(family, config)
    for feature in ("add_cross_attention", "use_bidirectional_attention"):
        if config.get(feature):
            config.refuse(f"{feature} is not supported: only causal decoders convert")
    if config.get("is_causal") not in (None, True):
        config.refuse("is_causal is false: only causal decoders convert")
    if config.get("per_layer_config") and not family.honours("per_layer_config"):
        config.refuse("per_layer_config is not supported: the layers must share their settings")
    for key in filter(config.get, family.refuses):
        config.refuse(f"{key} is not supported")
    classes = config.names("architectures")
    if any(name.endswith(("Classification", "Answering")) for name in classes):
        config.refuse(f"{classes[0]} does not generate text: only causal language models convert")
    return family, config


def _unwrap(model_type: str, wrapper: Settings) -> tuple[str, Settings]:
    """The text model, as transformers runs it inside the wrapper. Older configs have its keys at the top."""
    text = wrapper.section("text_config") if wrapper.get("text_config") else wrapper.without({"model_type"})
    if model_type == "gemma3":  # The wrapper's own head caps no logits.
        text = text.without({"final_logit_softcapping"})
    text = text.with_defaults({key: wrapper.get(key) for key in _WRAPPER_KEYS if key in wrapper.values})
    # Either flag may be the one that dropped the head. If the checkpoint has a head of its own, that is used anyway.
    if wrapper.get("tie_word_embeddings"):
        text = text.without({"tie_word_embeddings"})
    if "tie_word_embeddings" in wrapper.values:
        text = text.with_defaults({"tie_word_embeddings": wrapper.get("tie_word_embeddings")})
    types = WRAPPERS[model_type]
    if (inner := text.get("model_type")) not in (None, model_type, *types):
        text.refuse(f"the text model of {model_type} must be {' or '.join(types)}, not {inner!r:.80}")
    return inner if inner in types else types[0], text


def _in_common_keys(family: Family, config: Settings) -> Settings:
    """The family's config with every default filled in, under the keys that the converter reads for all."""
    config = config.without({key for key in SPECIFIC_KEYS if not family.honours(key)}).with_defaults(family.defaults)
    renamed = {ours: config.get(theirs) for theirs, ours in family.aliases.items() if config.get(theirs) is not None}
    for theirs, ours in family.aliases.items():
        if ours in _COMMON_SIZES and config.get(ours) not in (None, renamed.get(ours, config.get(ours))):
            config.refuse(f"{theirs} and {ours} are names for one size, but differ")
    if family.default_rotary and not (config.get("rope_parameters") or config.get("rope_scaling")):
        renamed["rope_parameters"] = dict(family.default_rotary)
    config = Settings({**config.values, **renamed}, config.path)
    config.count("num_hidden_layers", most=MOST_LAYERS)
    return Settings({**config.values, **family.derive(config)}, config.path) if family.derive else config


def _activation(config: Settings, layers: tuple[Layer, ...]) -> str:
    known = ACTIVATIONS
    if any(layer.mixture for layer in layers):  # ONNX Runtime's experts have only these.
        known = {key: value for key, value in known.items() if value in ("silu", "gelu_tanh")}
    return activation_of(config, "hidden_act", str(config.get("hidden_act") or "silu"), known)


def _context_length(config: Settings, layers: tuple[Layer, ...]) -> int:
    """The graph holds rotary tables with a row for each of these positions."""
    reaches = [item.mixer.rotary.reach for item in layers if isinstance(item.mixer, Attention) and item.mixer.rotary]
    length = max([config.count("max_position_embeddings", most=_LONGEST_CONTEXT), *reaches])
    if length > _LONGEST_CONTEXT:
        config.refuse(f"the rotary scaling's factor gives {length} positions, and at most {_LONGEST_CONTEXT} convert")
    return length


def _softcap(config: Settings, key: str) -> float:
    return config.number(key) if config.get(key) else 0.0
