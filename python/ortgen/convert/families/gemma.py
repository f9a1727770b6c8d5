"""The generations of Gemma."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ortgen.config.settings import Settings
from ortgen.convert.families.family import (
    ATTENTION_BIASES,
    HEAD_NORMS,
    LLAMA,
    POST_NORMS,
    Family,
    Modules,
    all_but_each_nth,
    fixed,
    in_layer,
    without,
)

_MODULES_2: Modules = {**LLAMA, **POST_NORMS, **in_layer(mlp_norm="pre_feedforward_layernorm")}
_MODULES_4: Modules = {
    **_MODULES_2,
    **HEAD_NORMS,
    **in_layer("self_attn", q="q_proj", qk="q_proj k_proj", v_norm=""),
    **in_layer(layer_scale="layer_scalar"),
    "layer_embedding": ("embed_tokens_per_layer",),
    "layer_input": ("per_layer_model_projection",),
    "layer_input_norm": ("per_layer_projection_norm",),
    **in_layer(layer_gate="per_layer_input_gate", layer_out="per_layer_projection"),
    **in_layer(layer_out_norm="post_per_layer_input_norm"),
    **in_layer("router", router="proj", router_scale="scale", expert_scale="per_expert_scale"),
    **in_layer("mlp", shared_in="gate_proj up_proj", shared_out="down_proj"),
    **in_layer(experts="experts", router_norm="", experts_norm="pre_feedforward_layernorm_2"),
    **in_layer(shared_out_norm="post_feedforward_layernorm_1", experts_out_norm="post_feedforward_layernorm_2"),
}
_DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "tie_word_embeddings": True,
}
_DEFAULTS_2 = _DEFAULTS | {"query_pre_attn_scalar": 256, "sliding_window": 4096}
_DEFAULTS_4 = _DEFAULTS | {"max_position_embeddings": 131072, "sliding_window": 512, "vocab_size": 262144}


def _first_activation(config: Settings) -> Mapping[str, Any]:
    """The first configs say "gelu", and mean its approximation."""
    return {"hidden_act": "gelu_pytorch_tanh"} if config.get("hidden_act") in (None, "gelu") else {}


def _fourth_settings(config: Settings) -> Mapping[str, Any]:
    depth = config.count("num_hidden_layers")
    types = config.per_layer("layer_types", depth, ("full_attention", "sliding_attention"))
    types = types or ["sliding_attention" if (layer + 1) % 6 else "full_attention" for layer in range(depth)]
    types[-1] = "full_attention"
    full = {"head_dim": config.count("global_head_dim", 512)}
    if config.get("attention_k_eq_v") and config.get("num_global_key_value_heads") is not None:
        full["num_key_value_heads"] = config.count("num_global_key_value_heads")
    by_layer = {str(layer): full for layer, kind in enumerate(types) if kind == "full_attention"}
    rope = config.section("rope_parameters")
    if config.get("rope_scaling") or not all(rope.section(kind).values for kind in types):
        config.refuse("rope_parameters must have a section for each of the layer_types, and no rope_scaling beside it")
    if config.get("hidden_size_per_layer_input") and (
        config.count("vocab_size_per_layer_input", 262144) < config.count("vocab_size")
    ):
        config.refuse("vocab_size_per_layer_input must not be less than vocab_size")
    return {
        "attention_multiplier": 1,
        "layer_types": types,
        "num_experts_per_tok": config.get("top_k_experts"),
        "num_local_experts": config.count("num_experts") if config.get("enable_moe_block") else 0,
        "per_layer_config": config.values.get("per_layer_config", by_layer),
        "shared_intermediate_size": config.get("intermediate_size"),
        # "vision" concerns only an image's tokens.
        "use_bidirectional_attention": config.get("use_bidirectional_attention") not in (None, False, "vision"),
    }


_GEMMA2 = Family(
    "gemma2",
    _MODULES_2,
    defaults=_DEFAULTS_2
    | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    | {"max_position_embeddings": 8192, "vocab_size": 256000},
    aliases={"hidden_activation": "hidden_act"},
    reads={"final_logit_softcapping", "layer_types"},
    derive=fixed(sliding_window_pattern=2),
    biases=ATTENTION_BIASES,
    slides=all_but_each_nth,
    norm_offset=1.0,
    scales_embedding=True,
    float32_residual=True,
)
_GEMMA4 = replace(
    _GEMMA2,
    genai_type="gemma4_text",
    modules=_MODULES_4,
    defaults=_DEFAULTS_4 | {"hidden_size_per_layer_input": 256},
    default_rotary={
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
    },
    reads={
        *("attention_k_eq_v", "final_logit_softcapping", "layer_types", "moe_intermediate_size"),
        *("num_kv_shared_layers", "per_layer_config", "use_double_wide_mlp"),
    },
    derive=_fourth_settings,
    biases=dict.fromkeys((*ATTENTION_BIASES, "q", "qk"), "attention_bias"),
    norm_offset=0.0,
)

FAMILIES: Mapping[str, Family] = {
    "gemma": Family(
        "gemma",
        LLAMA,
        defaults={"head_dim": 256, "num_key_value_heads": 16, "tie_word_embeddings": True},
        derive=_first_activation,
        biases=ATTENTION_BIASES,
        norm_offset=1.0,
        scales_embedding=True,
        float32_residual=True,
    ),
    "gemma2": _GEMMA2,
    "gemma3_text": replace(
        _GEMMA2,
        genai_type="gemma3_text",
        modules={**_MODULES_2, **HEAD_NORMS},
        defaults=_DEFAULTS_2
        | {"rope_local_base_freq": 1e4, "rope_theta": 1e6, "sliding_window_pattern": 6}
        | {"max_position_embeddings": 131072, "vocab_size": 262208},
        derive=None,
    ),
    "gemma4_text": _GEMMA4,
    "gemma4_unified_text": replace(
        _GEMMA4,
        modules=without(_MODULES_4, "experts"),
        defaults=_DEFAULTS_4 | {"max_position_embeddings": 262144, "sliding_window": 1024},
    ),
}
