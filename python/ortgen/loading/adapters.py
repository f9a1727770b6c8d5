"""The base and the matrices of a LoRA adapter, from the folder that PEFT saves."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.config.adapter_config import AdapterConfig, unsupported
from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.model_files import ModelFiles
from ortgen.config.settings import Settings
from ortgen.config.spec_parser import parse_token_ids
from ortgen.loading.download import is_url
from ortgen.sources.folder import ModelFolder
from ortgen.sources.hub_name import HubName
from ortgen.sources.layouts import ADAPTER_WEIGHTS, CONFIG_FILES

_ANY_VOCABULARY = 2**31 - 1
_FACTOR = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_[AB](?:\.default)?\.weight")
# PEFT saves the frozen head beside an adapter on it, in case the vocabulary has grown. The factors' sizes show that.
_FROZEN_HEAD = re.compile(r".*\blm_head\.base_layer\.(?:weight|bias)")
# Text never passes through these, and adapters are not applied to them.
_OTHER_TOWER = re.compile(
    r"\b(?:vision_tower|vision_model|visual|connector|multi_modal_projector|embed_vision|audio_tower|embed_audio)\."
)


@dataclass(frozen=True)
class LowRank:
    """Adds x @ down.T @ up.T to a product's result."""

    down: NDArray[np.float32]
    """[rank, inputs]"""
    up: NDArray[np.float32]
    """[outputs, rank], with the adapter's scale in it."""


def check_adapter(folder: ModelFolder) -> AdapterConfig:
    """Refuses what the config and the list of files show to be unusable, before a base is loaded for it."""
    config = AdapterConfig.read(folder)
    if not folder.has(ADAPTER_WEIGHTS):
        pickled = "; its .bin file can run code when read, so save it as safetensors" * folder.has("adapter_model.bin")
        raise ModelError(f"{folder} has no {ADAPTER_WEIGHTS}{pickled}")
    return config


def base_of(folder: ModelFolder) -> str:
    """The path or hub name of an adapter's base. A relative path counts from the working directory, as in PEFT.

    That may have changed since training, so the adapter's folder and those above it are tried next.
    """
    config = check_adapter(folder)
    if not (base := config.base) or is_url(base):
        config.settings.refuse(f"base_model_name_or_path must be the base model's folder or hub name, not {base!r:.80}")
    for start in (Path(), folder.path, *folder.path.parents):
        if any(os.path.lexists(start / base / name) for name in CONFIG_FILES):
            return str((start / base).absolute())
    return f"{base}@{config.revision}" if config.revision and HubName.parse(base) else base


def with_adapter(base: ModelFiles, adapter: ModelFolder, name: str) -> ModelFiles:
    """The model that an adapter stands for. Training may have taught it to end a reply with its tokenizer's EOS."""
    files = replace(base, id=name, adapter=adapter)
    if base.tokenizer_folder is not adapter:
        return files
    ids = parse_token_ids(base.config, _ANY_VOCABULARY)
    own = GenerationDefaults(adapter, Settings({}, adapter.path), adapter).tokenizer_eos(ids.vocab_size)
    model = base.config["model"] | {"eos_token_id": list(dict.fromkeys([*ids.eos, *own]))}
    return replace(files, config=base.config | {"model": model})


def read_adapter(folder: ModelFolder) -> dict[str, LowRank]:
    """By the name of the module that each changes. Raises ModelError if the adapter holds anything else."""
    from ortgen.convert.safetensors_files import SafetensorsFiles  # Slow to import.

    config, files = check_adapter(folder), SafetensorsFiles(folder, ADAPTER_WEIGHTS)
    factors: dict[str, list[str]] = {}
    for name in sorted(files.entries):  # So A comes before B.
        if _OTHER_TOWER.search(name) or _FROZEN_HEAD.fullmatch(name):
            continue
        if not (match := _FACTOR.fullmatch(name)):
            raise ModelError(f"{files.where(name)}: {unsupported(_describe(name, config))}")
        factors.setdefault(match[1], []).append(name)
    if not factors:
        raise ModelError(f"{files.listing} has no LoRA weights for a text model")

    found = {}
    for module, names in factors.items():
        rank, shapes = config.rank(module), [files.entries[name].shape for name in names]
        if [len(shape) for shape in shapes] != [2, 2] or (shapes[0][0], shapes[1][1]) != (rank, rank):
            given = " and ".join(str(list(shape)) for shape in shapes)
            raise ModelError(f"{files.listing}: {module} needs a lora_A and a lora_B of rank {rank}, but has {given}")
        down, up = (files.floats(name).astype(np.float32) for name in names)
        found[module] = LowRank(down, up * np.float32(config.scale(module)))
    return found


def changes_tower(folder: ModelFolder) -> bool:
    """Whether the adapter has trained weights that `read_adapter` leaves out. An untrained lora_B is all zeros."""
    from ortgen.convert.safetensors_files import SafetensorsFiles  # Slow to import.

    files = SafetensorsFiles(folder, ADAPTER_WEIGHTS)
    return any(
        files.floats(name).any() for name in files.entries if _OTHER_TOWER.search(name) and ".lora_A" not in name
    )


def _describe(tensor: str, config: AdapterConfig) -> str:
    if "lora_embedding" in tensor or "embed_tokens.base_layer" in tensor:
        return "an adapter on the embedding"
    if tensor.endswith(".bias"):
        return "training biases"
    if config.settings.get("modules_to_save"):
        return "training whole modules (modules_to_save)"
    return "replacing the base model's own weights"
