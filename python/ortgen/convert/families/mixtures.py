"""The families that have attention in every layer, and experts in place of an MLP."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ortgen.config.settings import Settings
from ortgen.convert.families.dense import GRANITE
from ortgen.convert.families.family import (
    ATTENTION_BIASES,
    HEAD_NORMS,
    LLAMA,
    Family,
    all_but_each_nth,
    every_layer,
    fixed,
    in_layer,
    without,
)

EXPERTS = in_layer("mlp", router="gate", experts="experts")
NUMBERED_EXPERTS = {".gate_proj": ".w1", ".up_proj": ".w3", ".down_proj": ".w2"}

_NO_MLP = without(LLAMA, "mlp_in", "mlp_out")
_COUNT_ALIAS = {"num_experts": "num_local_experts"}
_GRANITE = replace(
    GRANITE,
    modules={**_NO_MLP, **in_layer("block_sparse_moe", router="router", experts="experts")},
    published={
        "experts.gate_up_proj": "input_linear.weight",
        "experts.down_proj": "output_linear.weight",
        "router.": "router.layer.",
    },
    defaults={**GRANITE.defaults, "num_experts_per_tok": 2, "num_local_experts": 8},
)
_GRANITE_SHARED = in_layer("shared_mlp", shared_in="input_linear", shared_out="output_linear")
_GRANITE_DENSE = in_layer("shared_mlp", mlp_in="input_linear", mlp_out="output_linear")


def _granite_without_mamba(config: Settings) -> Mapping[str, Any]:
    types = config.get("layer_types") or config.get("layers_block_type")
    if not isinstance(types, list) or any(kind not in ("attention", "full_attention") for kind in types):
        config.refuse("layer_types must list only attention layers: Mamba layers do not convert")
    values = {"no_rope_layer_interval": None if config.get("position_embedding_type") == "rope" else 1}
    if not config.get("num_local_experts"):
        values["intermediate_size"] = config.count("shared_intermediate_size")
    return values


def _window_if_used(config: Settings, layer: int) -> bool:
    return bool(config.get("use_sliding_window"))


FAMILIES: Mapping[str, Family] = {
    "gpt_oss": Family(
        "gptoss",
        {**_NO_MLP, **in_layer(router="mlp.router", experts="mlp.experts", sinks="self_attn.sinks")},
        defaults={
            **{"attention_bias": True, "head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128},
            **{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1.5e5},
            **{"num_experts_per_tok": 4, "num_local_experts": 128, "swiglu_alpha": 1.702, "swiglu_limit": 7},
        },
        default_rotary={"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096},
        aliases=_COUNT_ALIAS,
        reads={"layer_types"},
        derive=fixed(hidden_act="silu", sliding_window_pattern=2),
        biases={**ATTENTION_BIASES, "router": None, "experts": None},
        slides=all_but_each_nth,
        interleaved_experts=True,
        float32_residual=True,
    ),
    "granitemoe": _GRANITE,
    "granitemoehybrid": replace(
        _GRANITE,
        modules={**_GRANITE.modules, **_GRANITE_SHARED, **_GRANITE_DENSE},
        defaults={**_GRANITE.defaults, "shared_intermediate_size": 1024},
        reads={"layer_types"},
        derive=_granite_without_mamba,
    ),
    "granitemoeshared": replace(
        _GRANITE, modules={**_GRANITE.modules, **_GRANITE_SHARED}, reads={"shared_intermediate_size"}
    ),
    "mixtral": Family(
        "mistral",
        {**_NO_MLP, **EXPERTS},
        published={".mlp.": ".block_sparse_moe.", **NUMBERED_EXPERTS},
        defaults={
            **{"num_experts_per_tok": 2, "num_key_value_heads": 8, "num_local_experts": 8},
            **{"rms_norm_eps": 1e-5, "rope_theta": 1e6},
        },
        aliases=_COUNT_ALIAS,
        slides=every_layer,
    ),
    "qwen3_moe": Family(
        "qwen3",
        {**LLAMA, **HEAD_NORMS, **EXPERTS},
        defaults={
            **{"intermediate_size": 6144, "num_key_value_heads": 4, "sliding_window": 4096},
            **{"moe_intermediate_size": 768, "num_experts_per_tok": 8, "num_local_experts": 128},
            "norm_topk_prob": False,
        },
        aliases=_COUNT_ALIAS,
        reads={"decoder_sparse_step", "mlp_only_layers"},
        biases=ATTENTION_BIASES,
        slides=_window_if_used,
    ),
}
