"""What describes a family, and the descriptions that many families share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ortgen.config.settings import Settings

# For each role in the graph, the checkpoint modules whose rows, stacked, fill it. {} is the layer's index.
Modules = Mapping[str, tuple[str, ...]]


def in_layer(parent: str = "", **roles: str) -> Modules:
    """Modules of a layer, or of its part `parent`. Several names for one role are separated by spaces."""
    prefix = f"layers.{{}}.{parent}." if parent else "layers.{}."
    return {role: tuple(prefix + name for name in names.split()) for role, names in roles.items()}


def without(modules: Modules, *roles: str) -> Modules:
    return {role: names for role, names in modules.items() if role not in roles}


LLAMA: Modules = {
    "embedding": ("embed_tokens",),
    **in_layer(attention_norm="input_layernorm", mlp_norm="post_attention_layernorm"),
    **in_layer("self_attn", qkv="q_proj k_proj v_proj", attention_out="o_proj"),
    **in_layer("mlp", mlp_in="gate_proj up_proj", mlp_out="down_proj"),
    "final_norm": ("norm",),
    "head": ("lm_head",),
}
HEAD_NORMS = in_layer("self_attn", q_norm="q_norm", k_norm="k_norm")
POST_NORMS = in_layer(attention_out_norm="post_attention_layernorm", mlp_out_norm="post_feedforward_layernorm")
ATTENTION_BIASES = dict.fromkeys(("qkv", "attention_out"), "attention_bias")
BIASES = ATTENTION_BIASES | dict.fromkeys(("mlp_in", "mlp_out"), "mlp_bias")

# The converter can apply these to any family, but transformers ignores them outside the families that read them.
SPECIFIC_KEYS = frozenset(
    {
        *("attn_logit_softcapping", "final_logit_softcapping", "query_pre_attn_scalar", "partial_rotary_factor"),
        *("layer_types", "sliding_window_pattern", "rope_local_base_freq", "no_rope_layers", "no_rope_layer_interval"),
        *("scale_attn_weights", "scale_attn_by_inverse_layer_idx", "llama_4_scaling_beta"),
        *("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling"),
        *("moe_intermediate_size", "shared_intermediate_size", "norm_topk_prob", "routed_scaling_factor"),
        *("decoder_sparse_step", "mlp_only_layers", "num_dense_layers", "swiglu_alpha", "swiglu_limit"),
        *("hidden_size_per_layer_input", "num_kv_shared_layers", "attention_k_eq_v", "use_double_wide_mlp"),
    }
)


@dataclass(frozen=True)
class Family:
    """What config.json does not say about a model type."""

    genai_type: str  # model.type in genai_config.json
    modules: Modules
    published: Mapping[str, str] = field(default_factory=dict)  # parts of those names, as most checkpoints have them
    defaults: Mapping[str, Any] = field(default_factory=dict)  # what transformers assumes for absent keys
    default_rotary: Mapping[str, Any] | None = None  # rope_parameters, if the config has no rotary settings
    aliases: Mapping[str, str] = field(default_factory=dict)  # this family's config key -> the converter's
    reads: Collection[str] = ()  # which of SPECIFIC_KEYS transformers reads, besides those with a default
    refuses: Collection[str] = ()  # keys that change the arithmetic, in a way that does not convert
    derive: Callable[[Settings], Mapping[str, Any]] | None = None  # gives values that replace the config's
    biases: Mapping[str, str | None] = field(default_factory=dict)  # role -> the key that turns its bias on, if any
    slides: Callable[[Settings, int], bool] | None = None  # which layers have a window, if layer_types is absent
    rotary_aliases: Mapping[str, str] = field(default_factory=dict)  # other names of rotary scalings
    recurrent: str = ""  # what layer_types calls the layers that have no attention
    gated: bool = True  # mlp_in holds a gate and an up projection
    parallel: bool = False  # the MLP reads what attention reads, and not its result
    rms_norm: bool = True  # else LayerNorm
    norm_offset: float = 0.0  # added to the stored weights of every norm
    norms_all_heads: bool = False  # q_norm and k_norm span the heads
    norms_after_rotation: bool = False  # q_norm and k_norm do
    interleaved_rotary: bool = False  # a head's neighbouring values are rotated together, and not its halves
    gates_attention: bool = False  # each head's query is followed by a gate for its output
    sigmoid_router: bool = False
    scales_embedding: bool = False  # by the square root of the hidden size
    transposed: bool = False  # a layer's matrices are stored [in, out]
    interleaved_experts: bool = False  # an expert's gates and ups alternate, and its floats are stored [in, out]
    float32_residual: bool = False  # the residual stream outgrows float16

    def honours(self, key: str) -> bool:
        """Whether transformers reads this one of SPECIFIC_KEYS."""
        return key in self.reads or key in self.defaults


def has_rotary(config: Settings, layer: int) -> bool:
    """Whether a layer rotates its queries and keys; SmolLM3 leaves some layers without positions."""
    if flags := config.per_layer("no_rope_layers", config.count("num_hidden_layers"), (0, 1)):
        return bool(flags[layer])
    return config.get("no_rope_layer_interval") is None or (layer + 1) % config.count("no_rope_layer_interval") != 0


def every_layer(config: Settings, layer: int) -> bool:
    return True


def all_but_each_nth(config: Settings, layer: int) -> bool:
    return (layer + 1) % config.count("sliding_window_pattern") != 0


def fixed(**values: Any) -> Callable[[Settings], Mapping[str, Any]]:
    """A `derive` for settings that transformers has in its code."""
    return lambda config: values
