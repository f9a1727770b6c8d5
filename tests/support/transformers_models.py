"""Small random models made by transformers, and their checkpoints."""

import json

import torch
import transformers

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


def logits_of(model, tokens):
    return model(input_ids=torch.tensor(tokens)[None], use_cache=False).logits[0].numpy()
