"""How token vectors become one embedding, as a model's sentence-transformers files say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ModelError
from ortgen.config.encoder_files import POOLING_FILE
from ortgen.config.encoder_modules import DenseModule, Normalize, Pooling, read_modules, read_pooling
from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder


@dataclass(frozen=True)
class Dense:
    """A linear layer after the pooling."""

    weight: npt.NDArray[np.float32]  # [outputs, inputs]
    bias: npt.NDArray[np.float32]
    tanh: bool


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
        recipe = _load_modules(*read_modules(folder), shape.width)
    elif shape.per_token and (dense := folder.matching("[0-9]_Dense")):
        raise ModelError(f"{folder.path / 'modules.json'} is missing, and without it {dense[0]} cannot be applied")
    elif shape.per_token and folder.has(POOLING_FILE):
        recipe = _load_modules(read_pooling(folder.subfolder(Path(POOLING_FILE).parent)), [Normalize()], shape.width)
    else:
        recipe = Recipe(shape.width, ("mean",) if shape.per_token else (), (Normalize(),))
    settings = Settings.read(folder, "sentence_bert_config.json", optional=True)
    lower_case, max_length = bool(settings.get("do_lower_case")), settings.limit("max_seq_length")
    return replace(recipe, lower_case=lower_case, max_length=max_length)


def _load_modules(pooling: Pooling, modules: Sequence[DenseModule | Normalize], width: int) -> Recipe:
    """`width` is that of the tokens' vectors."""
    width *= len(pooling.modes)
    layers: list[Dense | Normalize] = []
    for module in modules:
        layers.append(layer := _load_dense(module, width) if isinstance(module, DenseModule) else module)
        width = len(layer.bias) if isinstance(layer, Dense) else width
    return Recipe(width, pooling.modes, tuple(layers), pooling.includes_prompt)


def _load_dense(module: DenseModule, inputs: int) -> Dense:
    from ortgen.convert.checkpoint import Checkpoint  # Slow to import, and few models have such a layer.

    folder = module.folder
    stored = Checkpoint(folder)
    tensors = {name: stored.read(f"linear.{name}") for name in ("weight", "bias") if f"linear.{name}" in stored}
    weight = tensors.get("weight", np.zeros(0)).astype(np.float32)
    bias = tensors.get("bias", np.zeros(weight.shape[:1])).astype(np.float32)
    if len(stored) > len(tensors) or weight.shape[1:] != (inputs,) or bias.shape != weight.shape[:1]:
        raise ModelError(
            f"{folder}/model.safetensors must hold only linear.weight, with {inputs} columns, and perhaps linear.bias"
        )
    return Dense(weight, bias, module.tanh)
