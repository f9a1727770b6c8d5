"""Each layer of a model, as its config describes it: what mixes the tokens, and what follows."""

from dataclasses import dataclass, replace

from ortgen.config.settings import Settings
from ortgen.convert.families.family import Family, has_rotary
from ortgen.convert.rotary import Rotary, read_rotary

# Past any published model. Nothing in the weights bounds these before time and memory are spent on them.
_WIDEST_HEAD = 4096
_MOST_HEADS = _MOST_EXPERTS = 4096
_LAYER_KEYS = ("head_dim", "num_key_value_heads")


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int | None  # how many tokens a token sees, itself included
    rotary: Rotary | None
    gated: bool  # each head's query is followed by a gate for its output
    keys_are_values: bool  # until they are normalised
    source: int | None = None  # the earlier layer whose keys and values it uses

    @property
    def query_size(self) -> int:
        return self.heads * self.head_size

    @property
    def role(self) -> str:
        """Of the matrix that projects the layer's input."""
        return "q" if self.source is not None else "qk" if self.keys_are_values else "qkv"

    @property
    def sizes(self) -> list[int]:
        """The widths of that matrix's parts."""
        queries = self.query_size * (2 if self.gated else 1)
        return [queries, *[self.kv_heads * self.head_size] * (len(self.role) - 1)]


@dataclass(frozen=True)
class ShortConvolution:
    """LFM2's gated convolution."""

    channels: int
    kernel: int


@dataclass(frozen=True)
class DeltaNet:
    """Linear attention by the gated delta rule, after a convolution of its queries, keys and values."""

    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    kernel: int

    @property
    def sizes(self) -> list[int]:
        """The widths of the queries, the keys and the values."""
        return [self.key_heads * self.key_size] * 2 + [self.value_heads * self.value_size]

    @property
    def channels(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True)
class Mixture:
    experts: int
    chosen: int
    size: int  # of an expert's MLP
    factor: float  # multiplies the routing weights


@dataclass(frozen=True)
class Layer:
    mixer: Attention | ShortConvolution | DeltaNet
    mlp_size: int  # Beside a mixture, that of the MLP which every token goes through, or 0.
    mixture: Mixture | None


def read_layers(family: Family, config: Settings) -> tuple[Layer, ...]:
    """Raises ModelError for whatever cannot be converted faithfully."""
    depth = config.count("num_hidden_layers")
    types = ["full_attention"] * depth
    if family.recurrent:
        if not (listed := config.per_layer("layer_types", depth, ("full_attention", family.recurrent))):
            config.refuse("layer_types is missing")
        if "full_attention" not in (types := listed):
            config.refuse("layer_types has no full_attention layer, and only models with one convert")
    first_sharing = depth - config.count("num_kv_shared_layers", 0, least=0, most=depth - 1)
    layers: list[Layer] = []
    for index, own in enumerate(_layer_configs(config, depth)):
        mixer = _attention(family, own, index) if types[index] == "full_attention" else _recurrent(family, own)
        if index >= first_sharing and isinstance(mixer, Attention):
            mixer = replace(mixer, source=_source(config, mixer, layers[:first_sharing]))
        if mixture := _mixture(family, config, index):
            size = config.count("shared_intermediate_size", 0, least=0)
        else:
            size = config.count("intermediate_size", None if family.gated else 4 * config.count("hidden_size"))
        is_doubled = index >= first_sharing and config.get("use_double_wide_mlp")
        layers.append(Layer(mixer, size * (2 if is_doubled else 1), mixture))
    return tuple(layers)


def _layer_configs(config: Settings, depth: int) -> list[Settings]:
    """The config as each layer sees it."""
    configs, by_layer = [config] * depth, config.section("per_layer_config")
    for key in by_layer.values:
        if not (key.isdecimal() and len(key) < 10 and int(key) < depth):
            config.refuse(f"per_layer_config has {key!r:.80}, which is not one of the {depth} layers")
        own = by_layer.section(key)
        if others := list(own.without(_LAYER_KEYS).values):
            config.refuse(f"per_layer_config sets {others[0]!r:.80}, but only {' and '.join(_LAYER_KEYS)} may differ")
        configs[int(key)] = own.with_defaults(config.values)
    return configs


