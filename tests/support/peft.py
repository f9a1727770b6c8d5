"""Random LoRA adapters in the layout that PEFT saves, and checkpoints with the same changes merged in."""

import json
import re
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def write_peft(folder, checkpoint, seed=0, targets=r".*_proj", rank=5, **settings):
    """An adapter on the checkpoint's matrices whose modules match `targets`."""
    folder.mkdir(parents=True)
    random, tensors = np.random.default_rng(seed), {}
    for name, weight in sorted(load_file(checkpoint / "model.safetensors").items()):
        if match := re.fullmatch(rf"({targets})\.weight", name):
            for factor, shape in {"A": (rank, weight.shape[1]), "B": (len(weight), rank)}.items():
                values = 0.5 * shape[1] ** -0.5 * random.standard_normal(shape, np.float32)
                tensors[f"base_model.model.{match[1]}.lora_{factor}.weight"] = values
    save_file(tensors, folder / WEIGHTS)
    config = {"peft_type": "LORA", "base_model_name_or_path": str(checkpoint), "r": rank, "lora_alpha": 2 * rank}
    (folder / CONFIG).write_text(json.dumps(config | settings))
    return folder


def merged(adapter, checkpoint, scale=2):
    """A copy of the checkpoint, beside the adapter, with scale * B @ A added to each matrix."""
    folder = shutil.copytree(checkpoint, adapter.with_suffix(".merged"))
    weights, factors = load_file(folder / "model.safetensors"), load_file(adapter / WEIGHTS)
    for name in weights:
        stem = f"base_model.model.{name.removesuffix('.weight')}"
        if f"{stem}.lora_A.weight" in factors:
            weights[name] += scale * factors[f"{stem}.lora_B.weight"] @ factors[f"{stem}.lora_A.weight"]
    save_file(weights, folder / "model.safetensors")
    return folder
