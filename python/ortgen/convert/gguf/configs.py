"""A GGUF file's metadata as config.json. What a file leaves out is given the value that llama.cpp assumes."""

from typing import Any

import numpy as np

from ortgen.config.settings import Settings
from ortgen.convert.architecture import MOST_LAYERS
from ortgen.convert.gguf.file import GgufFile
from ortgen.convert.gguf.layouts import Config
from ortgen.convert.gguf.views import open_tensor

_YARN_KEYS = {
    "original_context_length": "original_max_position_embeddings",
    "yarn_attn_factor": "attention_factor",
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
    "yarn_truncate": "truncate",
}


class Header:
    """The metadata of the file's architecture, and the keys that all families share."""

    def __init__(self, file: GgufFile, architecture: str) -> None:
        self.file, self.keys = file, file.section(architecture)
        keys = self.keys
        if keys.get("attention.causal") is False or keys.get("pooling_type"):
            file.refuse("it is an embedding model, and only GGUF files of models that generate text convert")
        if "token_embd.weight" not in file.tensors:
            file.refuse("it has no token_embd.weight, so it is not a whole model")
        # The blocks that predict further tokens come last, and are left out.
        self.layers = keys.count("block_count", most=MOST_LAYERS) - keys.count("nextn_predict_layers", 0, least=0)
        self.hidden, self.heads = keys.count("embedding_length"), max(self.counts("attention.head_count"))
        self.head_size = keys.count("attention.key_length", self.hidden // max(self.heads, 1))

    def common(self) -> Config:
        """Llama's keys."""
        keys = self.keys
        return {
            "vocab_size": self.file.tensors["token_embd.weight"].shape[0],
            "hidden_size": self.hidden,
            "intermediate_size": min(self.counts("feed_forward_length", 0)) or None,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": max(self.counts("attention.head_count_kv", self.heads)),
            "head_dim": self.head_size,
            "max_position_embeddings": keys.count("context_length"),
            "rms_norm_eps": keys.get("attention.layer_norm_rms_epsilon"),
            "rope_theta": keys.number("rope.freq_base", 1e4),
            "rope_scaling": self._rope_scaling(),
            "sliding_window": keys.get("attention.sliding_window") or None,
            "tie_word_embeddings": "output.weight" not in self.file.tensors,
            "attention_bias": self.has("attn_q.bias") or self.has("attn_qkv.bias"),
            "mlp_bias": self.has("ffn_up.bias"),
        }

    def has(self, name: str) -> bool:
        """Whether any layer has this tensor."""
        return any(f"blk.{layer}.{name}" in self.file.tensors for layer in range(self.layers))

    def counts(self, key: str, default: int | None = None) -> list[int]:
        """For each layer. A file gives one number, or a list."""
        value = self.keys.get(key)
        values = value[: self.layers] if isinstance(value, list) else [value] * self.layers
        if len(values) != self.layers or not values:
            self.file.refuse(f"{key} must have a value for each of the {self.layers} layers")
        numbers = (int(value) if isinstance(value, bool) else value for value in values)
        return [Settings({key: number}, self.file.path).count(key, default, least=0) for number in numbers]

    def layer_types(self, period: int) -> list[str]:
        """By default, the last layer of each `period` sees every token."""
        key = "attention.sliding_window_pattern"
        if isinstance(self.keys.get(key), list):
            slides = self.counts(key)
        else:
            period = self.keys.count(key, period) if self.keys.get("attention.sliding_window") else 1
            slides = [(layer + 1) % period for layer in range(self.layers)]
        return ["sliding_attention" if flag else "full_attention" for flag in slides]

    def rotated_share(self) -> float:
        """Half a value more than is rotated, as the count is later rounded down."""
        width = self.keys.count("rope.dimension_count", self.head_size)
        return min(1.0, (width + 0.5) / self.head_size)

    def factors(self, name: str) -> list[float] | None:
        """What a tensor divides the rotary frequencies by."""
        info = self.file.tensors.get(f"{name}.weight")
        return None if info is None or len(info.shape) != 1 else np.asarray(open_tensor(info)).tolist()

    def experts(self) -> Config:
        """Under the names that any family has for them."""
        count, size = self.keys.count("expert_count"), self.keys.get("expert_feed_forward_length")
        sizes = {"num_experts": count, "num_local_experts": count, "moe_intermediate_size": size}
        return sizes | {"num_experts_per_tok": self.keys.count("expert_used_count"), "norm_topk_prob": True}

    def _rope_scaling(self) -> dict[str, Any] | None:
        scaling = Settings(
            {key.removeprefix("rope.scaling."): v for key, v in self.keys.values.items()}, self.file.path
        )
        if short := self.factors("rope_factors_short") or self.factors("rope_freqs"):
            # Llama 3's scaling is stored as its factors, which LongRoPE can state too.
            trained = scaling.get("original_context_length") if self.factors("rope_factors_long") else None
            return {
                "rope_type": "longrope",
                "short_factor": short,
                "long_factor": self.factors("rope_factors_long") or short,
                "attention_factor": scaling.number("attn_factor", 1.0),
                "original_max_position_embeddings": trained or self.keys.count("context_length"),
            }
        factor, kind = scaling.get("factor") or self.keys.get("rope.scale_linear"), scaling.word("type", "linear")
        if kind == "none" or not factor:
            return None
        options = {ours: scaling.get(key) for key, ours in _YARN_KEYS.items() if scaling.get(key) is not None}
        return {"rope_type": kind, "factor": factor} | options


def llama(header: Header) -> Config:
    if header.rotated_share() < 1:
        header.file.refuse("it rotates only part of each head, which no Llama does")
    return {"model_type": "mixtral", **header.experts()} if header.keys.get("expert_count") else {}


def mistral3(header: Header) -> Config:
    if not (beta := header.keys.get("attention.temperature_scale")):
        return {}
    common, weight = header.common(), header.keys.get("rope.scaling.yarn_log_multiplier")
    extras = {"rope_theta": common["rope_theta"], "llama_4_scaling_beta": beta, "mscale": 1.0, "mscale_all_dim": weight}
    return {
        "model_type": "ministral3",
        "rope_scaling": None,
        "rope_parameters": (common["rope_scaling"] or {}) | extras,
    }


def smollm3(header: Header) -> Config:
    key = "attention.rope_pattern"
    return {"no_rope_layers": header.counts(key)} if header.keys.get(key) else {}


def granite(header: Header) -> Config:
    keys = header.keys
    if keys.get("rope.scaling.finetuned") is False:  # For Granite, this turns the rotary embedding off.
        header.file.refuse("it is a Granite without rotary positions, which does not convert")
    config = header.experts() if keys.get("expert_count") else {}
    if header.has("ffn_down_shexp.weight"):
        size = keys.count("expert_shared_feed_forward_length")
        config |= {"model_type": "granitemoeshared", "shared_intermediate_size": size}
    return config | {
        "attention_multiplier": keys.number("attention.scale", header.head_size**-0.5),
        "embedding_multiplier": keys.number("embedding_scale", 1.0),
        "residual_multiplier": keys.number("residual_scale", 1.0),
        "logits_scaling": keys.number("logit_scale", 1.0),
    }


def gemma(header: Header) -> Config:
    return {"hidden_act": "gelu_pytorch_tanh", "hidden_activation": "gelu_pytorch_tanh"}


def gemma2(header: Header) -> Config:
    return _later_gemma(header, period=2, layers_of_27b=46) | {
        "attn_logit_softcapping": header.keys.get("attn_logit_softcapping")
    }


def gemma3(header: Header) -> Config:
    local = {"rope_local_base_freq": header.keys.number("rope.freq_base_swa", 1e4)}
    return _later_gemma(header, period=6, layers_of_27b=62) | local


def _later_gemma(header: Header, period: int, layers_of_27b: int) -> Config:
    """No file holds the scale of attention. Only the 27B models depart from their head size."""
    scalar = header.hidden // header.heads if header.layers == layers_of_27b else header.head_size
    return gemma(header) | {
        "query_pre_attn_scalar": scalar,
        "layer_types": header.layer_types(period),
        "final_logit_softcapping": header.keys.get("final_logit_softcapping"),
    }


def gemma4(header: Header) -> Config:
    keys, types = header.keys, header.layer_types(6)
    kv_heads = dict(zip(types, header.counts("attention.head_count_kv"), strict=True))
    factors = header.factors("rope_freqs") or [1.0]  # Pairs that do not turn are divided by 1e30.
    full = {"rope_type": "proportional", "partial_rotary_factor": factors.count(1.0) / len(factors)}
    tensors = header.file.tensors
    config = gemma(header) | {
        "layer_types": types,
        "head_dim": keys.count("attention.key_length_swa"),
        "global_head_dim": header.head_size,
        "num_key_value_heads": kv_heads.get("sliding_attention"),
        "num_global_key_value_heads": kv_heads.get("full_attention"),
        "attention_k_eq_v": any(name.replace("_k.", "_v.") not in tensors for name in tensors if "attn_k." in name),
        "num_kv_shared_layers": keys.count("attention.shared_kv_layers", 0, least=0),
        "use_double_wide_mlp": len(set(header.counts("feed_forward_length"))) > 1,
        "hidden_size_per_layer_input": keys.count("embedding_length_per_layer_input", 0, least=0),
        "vocab_size_per_layer_input": tensors.get("per_layer_token_embd.weight", tensors["token_embd.weight"]).shape[0],
        "final_logit_softcapping": keys.get("final_logit_softcapping"),
        "rope_scaling": None,
        "rope_parameters": {
            "full_attention": full | {"rope_theta": keys.number("rope.freq_base")},
            "sliding_attention": {"rope_type": "default", "rope_theta": keys.number("rope.freq_base_swa", 1e4)},
        },
    }
    if keys.get("expert_count"):
        config |= header.experts() | {"enable_moe_block": True, "top_k_experts": keys.count("expert_used_count")}
    return config


def phi2(header: Header) -> Config:
    epsilon = header.keys.get("attention.layer_norm_epsilon")
    return {"hidden_act": "gelu_new", "layer_norm_eps": epsilon, "partial_rotary_factor": header.rotated_share()}


def phi3(header: Header) -> Config:
    trained = header.keys.get("rope.scaling.original_context_length") or header.keys.count("context_length")
    return {"original_max_position_embeddings": trained, "partial_rotary_factor": header.rotated_share()}


def gpt2(header: Header) -> Config:
    return {"layer_norm_epsilon": header.keys.get("attention.layer_norm_epsilon")}


def nemotron(header: Header) -> Config:
    return {
        "norm_eps": header.keys.get("attention.layer_norm_epsilon"),
        "partial_rotary_factor": header.rotated_share(),
    }


def olmo(header: Header) -> Config:
    return {"clip_qkv": header.keys.get("attention.clamp_kqv") or None}


def olmo2(header: Header) -> Config:
    is_third = header.keys.get("attention.sliding_window")
    return {"model_type": "olmo3", "layer_types": header.layer_types(4)} if is_third else {}


def ernie(header: Header) -> Config:
    return {"use_bias": header.common()["attention_bias"]}


def gpt_oss(header: Header) -> Config:
    scaling = header.common()["rope_scaling"]
    return header.experts() | {
        "layer_types": header.layer_types(2),
        "rope_scaling": {"truncate": False} | scaling if scaling else {"rope_type": "default"},
    }


def lfm2(header: Header) -> Config:
    keys = header.keys
    config = {
        "layer_types": ["full_attention" if heads else "conv" for heads in header.counts("attention.head_count_kv")],
        "conv_L_cache": keys.count("shortconv.l_cache"),
        "block_auto_adjust_ff_dim": False,
        "norm_eps": keys.get("attention.layer_norm_rms_epsilon"),
    }
    if not keys.get("expert_count"):
        return config
    dense = keys.count("leading_dense_block_count", 0, least=0)
    return config | header.experts() | {"num_dense_layers": dense, "use_expert_bias": header.has("exp_probs_b.bias")}


def qwen35(header: Header) -> Config:
    keys, value_heads = header.keys, header.keys.count("ssm.time_step_rank")
    is_linear = [f"blk.{layer}.ssm_a" in header.file.tensors for layer in range(header.layers)]
    shared = {"shared_expert_intermediate_size": keys.get("expert_shared_feed_forward_length")}
    return (header.experts() | shared if keys.get("expert_count") else {}) | {
        "layer_types": ["linear_attention" if flag else "full_attention" for flag in is_linear],
        "linear_conv_kernel_dim": keys.count("ssm.conv_kernel"),
        "linear_key_head_dim": keys.count("ssm.state_size"),
        "linear_value_head_dim": keys.count("ssm.inner_size") // value_heads,
        "linear_num_key_heads": keys.count("ssm.group_count"),
        "linear_num_value_heads": value_heads,
        "partial_rotary_factor": header.rotated_share(),
    }
