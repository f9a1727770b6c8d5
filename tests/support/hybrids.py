"""Tiny random checkpoints with recurrent layers, made without PyTorch."""

import json

from safetensors.numpy import save_file

from ortgen.convert import convert
from support.checkpoints import RandomTensors, write_tokenizer
from support.families import config_of


def make_hybrid(root, family, precision):
    """Converts a random "lfm2" or "qwen3_5", whose last layer is recurrent, and returns the folder."""
    random, checkpoint = RandomTensors(0), root / "checkpoint"
    config = {"lfm2": _lfm2, "qwen3_5": _qwen3_5}[family](random)
    checkpoint.mkdir()
    (checkpoint / "config.json").write_text(json.dumps(config))
    save_file(random.tensors, checkpoint / "model.safetensors", metadata={"format": "pt"})
    write_tokenizer(checkpoint)
    convert(checkpoint, root / precision, precision=precision, fast=True, progress=False)
    return root / precision


def _linears(random, module, **shapes):
    for name, shape in shapes.items():
        random.linear(f"{module}.{name}", *shape)


def _lfm2(random):
    config = config_of("lfm2", block_auto_adjust_ff_dim=False, block_ff_dim=160, conv_bias=True)
    random.vocabulary("model.embed_tokens", config | {"tie_word_embeddings": True}, 96)
    random.norm("model.embedding_norm", 96)
    for index in range(4):
        layer = f"model.layers.{index}"
        _linears(random, f"{layer}.feed_forward", w1=(160, 96), w3=(160, 96), w2=(96, 160))
        for name in ("operator_norm", "ffn_norm"):
            random.norm(f"{layer}.{name}", 96)
        if index in config["full_attn_idxs"]:
            _linears(random, f"{layer}.self_attn", q_proj=(96, 96), k_proj=(32, 96), v_proj=(32, 96), out_proj=(96, 96))
            for name in "qk":
                random.norm(f"{layer}.self_attn.{name}_layernorm", 16)
        else:
            random.linear(f"{layer}.conv.in_proj", 288, 96, bias=True)
            random.linear(f"{layer}.conv.out_proj", 96, 96, bias=True)
            random.add(f"{layer}.conv.conv.weight", (96, 1, 3), 0.5)
            random.add(f"{layer}.conv.conv.bias", 96, 0.2)
    return config


def _qwen3_5(random):
    """There are enough channels for several tasks, and the values end in part of a strip."""
    config = config_of("qwen3_5", linear_value_head_dim=88)
    keys, values, model = 2 * 20, 6 * 88, "model.language_model"
    random.vocabulary(f"{model}.embed_tokens", config["text_config"], 96)
    random.norm(f"{model}.norm", 96, mean=0)
    for index in range(4):
        layer = f"{model}.layers.{index}"
        _linears(random, f"{layer}.mlp", gate_proj=(160, 96), up_proj=(160, 96), down_proj=(96, 160))
        for name in ("input", "post_attention"):
            random.norm(f"{layer}.{name}_layernorm", 96, mean=0)
        if index == 2:
            module = f"{layer}.self_attn"
            _linears(random, module, q_proj=(768, 96), k_proj=(128, 96), v_proj=(128, 96), o_proj=(96, 384))
            for name in "qk":
                random.norm(f"{module}.{name}_norm", 64, mean=0)
        else:
            module = f"{layer}.linear_attn"
            _linears(random, module, in_proj_qkv=(2 * keys + values, 96), in_proj_z=(values, 96))
            _linears(random, module, in_proj_a=(6, 96), in_proj_b=(6, 96), out_proj=(96, values))
            random.add(f"{module}.conv1d.weight", (2 * keys + values, 1, 4), 0.5)
            random.add(f"{module}.A_log", 6, 1.5, -2.5)  # Mostly a slow decay, so that early tokens matter.
            random.add(f"{module}.dt_bias", 6, 0.5)
            random.norm(f"{module}.norm", 88)
    return config
