"""The model families that convert, as data. A new family is a new entry in FAMILIES."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ortgen.config.settings import Settings

# For each role in the graph, the checkpoint modules whose rows, stacked, fill it. {} is the layer's index.
Modules = Mapping[str, tuple[str, ...]]

_LLAMA: Modules = {
    "embedding": ("embed_tokens",),
    "attention_norm": ("layers.{}.input_layernorm",),
    "qkv": ("layers.{}.self_attn.q_proj", "layers.{}.self_attn.k_proj", "layers.{}.self_attn.v_proj"),
    "attention_out": ("layers.{}.self_attn.o_proj",),
    "mlp_norm": ("layers.{}.post_attention_layernorm",),
    "mlp_in": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
    "mlp_out": ("layers.{}.mlp.down_proj",),
    "final_norm": ("norm",),
    "head": ("lm_head",),
}
_HEAD_NORMS: Modules = {"q_norm": ("layers.{}.self_attn.q_norm",), "k_norm": ("layers.{}.self_attn.k_norm",)}
_PHI3: Modules = {**_LLAMA, "qkv": ("layers.{}.self_attn.qkv_proj",), "mlp_in": ("layers.{}.mlp.gate_up_proj",)}
_GEMMA: Modules = {
    **_LLAMA,
    "attention_out_norm": ("layers.{}.post_attention_layernorm",),
    "mlp_norm": ("layers.{}.pre_feedforward_layernorm",),
    "mlp_out_norm": ("layers.{}.post_feedforward_layernorm",),
}
_GPT2: Modules = {
    "embedding": ("wte",),
    "positions": ("wpe",),
    "attention_norm": ("h.{}.ln_1",),
    "qkv": ("h.{}.attn.c_attn",),
    "attention_out": ("h.{}.attn.c_proj",),
    "mlp_norm": ("h.{}.ln_2",),
    "mlp_in": ("h.{}.mlp.c_fc",),
    "mlp_out": ("h.{}.mlp.c_proj",),
    "final_norm": ("ln_f",),
    "head": ("lm_head",),
}

# The converter can apply these to any family, but transformers ignores them outside the families that read them.
SPECIFIC_KEYS = frozenset(
    {
        *("attn_logit_softcapping", "final_logit_softcapping", "query_pre_attn_scalar", "partial_rotary_factor"),
        *("layer_types", "sliding_window_pattern", "rope_local_base_freq", "no_rope_layers", "no_rope_layer_interval"),
        *("scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
    }
)
_ATTENTION_BIASES = dict.fromkeys(("qkv", "attention_out"), "attention_bias")
_BIASES = _ATTENTION_BIASES | dict.fromkeys(("mlp_in", "mlp_out"), "mlp_bias")


def has_rotary(config: Settings, layer: int) -> bool:
    """Whether a layer rotates its queries and keys; SmolLM3 leaves some layers without positions."""
    if flags := config.per_layer("no_rope_layers", config.count("num_hidden_layers"), (0, 1)):
        return bool(flags[layer])
    return config.get("no_rope_layer_interval") is None or (layer + 1) % config.count("no_rope_layer_interval") != 0


def _every_layer(config: Settings, layer: int) -> bool:
    return True


def _upper_layers(config: Settings, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and layer >= config.count("max_window_layers", 28, least=0)


def _all_but_each_nth(config: Settings, layer: int) -> bool:
    return (layer + 1) % config.count("sliding_window_pattern") != 0


def _layers_without_rotary(config: Settings, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and not has_rotary(config, layer)


@dataclass(frozen=True)
class Family:
    """What config.json does not say about a model type."""

    genai_type: str  # model.type in genai_config.json
    modules: Modules
    defaults: Mapping[str, Any] = field(default_factory=dict)  # what transformers assumes for absent keys
    aliases: Mapping[str, str] = field(default_factory=dict)  # this family's config key -> Llama's
    reads: Collection[str] = ()  # which of SPECIFIC_KEYS transformers reads for this family
    biases: Mapping[str, str | None] = field(default_factory=dict)  # role -> the key that turns its bias on, if any
    slides: Callable[[Settings, int], bool] | None = None  # which layers have a window, if layer_types is absent
    rotary_aliases: Mapping[str, str] = field(default_factory=dict)  # former names of rotary scalings
    gated: bool = True  # mlp_in holds a gate and an up projection
    rms_norm: bool = True  # else LayerNorm
    norm_offset: float = 0.0  # added to the stored weights of every norm
    scales_embedding: bool = False  # by the square root of the hidden size
    transposed: bool = False  # a layer's matrices are stored [in, out]
    float32_residual: bool = False  # the residual stream outgrows float16


_GEMMA_DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}


def _gemma(genai_type: str, modules: Modules, reads: Collection[str], **defaults: Any) -> Family:
    return Family(
        genai_type,
        modules,
        defaults=_GEMMA_DEFAULTS | defaults,
        aliases={"hidden_activation": "hidden_act"},
        reads={"final_logit_softcapping", "query_pre_attn_scalar", "layer_types", *reads},
        biases=_ATTENTION_BIASES,
        slides=_all_but_each_nth,
        norm_offset=1.0,
        scales_embedding=True,
        float32_residual=True,
    )


FAMILIES: Mapping[str, Family] = {
    "gemma2": _gemma(
        "gemma2",
        _GEMMA,
        {"attn_logit_softcapping"},
        attn_logit_softcapping=50.0,
        final_logit_softcapping=30.0,
        max_position_embeddings=8192,
        sliding_window_pattern=2,
        vocab_size=256000,
    ),
    "gemma3_text": _gemma(
        "gemma3_text",
        {**_GEMMA, **_HEAD_NORMS},
        {"sliding_window_pattern", "rope_local_base_freq"},
        max_position_embeddings=131072,
        rope_local_base_freq=1e4,
        rope_theta=1e6,
        sliding_window_pattern=6,
        vocab_size=262208,
    ),
    "gpt2": Family(
        "decoder",  # to onnxruntime-genai, "gpt2" means keys and values in one tensor
        _GPT2,
        defaults={"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": True},
        aliases={
            "activation_function": "hidden_act",
            "layer_norm_epsilon": "rms_norm_eps",
            "n_embd": "hidden_size",
            "n_head": "num_attention_heads",
            "n_inner": "intermediate_size",
            "n_layer": "num_hidden_layers",
            "n_positions": "max_position_embeddings",
        },
        reads={"scale_attn_weights", "scale_attn_by_inverse_layer_idx"},
        biases=dict.fromkeys(_GPT2.keys() - {"head"}),
        gated=False,
        rms_norm=False,
        transposed=True,
    ),
    "llama": Family("llama", _LLAMA, defaults={"max_position_embeddings": 2048}, biases=_BIASES),
    "mistral": Family(
        "mistral",
        _LLAMA,
        defaults={"num_key_value_heads": 8, "sliding_window": 4096},
        reads={"layer_types"},
        slides=_every_layer,
    ),
    "phi3": Family(
        "phi3",
        _PHI3,
        defaults={"original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        reads={"partial_rotary_factor"},
        slides=_every_layer,
        rotary_aliases={"su": "longrope", "yarn": "longrope"},
    ),
    "qwen2": Family(
        "qwen2",
        _LLAMA,
        defaults={"sliding_window": 4096},
        reads={"layer_types"},
        biases={"qkv": None},
        slides=_upper_layers,
    ),
    "qwen3": Family(
        "qwen3",
        {**_LLAMA, **_HEAD_NORMS},
        defaults={"head_dim": 128, "sliding_window": 4096},
        reads={"layer_types"},
        biases=_ATTENTION_BIASES,
        slides=_upper_layers,
    ),
    "smollm3": Family(
        "smollm3",
        _LLAMA,
        defaults={
            "no_rope_layer_interval": 4,
            "num_key_value_heads": 4,
            "rope_theta": 2e6,
            "tie_word_embeddings": True,
        },
        reads={"layer_types", "no_rope_layers", "no_rope_layer_interval"},
        biases=_BIASES,
        slides=_layers_without_rotary,
    ),
}

# Model types that wrap a text model, described by their text_config. Only the text model is converted.
WRAPPERS: Mapping[str, str] = {"gemma3": "gemma3_text"}
