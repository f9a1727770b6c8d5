"""A small config for each family, with the keys that its published checkpoints have, and awkward sizes."""

from support.checkpoints import BOS_ID, CONTEXT_LENGTH, EOS_ID, PAD_ID, VOCAB_SIZE

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
_SIZES = {
    "vocab_size": VOCAB_SIZE + 5,
    "pad_token_id": PAD_ID,
    "bos_token_id": BOS_ID,
    "eos_token_id": EOS_ID,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT_LENGTH,
}
_LLAMA = _SIZES | {"hidden_act": "silu", "rms_norm_eps": 1e-3, "rope_theta": 500.0, "tie_word_embeddings": False}
_TIED = {"tie_word_embeddings": True}
_PARTIAL = {"num_attention_heads": 3, "num_key_value_heads": 3, "partial_rotary_factor": 0.5}
_YARN = {"rope_type": "yarn", "factor": 16.0, "beta_fast": 32.0, "beta_slow": 1.0}
_YARN |= {"original_max_position_embeddings": 32}
_MULTIPLIERS = {"attention_multiplier": 0.3, "embedding_multiplier": 3.0, "residual_multiplier": 0.6}
_GRANITE = _LLAMA | _TIED | _MULTIPLIERS | {"logits_scaling": 1.5, "rope_scaling": None, "attention_bias": False}
_ROUTED = {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 64}
_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
_GRANITE_4 = _GRANITE | {"layer_types": ["attention"] * 2, "shared_intermediate_size": 96, "mamba_n_heads": 4}
_LFM2 = _SIZES | {"conv_L_cache": 3, "conv_bias": False, "norm_eps": 1e-3, "rope_theta": 500.0, "num_hidden_layers": 4}
_LFM2_TYPES = {"layer_types": ["conv", FULL, "conv", "conv"]}
_MROPE = {"rope_type": "default", "mrope_section": [3, 3, 2], "mrope_interleaved": True}
_QWEN3_5 = _SIZES | {
    "attn_output_gate": True,
    "full_attention_interval": 3,
    "head_dim": 64,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 20,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 24,
    "mamba_ssm_dtype": "float32",
    "mlp_only_layers": [],
    "mtp_num_hidden_layers": 1,
    "num_hidden_layers": 4,
    "rms_norm_eps": 1e-3,
    "rope_parameters": _MROPE | {"rope_theta": 500.0, "partial_rotary_factor": 0.25},
}
_GEMMA4 = _SIZES | {
    "attention_k_eq_v": True,
    "final_logit_softcapping": 10.0,
    "global_head_dim": 32,
    "head_dim": 16,
    "hidden_activation": "gelu_pytorch_tanh",
    "hidden_size_per_layer_input": 0,
    "layer_types": [SLIDING, FULL],
    "num_global_key_value_heads": 1,
    "num_kv_shared_layers": 0,
    "rope_parameters": {
        FULL: {"rope_type": "proportional", "rope_theta": 1000.0, "partial_rotary_factor": 0.25},
        SLIDING: {"rope_type": "default", "rope_theta": 100.0},
    },
    "sliding_window": 9,
    "tie_word_embeddings": True,
    "use_bidirectional_attention": "vision",
    "vocab_size_per_layer_input": _SIZES["vocab_size"],
}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96}


def _text(model_type, name, settings):
    return {"model_type": model_type, "architectures": [f"{name}ForCausalLM"], **settings}


def _wrapped(model_type, name, text_type, settings, tower=None):
    return {
        "model_type": model_type,
        "architectures": [f"{name}ForConditionalGeneration"],
        "text_config": {"model_type": text_type, **settings},
        "vision_config": tower,
        "tie_word_embeddings": settings.get("tie_word_embeddings", False),
    }


