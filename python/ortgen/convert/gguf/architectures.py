"""The GGUF architectures that convert, as data: for each, its family, and transformers' names for its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ortgen.convert.gguf import configs, layouts
from ortgen.convert.gguf.configs import Header
from ortgen.convert.gguf.layouts import Config, Step

# A key is a whole name, or one without its ".weight" or ".bias". {} stands for an expert's number.
Names = Mapping[str, str]

_OUTER: Names = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LLAMA: Names = {
    "attn_norm": "input_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}
_HEAD_NORMS: Names = {"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"}
_POST_NORMS: Names = {"post_attention_norm": "post_attention_layernorm", "post_ffw_norm": "post_feedforward_layernorm"}
_GEMMA2: Names = {**_LLAMA, **_POST_NORMS, "ffn_norm": "pre_feedforward_layernorm"}
_NUMBERED = {"gate": "w1", "down": "w2", "up": "w3"}
_MIXTRAL: Names = {
    "ffn_gate_inp": "block_sparse_moe.gate",
    **{f"ffn_{part}_exps.{{}}": f"block_sparse_moe.experts.{{}}.{name}" for part, name in _NUMBERED.items()},
}
_GRANITE_EXPERTS: Names = {
    "ffn_gate_inp": "block_sparse_moe.router.layer",
    "ffn_gate_up_exps": "block_sparse_moe.input_linear",
    "ffn_down_exps": "block_sparse_moe.output_linear",
    "ffn_gate_up_shexp": "shared_mlp.input_linear",
    "ffn_down_shexp": "shared_mlp.output_linear",
}
_QWEN_EXPERTS: Names = {
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{part}_exps.{{}}": f"mlp.experts.{{}}.{part}_proj" for part in _NUMBERED},
}
_QWEN35: Names = {
    **_LLAMA,
    **_HEAD_NORMS,
    **_QWEN_EXPERTS,
    **{f"ffn_{part}_shexp": f"mlp.shared_expert.{part}_proj" for part in _NUMBERED},
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    "post_attention_norm": "post_attention_layernorm",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
}
_GPT_OSS: Names = {
    **_LLAMA,
    "post_attention_norm": "post_attention_layernorm",
    "attn_sinks.weight": "self_attn.sinks",
    "ffn_gate_inp": "mlp.router",
    **{f"ffn_{part}_exps.weight": f"mlp.experts.{part}_proj" for part in ("gate_up", "down")},
    **{f"ffn_{part}_exps.bias": f"mlp.experts.{part}_proj_bias" for part in ("gate_up", "down")},
}
_LFM2_OUTER: Names = {**_OUTER, **dict.fromkeys(("token_embd_norm", "output_norm"), "model.embedding_norm")}
_LFM2: Names = {
    **_LLAMA,
    "attn_norm": "operator_norm",
    "attn_output": "self_attn.out_proj",
    **{f"attn_{part}_norm": f"self_attn.{part}_layernorm" for part in "qk"},
    **{f"shortconv.{part}": f"conv.{part}" for part in ("conv", "in_proj", "out_proj")},
    "ffn_norm": "ffn_norm",
    **{f"ffn_{part}": f"feed_forward.{name}" for part, name in _NUMBERED.items()},
    **{f"ffn_{part}_exps.{{}}": f"feed_forward.experts.{{}}.{name}" for part, name in _NUMBERED.items()},
    "ffn_gate_inp": "feed_forward.gate",
    "exp_probs_b.bias": "feed_forward.expert_bias",
}
_GEMMA4_OUTER: Names = {
    **_OUTER,
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}
_GEMMA4: Names = {
    **_GEMMA2,
    **_HEAD_NORMS,
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "layer_output_scale.weight": "layer_scalar",
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "ffn_gate_inp": "router.proj",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
    **{f"ffn_{part}_exps.weight": f"experts.{part}_proj" for part in ("gate_up", "down")},
}
_PHI2: Names = {**_LLAMA, "attn_output": "self_attn.dense", "ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2"}
_PHI3: Names = {**_LLAMA, "attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}
_GPT2_OUTER: Names = {"token_embd": "wte", "position_embd": "wpe", "output_norm": "ln_f", "output": "lm_head"}
_GPT2: Names = {
    "attn_norm": "ln_1",
    "attn_qkv": "attn.c_attn",
    "attn_output": "attn.c_proj",
    "ffn_norm": "ln_2",
    "ffn_up": "mlp.c_fc",
    "ffn_down": "mlp.c_proj",
}


@dataclass(frozen=True)
class GgufArchitecture:
    """How the files of one `general.architecture` become a checkpoint again."""

    model_type: str
    names: Names  # inside a layer
    steps: tuple[Step, ...] = (layouts.split_qkv,)
    config: Callable[[Header], Config] = lambda _: {}  # beyond Llama's keys; it may change model_type
    outer_names: Names | None = None
    layer_prefix: str = "model.layers"

    def tensor_name(self, name: str, layer: int | None) -> str | None:
        """transformers' name for a tensor of a layer, or from outside the layers. None if it has no place."""
        names = (self.outer_names or _OUTER) if layer is None else self.names
        prefix, (module, _, kind) = "" if layer is None else f"{self.layer_prefix}.{layer}.", name.rpartition(".")
        stem, _, expert = module.rpartition(".")
        if name in names:
            return prefix + names[name]
        found = names.get(f"{stem}.{{}}" if expert.isdecimal() else module)
        return f"{prefix}{found.format(expert)}.{kind}" if found and kind in ("weight", "bias") else None


