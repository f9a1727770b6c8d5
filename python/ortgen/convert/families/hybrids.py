"""The families in which some layers have a recurrent state in place of attention."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ortgen.config.settings import Settings
from ortgen.convert.families.family import ATTENTION_BIASES, HEAD_NORMS, LLAMA, Family, fixed, in_layer
from ortgen.convert.families.mixtures import EXPERTS, NUMBERED_EXPERTS


def _lfm2_settings(config: Settings) -> Mapping[str, Any]:
    size = config.count("block_ff_dim", config.count("intermediate_size", 12288))
    if config.get("block_auto_adjust_ff_dim"):
        size = 2 * size // 3
        if config.get("block_ffn_dim_multiplier") is not None:
            size = int(config.number("block_ffn_dim_multiplier") * size)
            size += -size % config.count("block_multiple_of", 256)
    layers, listed = range(config.count("num_hidden_layers")), config.indices("full_attn_idxs")
    types = ["full_attention" if listed is None or layer in listed else "conv" for layer in layers]
    return {"hidden_act": "silu", "intermediate_size": size, "layer_types": config.get("layer_types") or types}


def _qwen_layer_types(config: Settings) -> Mapping[str, Any]:
    if config.get("hidden_act") not in (None, "silu", "swish"):
        config.refuse(f"hidden_act must be silu in a model with linear attention, not {config.get('hidden_act')!r:.80}")
    layers, interval = range(config.count("num_hidden_layers")), config.count("full_attention_interval", 4)
    types = ["linear_attention" if (layer + 1) % interval else "full_attention" for layer in layers]
    return {"layer_types": config.get("layer_types") or types}


_LFM2_DEFAULTS = {"norm_eps": 1e-5, "num_key_value_heads": 8, "rope_theta": 1e6, "tie_word_embeddings": True}
_LFM2 = Family(
    "lfm2",
    {
        **LLAMA,
        **in_layer(attention_norm="operator_norm", mlp_norm="ffn_norm"),
        **in_layer("self_attn", q_norm="q_layernorm", k_norm="k_layernorm", attention_out="out_proj"),
        **in_layer("conv", conv_in="in_proj", conv="conv", recurrent_out="out_proj"),
        **in_layer("feed_forward", mlp_in="w1 w3", mlp_out="w2"),
        "final_norm": ("embedding_norm",),
    },
    defaults=_LFM2_DEFAULTS | {"block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1},
    aliases={"norm_eps": "rms_norm_eps", "tie_embedding": "tie_word_embeddings"},
    reads={"layer_types"},
    derive=_lfm2_settings,
    biases=dict.fromkeys(("conv_in", "conv", "recurrent_out"), "conv_bias"),
    recurrent="conv",
)
_QWEN = Family(
    "qwen3_5_text",
    {
        **LLAMA,
        **HEAD_NORMS,
        **in_layer("linear_attn", conv_in="in_proj_qkv", conv="conv1d", recurrent_out="out_proj"),
        **in_layer("linear_attn", delta_gate="in_proj_z", delta_decay="in_proj_a", delta_beta="in_proj_b"),
        **in_layer("linear_attn", decay_log="A_log", decay_bias="dt_bias", delta_gain="norm.weight"),
    },
    defaults={"head_dim": 256, "num_key_value_heads": 4, "partial_rotary_factor": 0.25},
    reads={"layer_types"},
    derive=_qwen_layer_types,
    biases=ATTENTION_BIASES,
    recurrent="linear_attention",
    norm_offset=1.0,
    gates_attention=True,
)

FAMILIES: Mapping[str, Family] = {
    "lfm2": _LFM2,
    "lfm2_moe": replace(
        _LFM2,
        genai_type="lfm2_moe",
        modules={
            **_LFM2.modules,
            **in_layer("feed_forward", router="gate", experts="experts", expert_bias="expert_bias"),
        },
        published=NUMBERED_EXPERTS,
        defaults=_LFM2_DEFAULTS
        | {"moe_intermediate_size": 1792, "num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4}
        | {"norm_topk_prob": True, "routed_scaling_factor": 1, "use_expert_bias": True},
        aliases={**_LFM2.aliases, "num_experts": "num_local_experts"},
        derive=fixed(hidden_act="silu"),
        sigmoid_router=True,
    ),
    "qwen3_5_moe_text": replace(
        _QWEN,
        genai_type="qwen3_5_moe_text",
        modules={
            **_QWEN.modules,
            **EXPERTS,
            **in_layer("mlp.shared_expert", shared_in="gate_proj up_proj", shared_out="down_proj"),
            **in_layer("mlp", shared_gate="shared_expert_gate"),
        },
        defaults={
            **_QWEN.defaults,
            **{"num_experts": 256, "num_experts_per_tok": 8, "num_key_value_heads": 2},
            **{"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
        },
        aliases={"num_experts": "num_local_experts", "shared_expert_intermediate_size": "shared_intermediate_size"},
    ),
    "qwen3_5_text": _QWEN,
}