DENSE = {
    "ernie4_5": _text("ernie4_5", "Ernie4_5", _LLAMA | _TIED | {"head_dim": 32, "use_bias": True}),
    "gemma": _text("gemma", "Gemma", _LLAMA | _TIED | {"head_dim": 32, "hidden_act": "gelu"}),
    "gemma4": _wrapped(
        "gemma4",
        "Gemma4",
        "gemma4_text",
        _GEMMA4
        | {"attention_k_eq_v": False, "num_global_key_value_heads": None, "hidden_size_per_layer_input": 32}
        | {"num_hidden_layers": 6, "layer_types": [SLIDING, FULL, SLIDING, SLIDING, SLIDING, FULL]}
        | {"num_kv_shared_layers": 3, "use_double_wide_mlp": True, "use_bidirectional_attention": None}
        | {"enable_moe_block": False, "num_experts": None, "top_k_experts": None},
    ),
    "gemma4_unified": _wrapped("gemma4_unified", "Gemma4Unified", "gemma4_unified_text", _GEMMA4),
    "glm": _text("glm", "Glm", _LLAMA | {"head_dim": 32, "attention_bias": True, "partial_rotary_factor": 0.5}),
    "granite": _text("granite", "Granite", _GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite4": _text(
        "granitemoehybrid",
        "GraniteMoeHybrid",
        _GRANITE_4 | {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "rope"},
    ),
    "hunyuan": _text(
        "hunyuan_v1_dense",
        "HunYuanDenseV1",
        _LLAMA
        | {"head_dim": 32, "use_qk_norm": True, "rope_scaling": {"type": "dynamic", "alpha": 20.0, "factor": 1.0}},
    ),
    "ministral": _text(
        "ministral", "Ministral", _LLAMA | {"head_dim": 16, "sliding_window": 9, "layer_types": [FULL, SLIDING]}
    ),
    "ministral3": _wrapped(
        "mistral3",
        "Mistral3",
        "ministral3",
        _SIZES
        | _TIED
        | {"head_dim": 32, "sliding_window": None}
        | {
            "rope_parameters": _YARN
            | {"rope_theta": 500, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.3}
        },
        _TOWER | {"model_type": "pixtral"},
    ),
    "mistral3": _wrapped(
        "mistral3",
        "Mistral3",
        "mistral",
        _LLAMA | {"head_dim": 32, "sliding_window": None},
        _TOWER | {"model_type": "pixtral"},
    ),
    "nemotron": _text("nemotron", "Nemotron", _SIZES | _PARTIAL | {"hidden_act": "relu2", "norm_eps": 1e-3}),
    "olmo": _text("olmo", "Olmo", _SIZES | _TIED | {"clip_qkv": None, "rope_theta": 500.0}),
    "olmo2": _text("olmo2", "Olmo2", _LLAMA),
    "olmo3": _text(
        "olmo3",
        "Olmo3",
        _LLAMA
        | {"layer_types": [SLIDING, FULL], "sliding_window": 9, "rope_theta": 500000}
        | {"rope_scaling": _YARN | {"attention_factor": 1.2}},
    ),
    "phi": _text("phi", "Phi", _SIZES | _PARTIAL | {"hidden_act": "gelu_new", "layer_norm_eps": 1e-3}),
    "qwen2_5_vl": _LLAMA
    | {"model_type": "qwen2_5_vl", "architectures": ["Qwen2_5_VLForConditionalGeneration"]}
    | {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}, "vision_config": _QWEN_TOWER},
    "qwen3_vl": _wrapped(
        "qwen3_vl",
        "Qwen3VL",
        "qwen3_vl_text",
        _LLAMA | {"head_dim": 16, "rope_scaling": _MROPE},
        _QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    ),
}
MIXTURES = {
    "gemma4_moe": _wrapped(
        "gemma4",
        "Gemma4",
        "gemma4_text",
        _GEMMA4 | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 3, "moe_intermediate_size": 64},
    ),
    "gpt_oss": _text(
        "gpt_oss",
        "GptOss",
        _LLAMA
        | _ROUTED
        | {"attention_bias": True, "head_dim": 64, "layer_types": [SLIDING, FULL], "sliding_window": 9}
        | {
            "experts_per_token": 3,
            "swiglu_limit": 1.5,
            "rope_theta": 150000,
            "rope_scaling": _YARN | {"truncate": False},
        },
    ),
    "granite4_moe": _text(
        "granitemoehybrid", "GraniteMoeHybrid", _GRANITE_4 | _ROUTED | {"position_embedding_type": "nope"}
    ),
    "granitemoe": _text("granitemoe", "GraniteMoe", _GRANITE | _ROUTED),
    "granitemoeshared": _text(
        "granitemoeshared", "GraniteMoeShared", _GRANITE | _ROUTED | {"shared_intermediate_size": 70}
    ),
    "mixtral": _text("mixtral", "Mixtral", _LLAMA | _ROUTED | {"sliding_window": 9}),
    "qwen3_moe": _text(
        "qwen3_moe",
        "Qwen3Moe",
        _LLAMA
        | _EXPERTS
        | {"head_dim": 32, "norm_topk_prob": True, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"num_hidden_layers": 4, "use_sliding_window": False, "sliding_window": None, "max_window_layers": 4},
    ),
}
HYBRIDS = {
    "lfm2": _text(
        "lfm2",
        "Lfm2",
        _LFM2
        | {"block_auto_adjust_ff_dim": True, "block_ff_dim": 170, "block_ffn_dim_multiplier": 1.2}
        | {"block_multiple_of": 32, "full_attn_idxs": [2], "tie_embedding": True},
    ),
    "lfm2_moe": _text(
        "lfm2_moe",
        "Lfm2Moe",
        _LFM2
        | _LFM2_TYPES
        | _EXPERTS
        | {"num_dense_layers": 1, "norm_topk_prob": True, "routed_scaling_factor": 1.5, "use_expert_bias": True},
    ),
    "lfm2_vl": _wrapped(
        "lfm2_vl",
        "Lfm2Vl",
        "lfm2",
        _LFM2 | _LFM2_TYPES | _TIED | {"conv_bias": True, "conv_L_cache": 5, "block_auto_adjust_ff_dim": False},
        _TOWER | {"model_type": "siglip2_vision_model"},
    )
    | {"projector_hidden_size": 16},
    "qwen3_5": _wrapped("qwen3_5", "Qwen3_5", "qwen3_5_text", _QWEN3_5 | _TIED, _QWEN_TOWER),
    "qwen3_5_moe": _wrapped(
        "qwen3_5_moe",
        "Qwen3_5Moe",
        "qwen3_5_moe_text",
        _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 70, "layer_types": [LINEAR, FULL, LINEAR, FULL]},
        _QWEN_TOWER,
    ),
}
CONFIGS = DENSE | MIXTURES | HYBRIDS


def config_of(name, **overrides):
    """`overrides` go to the text model."""
    config = CONFIGS[name]
    if "text_config" in config:
        return config | {"text_config": config["text_config"] | overrides}
    return config | overrides