_ROTATED = (layouts.split_qkv, layouts.restore_rotary_order)
_OFFSET = (layouts.split_qkv, layouts.restore_norm_offset)
_SEPARATE = (layouts.split_qkv, layouts.separate_experts)
_DELTA = (layouts.restore_norm_offset, layouts.restore_kernels, layouts.restore_delta_net, layouts.separate_experts)
_CONVOLVED = (*_SEPARATE, layouts.restore_kernels)
_Row = GgufArchitecture

ARCHITECTURES: Mapping[str, GgufArchitecture] = {
    "ernie4_5": _Row("ernie4_5", _LLAMA, config=configs.ernie),
    "gemma": _Row("gemma", _LLAMA, _OFFSET, configs.gemma),
    "gemma2": _Row("gemma2", _GEMMA2, _OFFSET, configs.gemma2),
    "gemma3": _Row("gemma3_text", {**_GEMMA2, **_HEAD_NORMS}, _OFFSET, configs.gemma3),
    "gemma4": _Row("gemma4_text", _GEMMA4, (layouts.split_qkv, layouts.stack_experts), configs.gemma4, _GEMMA4_OUTER),
    "gpt-oss": _Row("gpt_oss", _GPT_OSS, (layouts.split_qkv, layouts.interleave_experts), configs.gpt_oss),
    "gpt2": _Row("gpt2", _GPT2, (layouts.restore_conv1d,), configs.gpt2, _GPT2_OUTER, "h"),
    "granite": _Row("granite", _LLAMA, _ROTATED, configs.granite),
    "granitemoe": _Row(
        "granitemoe", {**_LLAMA, **_GRANITE_EXPERTS}, (*_ROTATED, layouts.stack_experts), configs.granite
    ),
    "lfm2": _Row("lfm2", _LFM2, _CONVOLVED, configs.lfm2, _LFM2_OUTER),
    "lfm2moe": _Row("lfm2_moe", _LFM2, _CONVOLVED, configs.lfm2, _LFM2_OUTER),
    "llama": _Row("llama", {**_LLAMA, **_MIXTRAL}, (*_ROTATED, layouts.separate_experts), configs.llama),
    "mistral3": _Row("mistral", _LLAMA, _ROTATED, configs.mistral3),
    "nemotron": _Row("nemotron", _LLAMA, _OFFSET, configs.nemotron),
    "olmo": _Row("olmo", _LLAMA, _ROTATED, configs.olmo),
    "olmo2": _Row("olmo2", {**_LLAMA, **_HEAD_NORMS, **_POST_NORMS}, config=configs.olmo2),
    "phi2": _Row("phi", _PHI2, config=configs.phi2, outer_names={**_OUTER, "output_norm": "model.final_layernorm"}),
    "phi3": _Row("phi3", _PHI3, (), configs.phi3),
    "qwen2": _Row("qwen2", _LLAMA),
    "qwen2vl": _Row("qwen2", _LLAMA),  # For text, all the axes of the rotary embedding have the same positions.
    "qwen3": _Row("qwen3", {**_LLAMA, **_HEAD_NORMS}),
    "qwen35": _Row("qwen3_5_text", _QWEN35, _DELTA, configs.qwen35),
    "qwen35moe": _Row("qwen3_5_moe_text", _QWEN35, _DELTA, configs.qwen35),
    "qwen3moe": _Row("qwen3_moe", {**_LLAMA, **_HEAD_NORMS, **_QWEN_EXPERTS}, _SEPARATE, Header.experts),
    "qwen3vl": _Row("qwen3", {**_LLAMA, **_HEAD_NORMS}),
    "smollm3": _Row("smollm3", _LLAMA, _ROTATED, configs.smollm3),
}