def _attention(family: Family, config: Settings, layer: int) -> Attention:
    heads = config.count("num_attention_heads", most=_MOST_HEADS)
    kv_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", config.count("hidden_size") // heads, most=_WIDEST_HEAD)
    if heads % kv_heads:
        config.refuse(f"num_attention_heads ({heads}) must be a multiple of num_key_value_heads ({kv_heads})")
    if head_size % 8:
        config.refuse(f"ONNX Runtime's attention needs a head size that is a multiple of 8, not {head_size}")
    scale = config.number("attention_multiplier", config.number("query_pre_attn_scalar", head_size) ** -0.5)
    if config.get("scale_attn_weights") is False:
        scale = 1.0
    if config.get("scale_attn_by_inverse_layer_idx"):
        scale /= layer + 1
    sliding = _slides(family, config, layer)
    rotary = None
    if "positions" not in family.modules and has_rotary(config, layer):
        rotary = read_rotary(config, head_size, family, sliding=sliding)
    window = config.count("sliding_window") if sliding else None
    keys_are_values = bool(config.get("attention_k_eq_v")) and not sliding
    return Attention(heads, kv_heads, head_size, scale, window, rotary, family.gates_attention, keys_are_values)


def _slides(family: Family, config: Settings, layer: int) -> bool:
    if family.slides is None or config.get("sliding_window") is None:
        return False
    types = config.per_layer("layer_types", config.count("num_hidden_layers"), ("full_attention", "sliding_attention"))
    return types[layer] == "sliding_attention" if types else family.slides(config, layer)


def _source(config: Settings, attention: Attention, earlier: list[Layer]) -> int:
    """The last layer of the same type that has keys and values of its own."""
    alike = [index for index, layer in enumerate(earlier) if layer.mixer == attention]
    if not alike:
        config.refuse("num_kv_shared_layers leaves a layer with no earlier one of its type to share with")
    return alike[-1]


def _recurrent(family: Family, config: Settings) -> ShortConvolution | DeltaNet:
    if family.recurrent == "conv":
        return ShortConvolution(config.count("hidden_size"), config.count("conv_L_cache", 3, least=2))
    keys, values = config.count("linear_num_key_heads", 16), config.count("linear_num_value_heads", 32)
    if values % keys:
        config.refuse(f"linear_num_value_heads ({values}) must be a multiple of linear_num_key_heads ({keys})")
    key_size, value_size = (
        config.count(f"linear_{part}_head_dim", 128, most=_WIDEST_HEAD) for part in ("key", "value")
    )
    return DeltaNet(keys, key_size, values, value_size, config.count("linear_conv_kernel_dim", 4, least=2))


def _mixture(family: Family, config: Settings, layer: int) -> Mixture | None:
    if "experts" not in family.modules:
        return None
    experts = config.count("num_local_experts", least=0 if "mlp_in" in family.modules else 1, most=_MOST_EXPERTS)
    is_dense = layer < config.count("num_dense_layers", 0, least=0) or layer in (
        config.indices("mlp_only_layers") or ()
    )
    if not experts or is_dense or (layer + 1) % config.count("decoder_sparse_step", 1):
        return None
    if family.honours("norm_topk_prob") and not config.get("norm_topk_prob"):
        config.refuse("norm_topk_prob must be true: ONNX Runtime's quantised experts always normalise their weights")
    size = config.count("moe_intermediate_size" if family.honours("moe_intermediate_size") else "intermediate_size")
    chosen = config.count("num_experts_per_tok", most=experts)
    return Mixture(experts, chosen, size, config.number("routed_scaling_factor", 1))
