"""How token vectors become one embedding, as a model's sentence-transformers files say."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ModelError
from ortgen.config.encoder_files import POOLING_FILE
from ortgen.config.settings import Settings
from ortgen.sources.files import is_file_name
from ortgen.sources.folder import ModelFolder

# Each mode and its flag in the older files, in the order in which several are joined.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class Dense:
    """A linear layer after the pooling."""

    weight: npt.NDArray[np.float32]  # [outputs, inputs]
    bias: npt.NDArray[np.float32]
    tanh: bool


@dataclass(frozen=True)
class Normalize:
    """Scaling to unit length."""


@dataclass(frozen=True)
class Recipe:
    """Everything around the graph of an embedding model."""

    width: int
    """Of the embedding."""
    pooling: tuple[str, ...]
    """Modes whose results are joined. Empty if the graph pools."""
    layers: tuple[Dense | Normalize, ...]
    pools_prompt: bool = True
    lower_case: bool = False
    max_length: int | None = None


def read_recipe(folder: ModelFolder, shape: _core.EncoderShape) -> Recipe:
    """The folder's recipe. Without one, it is the mean at unit length."""
    if shape.output == "sentence_embedding":  # The modules are in the graph.
        recipe = Recipe(shape.width, (), ())
    elif shape.per_token and folder.has("modules.json"):
        recipe = _read_modules(folder, shape.width)
    elif shape.per_token and (dense := folder.matching("[0-9]_Dense")):
        raise ModelError(f"{folder.path / 'modules.json'} is missing, and without it {dense[0]} cannot be applied")
    elif shape.per_token and folder.has(POOLING_FILE):
        recipe = replace(_read_pooling(folder.subfolder(Path(POOLING_FILE).parent), shape.width), layers=(Normalize(),))
    else:
        recipe = Recipe(shape.width, ("mean",) if shape.per_token else (), (Normalize(),))
    settings = Settings.read(folder, "sentence_bert_config.json", optional=True)
    lower_case, max_length = bool(settings.get("do_lower_case")), settings.limit("max_seq_length")
    return replace(recipe, lower_case=lower_case, max_length=max_length)


def _read_modules(folder: ModelFolder, width: int) -> Recipe:
    listing = folder.path / "modules.json"
    modules = [_describe_module(folder, entry, listing) for entry in folder.read_json_list(listing.name)]
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise ModelError(
            f"{listing} lists {', '.join(kinds)}; ortgen runs Transformer, Pooling, then any of Dense and Normalize"
        )
    pooled = _read_pooling(modules[1][1], width)
    width = pooled.width
    layers: list[Dense | Normalize] = []
    for kind, module in modules[2:]:
        layers.append(layer := _read_dense(module, width) if kind == "Dense" else Normalize())
        width = len(layer.bias) if isinstance(layer, Dense) else width
    return replace(pooled, width=width, layers=tuple(layers))


def _describe_module(folder: ModelFolder, entry: Any, listing: Path) -> tuple[str, ModelFolder]:
    """A module's class name and its folder."""
    kind, place = (entry.get("type"), entry.get("path")) if isinstance(entry, dict) else (None, None)
    if not isinstance(kind, str) or not is_file_name(place):
        raise ModelError(f"each module in {listing} needs a type and a path, but one is {entry!r:.200}")
    kind, module = kind.rpartition(".")[2], folder.subfolder(place)
    if kind in ("Pooling", "Dense") and not module.has("config.json"):
        settings = module.path / "config.json"
        raise ModelError(f"cannot read {settings}: {listing.name} lists that module, but the file is missing")
    return kind, module


def _read_pooling(folder: ModelFolder, width: int) -> Recipe:
    config, path = folder.read_json("config.json"), folder.path / "config.json"
    modes = config.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if config.get(flag)]
    names = tuple(map(str, modes if isinstance(modes, list) else [modes]))
    if not names or not set(names) <= _POOLING_FLAGS.keys():
        raise ModelError(f"{path} must choose among the pooling modes {', '.join(_POOLING_FLAGS)}, not {modes!r:.200}")
    return Recipe(width * len(names), names, (), pools_prompt=config.get("include_prompt") is not False)


def _read_dense(folder: ModelFolder, inputs: int) -> Dense:
    from ortgen.convert.checkpoint import Checkpoint  # Slow to import, and few models have such a layer.

    activation = str(folder.read_json("config.json").get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise ModelError(f"{folder}/config.json has the activation {activation}; ortgen runs Tanh and Identity")
    stored = Checkpoint(folder)
    tensors = {name: stored.read(f"linear.{name}") for name in ("weight", "bias") if f"linear.{name}" in stored}
    weight = tensors.get("weight", np.zeros(0)).astype(np.float32)
    bias = tensors.get("bias", np.zeros(weight.shape[:1])).astype(np.float32)
    if len(stored) > len(tensors) or weight.shape[1:] != (inputs,) or bias.shape != weight.shape[:1]:
        raise ModelError(
            f"{folder}/model.safetensors must hold only linear.weight, with {inputs} columns, and perhaps linear.bias"
        )
    return Dense(weight, bias, tanh=activation == "Tanh")
