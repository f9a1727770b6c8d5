"""Small random models made by transformers, and their checkpoints."""

import json

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.checkpoints import write_tokenizer


def make_model(folder, config):
    """Writes a checkpoint whose config.json is `config`, and returns the model. Its activations stay near unit size."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    kind = getattr(transformers, config["architectures"][0])
    torch.manual_seed(0)
    settings = transformers.AutoConfig.from_pretrained(folder)
    model = kind._from_config(
        settings, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    for name, tensor in model.eval().requires_grad_(False).state_dict().items():
        if name.endswith("A_log"):
            tensor.uniform_(-4, 0)  # A slow decay, so that early tokens matter.
        elif name.endswith("sinks"):
            tensor.normal_(1, 1)
        elif tensor.ndim > 1:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
        elif "gemma4" in config["model_type"] and name.endswith("q_norm.weight"):
            tensor.normal_(0.3, 0.05)  # Nothing else scales the scores.
        elif tensor.is_floating_point():
            tensor += 0.2 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return model


def use_mxfp4(folder, model, *, keep_floats=False):
    """Gives a gpt-oss checkpoint random MXFP4 experts, and `model` the same as transformers unpacks them."""
    tensors, random = load_file(folder / "model.safetensors"), np.random.default_rng(0)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = tensors.pop(name).shape
        blocks = tensors[f"{name}_blocks"] = random.integers(256, size=(experts, rows, columns // 32, 16), dtype="u1")
        scales = tensors[f"{name}_scales"] = random.integers(120, 124, size=blocks.shape[:3], dtype="u1")
        floats = model.get_parameter(name).copy_(convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)))
        if keep_floats:
            tensors[name] = floats.numpy()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def logits_of(model, tokens):
    return model(input_ids=torch.tensor(tokens)[None], use_cache=False).logits[0].numpy()
