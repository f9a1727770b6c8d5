"""The families whose every layer has attention and one MLP."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ortgen.config.settings import Settings
from ortgen.convert.families.family import (
    ATTENTION_BIASES,
    BIASES,
    HEAD_NORMS,
    LLAMA,
    POST_NORMS,
    Family,
    Modules,
    all_but_each_nth,
    every_layer,
    fixed,
    has_rotary,
    in_layer,
    without,
)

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
_PHI: Modules = {
    **without(LLAMA, "mlp_norm"),
    **in_layer(attention_out="self_attn.dense", mlp_in="mlp.fc1", mlp_out="mlp.fc2"),
    "final_norm": ("final_layernorm",),
}
_NORMS = ("attention_norm", "mlp_norm", "final_norm")


def _upper_layers(config: Settings, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and layer >= config.count("max_window_layers", 28, least=0)


def _layers_without_rotary(config: Settings, layer: int) -> bool:
    return bool(config.get("use_sliding_window")) and not has_rotary(config, layer)


def _query_scaling(config: Settings) -> Mapping[str, Any]:
    rope = config.section("rope_scaling").with_defaults(config.section("rope_parameters").values)
    return {"llama_4_scaling_beta": rope.get("llama_4_scaling_beta")}


GRANITE = Family(
    "granite",
    LLAMA,
    defaults={
        "max_position_embeddings": 2048,
        **dict.fromkeys(("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling"), 1),
    },
    biases=BIASES,
)
_MISTRAL = Family(
    "mistral",
    LLAMA,
    defaults={"num_key_value_heads": 8, "sliding_window": 4096},
    reads={"layer_types"},
    slides=every_layer,
)
_OLMO2 = Family(
    "olmo",
    {**without(LLAMA, "attention_norm", "mlp_norm"), **HEAD_NORMS, **POST_NORMS},
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-5},
    biases=ATTENTION_BIASES,
    norms_all_heads=True,
    float32_residual=True,
)
_QWEN2 = Family(
    "qwen2",
    LLAMA,
    defaults={"sliding_window": 4096},
    reads={"layer_types"},
    biases={"qkv": None},
    slides=_upper_layers,
)
_QWEN3 = replace(
    _QWEN2,
    genai_type="qwen3",
    modules={**LLAMA, **HEAD_NORMS},
    defaults={"head_dim": 128, "sliding_window": 4096},
    biases=ATTENTION_BIASES,
)

FAMILIES: Mapping[str, Family] = {
    "ernie4_5": Family(
        "ernie4_5",
        LLAMA,
        defaults={
            **{"head_dim": 128, "num_key_value_heads": 2, "tie_word_embeddings": True},
            **{"rms_norm_eps": 1e-5, "rope_theta": 5e5},
        },
        biases=dict.fromkeys(BIASES, "use_bias"),
        interleaved_rotary=True,
    ),
    "glm": Family(
        "chatglm",
        {**LLAMA, **in_layer("mlp", mlp_in="gate_up_proj")},
        defaults={
            **{"attention_bias": True, "head_dim": 128, "num_key_value_heads": 2},
            **{"partial_rotary_factor": 0.5, "rms_norm_eps": 1.5625e-7},
        },
        biases={"qkv": "attention_bias"},
        interleaved_rotary=True,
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
    "granite": GRANITE,
    "hunyuan_v1_dense": Family(
        "decoder",
        {**LLAMA, **in_layer("self_attn", q_norm="query_layernorm", k_norm="key_layernorm")},
        defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-5},
        biases=ATTENTION_BIASES,
        rotary_aliases={"dynamic": "ntk_alpha"},
        norms_after_rotation=True,
    ),
    "llama": Family("llama", LLAMA, defaults={"max_position_embeddings": 2048}, biases=BIASES),
    "ministral": _MISTRAL,
    "ministral3": Family(
        "mistral",
        LLAMA,
        defaults={"head_dim": 128, "num_key_value_heads": 8, "rms_norm_eps": 1e-5},
        default_rotary={
            **{"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384},
            **{"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1},
        },
        derive=_query_scaling,
        slides=every_layer,
    ),
    "mistral": _MISTRAL,
    "nemotron": Family(
        "nemotron",
        {**LLAMA, **in_layer("mlp", mlp_in="up_proj")},
        defaults={"hidden_act": "relu2", "norm_eps": 1e-5, "partial_rotary_factor": 0.5},
        aliases={"norm_eps": "rms_norm_eps"},
        biases={**BIASES, **dict.fromkeys(_NORMS)},
        gated=False,
        rms_norm=False,
        norm_offset=1.0,
    ),
    "olmo": Family(
        "olmo",
        {**LLAMA, **dict.fromkeys(_NORMS, ())},
        defaults={"max_position_embeddings": 2048},
        refuses={"clip_qkv"},
        derive=fixed(rms_norm_eps=1e-5),
        biases=ATTENTION_BIASES,
        rms_norm=False,
    ),
    "olmo2": _OLMO2,
    "olmo3": replace(
        _OLMO2,
        defaults={**_OLMO2.defaults, "rope_theta": 5e5, "sliding_window": 4096},
        reads={"layer_types"},
        derive=fixed(rope_local_base_freq=5e5, sliding_window_pattern=4),
        slides=all_but_each_nth,
    ),
    "phi": Family(
        "phi",
        _PHI,
        defaults={"hidden_act": "gelu_new", "layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5},
        aliases={"layer_norm_eps": "rms_norm_eps"},
        refuses={"qk_layernorm"},
        biases=dict.fromkeys(_PHI),
        gated=False,
        parallel=True,
        rms_norm=False,
    ),
    "phi3": Family(
        "phi3",
        {**LLAMA, **in_layer(qkv="self_attn.qkv_proj", mlp_in="mlp.gate_up_proj")},
        defaults={"original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        reads={"partial_rotary_factor"},
        slides=every_layer,
        rotary_aliases={"su": "longrope", "yarn": "longrope"},
    ),
    "qwen2": _QWEN2,
    # For text, all the axes of a multi-axis rotary embedding have the same positions.
    "qwen2_5_vl_text": replace(
        _QWEN2,
        defaults={"max_window_layers": 80, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": 4096},
        rotary_aliases={"mrope": "default"},
    ),
    "qwen3": _QWEN3,
    "qwen3_vl_text": replace(_QWEN3, defaults={"head_dim": 128, "rope_theta": 5e5}, reads=(), slides=None),
    "smollm3": Family(
        "smollm3",
        LLAMA,
        defaults={
            "no_rope_layer_interval": 4,
            "num_key_value_heads": 4,
            "rope_theta": 2e6,
            "tie_word_embeddings": True,
        },
        reads={"layer_types", "no_rope_layers"},
        biases=BIASES,
        slides=_layers_without_rotary,
    ),
}
