"""What the towers of all families share."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from ortgen.config.image_processing import Preprocessing
from ortgen.config.settings import Settings
from ortgen.convert.architecture import MOST_LAYERS, Architecture
from ortgen.convert.blocks import Blocks
from ortgen.convert.decoder.parts import ImageInput
from ortgen.convert.operators import Matrix, read_activation
from ortgen.convert.quantize import quantize

PIXELS, FEATURES = "pixel_values", "image_features"


@dataclass(frozen=True)
class Stack:
    """The sizes of a vision transformer."""

    layers: int
    width: int
    heads: int
    mlp_size: int
    activation: str
    epsilon: float

    @classmethod
    def read(cls, config: Settings, layers_key: str, heads_key: str) -> "Stack":
        """From a vision_config with its defaults filled in."""
        width, heads = config.count("hidden_size"), config.count(heads_key)
        if width % heads:
            config.refuse(f"the tower's hidden_size, {width}, is not a multiple of its {heads} heads")
        activation = read_activation(config, "hidden_act", "gelu_pytorch_tanh")
        layers, epsilon = config.count(layers_key, most=MOST_LAYERS), config.number("layer_norm_eps", 1e-6)
        return cls(layers, width, heads, config.count("intermediate_size"), activation, epsilon)


class TowerBlocks(Blocks):
    """A tower's time goes into arithmetic, not into reading weights, so int4 would only make it less exact."""

    def stored(self, matrix: NDArray[Any]) -> Matrix:
        """Rows may end inside a quantisation block, as SigLIP's of 4,304 do."""
        return quantize(matrix, 8) if self.bits else matrix


class Tower(abc.ABC):
    """Made from the configs alone. Raises ModelError for what cannot be converted faithfully."""

    prefixes: ClassVar[tuple[str, ...]]
    """What may stand before the names of its tensors."""
    telltale: ClassVar[str]
    """A tensor that a checkpoint lacks only if it was saved without its tower."""
    default_placeholder: ClassVar[int]
    inputs: ClassVar[tuple[str, ...]] = (PIXELS,)
    stack: Stack

    def __init__(self, config: Settings, text: Architecture, steps: Preprocessing) -> None:
        self.config, self.text, self.steps = config, text, steps
        key = "image_token_index" if config.get("image_token_id") is None else "image_token_id"
        self.placeholder = config.count(key, self.default_placeholder, least=0)

    def decoder_input(self) -> ImageInput:
        """How the text model takes the features."""
        return ImageInput()

    def genai_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What onnxruntime-genai needs in the config's `model` and `model.vision`, besides names."""
        return {}, {}

    @abc.abstractmethod
    def write(self, blocks: TowerBlocks, advance: Callable[[], None]) -> None:
        """Pixels to `FEATURES`. `advance` is called after each layer."""
