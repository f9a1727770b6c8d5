"""Tiny Llamas in GGUF, written with the gguf package, each beside a checkpoint that has the same weights."""

import json

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

from support.checkpoints import BOS_ID, CHAT_TEMPLATE, EOS_ID, SPECIAL_TOKENS, make_checkpoint

# Where a block has its float16 factors, for the types that the package reads but cannot write.
_FACTORS = {"Q4_K": slice(0, 4), "Q6_K": slice(-2, None), "IQ4_NL": slice(0, 2)}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}  # Some types have blocks of 256.


def make_gguf(path, kind="Q8_0", *, parts=1, edit=None, **overrides):
    """Write the file, and return the checkpoint's folder. `edit` may change the metadata and the tensors first."""
    folder = make_checkpoint(path.parent.with_name(f"{path.parent.name}-{path.stem}-checkpoint"), **overrides)
    config, weights = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]), {}
    for name, tensor in weights.items():
        form = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        data = _quantised(tensor, form)
        weights[name] = gguf.dequantize(data, form).astype(np.float32)
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours.
            half = config["hidden_size"] // config["num_attention_heads"] // 2
            data = data.reshape(-1, 2, half, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        tensors[names.get_name(name, try_suffixes=[".weight"])] = data, form
    save_file(weights, folder / "model.safetensors")

    metadata = _metadata(config, json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["model"])
    if edit:
        edit(metadata, tensors)
    path.parent.mkdir(parents=True, exist_ok=True)
    most = -(-len(tensors) // parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"), split_max_tensors=most)
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, form) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder


def _quantised(tensor, form):
    if form.name not in _FACTORS:
        return gguf.quantize(tensor, form)
    weights, size = gguf.GGML_QUANT_SIZES[form]
    random = np.random.default_rng(tensor.view(np.uint32)[0, 0])
    blocks = random.integers(0, 256, (len(tensor), tensor.shape[1] // weights, size), np.uint8)
    factors = blocks[..., _FACTORS[form.name]].view(np.float16)
    factors[:] = random.uniform(1e-4, 2e-4, factors.shape)
    return blocks.reshape(len(tensor), -1)


def _metadata(config, bpe):
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": config["rope_theta"],
        "tokenizer.chat_template": CHAT_TEMPLATE,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in SPECIAL_TOKENS else 1 for token in tokens],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in bpe["merges"]],
        "tokenizer.ggml.bos_token_id": BOS_ID,
        "tokenizer.ggml.eos_token_id": EOS_ID,
    }
