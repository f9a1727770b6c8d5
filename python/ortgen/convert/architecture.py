"""config.json and its family, resolved into plain numbers."""

from dataclasses import dataclass

from ortgen.config.settings import Settings
from ortgen.convert.families import FAMILIES, SPECIFIC_KEYS, WRAPPERS, Family, has_rotary
from ortgen.convert.quantization_config import read_quantization
from ortgen.convert.rotary import Rotary, read_rotary
from ortgen.sources.folder import ModelFolder

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_fast": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}
_WRAPPER_KEYS = ("architectures", "is_causal", "quantization_config", "tie_word_embeddings")
_COMMON_SIZES = ("hidden_size", "max_position_embeddings", "num_attention_heads", "num_hidden_layers")
# Past any published model. Nothing in the weights bounds these before time and memory are spent on them.
_MOST_LAYERS = 1024
_WIDEST_HEAD = 4096
_LONGEST_CONTEXT = 1 << 22


@dataclass(frozen=True)
class Attention:
    """What may differ between the attention of one layer and the next."""

    scale: float
    window: int | None  # how many tokens a token sees, itself included
    rotary: Rotary | None


@dataclass(frozen=True)
class Architecture:
    """Everything about a model but its weights."""

    family: Family
    config: Settings
    vocab_size: int
    hidden_size: int
    mlp_size: int
    heads: int
    kv_heads: int
    head_size: int
    context_length: int
    norm_epsilon: float
    activation: str  # silu, gelu or gelu_tanh
    attention_softcap: float  # 0 for none
    logit_softcap: float  # 0 for none
    layers: tuple[Attention, ...]

    def has(self, role: str) -> bool:
        """Whether the model has weights in this role."""
        return role in self.family.modules

    @property
    def qkv_sizes(self) -> list[int]:
        """The widths of the queries, the keys and the values."""
        return [count * self.head_size for count in (self.heads, self.kv_heads, self.kv_heads)]


def read_architecture(folder: ModelFolder) -> Architecture:
    """Read `folder/config.json`. Raises ModelError for whatever cannot be converted faithfully."""
    family, config = _read_config(Settings.read(folder, "config.json"))
    hidden_size, heads = config.count("hidden_size"), config.count("num_attention_heads")
    kv_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", hidden_size // heads, most=_WIDEST_HEAD)
    if heads % kv_heads:
        config.refuse(f"num_attention_heads ({heads}) must be a multiple of num_key_value_heads ({kv_heads})")
    if head_size % 8:
        config.refuse(f"ONNX Runtime's attention needs a head size that is a multiple of 8, not {head_size}")
    activation = str(config.get("hidden_act") or "silu")
    if activation not in _ACTIVATIONS:
        config.refuse(f"the activation {activation!r} is not supported; these are: {', '.join(_ACTIVATIONS)}")
    depth = config.count("num_hidden_layers", most=_MOST_LAYERS)
    layers = tuple(_attention(family, config, head_size, layer) for layer in range(depth))
    return Architecture(
        family=family,
        config=config,
        vocab_size=config.count("vocab_size"),
        hidden_size=hidden_size,
        mlp_size=config.count("intermediate_size", None if family.gated else 4 * hidden_size),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        context_length=_context_length(config, layers),
        norm_epsilon=config.number("rms_norm_eps", 1e-6),
        activation=_ACTIVATIONS[activation],
        attention_softcap=_softcap(config, "attn_logit_softcapping"),
        logit_softcap=_softcap(config, "final_logit_softcapping"),
        layers=layers,
    )


def _read_config(config: Settings) -> tuple[Family, Settings]:
    model_type = str(config.get("model_type"))
    if model_type in WRAPPERS:
        model_type, config = WRAPPERS[model_type], _text_config(config)
    if model_type not in FAMILIES:
        known = ", ".join(sorted([*FAMILIES, *WRAPPERS, "whisper"]))
        config.refuse(f"cannot convert model_type {config.get('model_type')!r}; the known architectures are {known}")
    read_quantization(config)
    for feature in ("add_cross_attention", "use_bidirectional_attention"):
        if config.get(feature):
            config.refuse(f"{feature} is not supported: only causal decoders convert")
    if config.get("is_causal") not in (None, True):
        config.refuse("is_causal is false: only causal decoders convert")
    if config.get("per_layer_config"):
        config.refuse("per_layer_config is not supported: the layers must share their settings")
    classes = config.get("architectures")
    if isinstance(classes, list) and any(str(name).endswith(("Classification", "Answering")) for name in classes):
        config.refuse(f"{classes[0]} does not generate text: only causal language models convert")
    family = FAMILIES[model_type]
    config = config.without(SPECIFIC_KEYS.difference(family.reads)).with_defaults(family.defaults)
    renamed = {ours: config.get(theirs) for theirs, ours in family.aliases.items() if config.get(theirs) is not None}
    for theirs, ours in family.aliases.items():
        if ours in _COMMON_SIZES and config.get(ours) not in (None, renamed.get(ours, config.get(ours))):
            config.refuse(f"{theirs} and {ours} are names for one size, but differ")
    return family, Settings({**config.values, **renamed}, config.path)


def _text_config(wrapper: Settings) -> Settings:
    """As transformers runs it inside the wrapper, whose own head caps no logits."""
    text = wrapper.section("text_config").without({"final_logit_softcapping"})
    return text.with_defaults({key: wrapper.get(key) for key in _WRAPPER_KEYS if key in wrapper.values})


def _attention(family: Family, config: Settings, head_size: int, layer: int) -> Attention:
    scale = config.number("query_pre_attn_scalar", head_size) ** -0.5
    if config.get("scale_attn_weights") is False:
        scale = 1.0
    if config.get("scale_attn_by_inverse_layer_idx"):
        scale /= layer + 1
    sliding = _slides(family, config, layer)
    rotary = None
    if "positions" not in family.modules and has_rotary(config, layer):
        rotary = read_rotary(config, head_size, family, sliding=sliding)
    return Attention(scale, config.count("sliding_window") if sliding else None, rotary)


def _slides(family: Family, config: Settings, layer: int) -> bool:
    if family.slides is None or config.get("sliding_window") is None:
        return False
    types = config.per_layer("layer_types", config.count("num_hidden_layers"), ("full_attention", "sliding_attention"))
    return types[layer] == "sliding_attention" if types else family.slides(config, layer)


def _context_length(config: Settings, layers: tuple[Attention, ...]) -> int:
    """The graph holds rotary tables with a row for each of these positions."""
    reaches = [layer.rotary.reach for layer in layers if layer.rotary]
    length = max([config.count("max_position_embeddings", most=_LONGEST_CONTEXT), *reaches])
    if length > _LONGEST_CONTEXT:
        config.refuse(f"the rotary scaling's factor gives {length} positions, and at most {_LONGEST_CONTEXT} convert")
    return length


def _softcap(config: Settings, key: str) -> float:
    return config.number(key) if config.get(key) else 0.0
