"""The SigLIP tower, with the projectors of Idefics3 and of Gemma 3."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortgen.config.image_processing import Preprocessing, Tiles, Whole
from ortgen.config.settings import Settings
from ortgen.convert.architecture import Architecture
from ortgen.convert.operators import multiply
from ortgen.convert.vision.tower import FEATURES, PIXELS, Stack, Tower, TowerBlocks

_DEFAULTS = {"image_size": 224, "intermediate_size": 3072, "num_hidden_layers": 12}


class _SiglipTower(Tower):
    """Square images of one size, as [images, 3, side, side], to [images, tokens, the text model's width]."""

    telltale = "embeddings.patch_embedding.weight"
    defaults: ClassVar[Mapping[str, Any]]

    def __init__(self, config: Settings, text: Architecture, steps: Preprocessing, side: int, tokens: int) -> None:
        super().__init__(config, text, steps)
        vision = config.section("vision_config").with_defaults({**_DEFAULTS, **self.defaults})
        self.stack = Stack.read(vision, "num_hidden_layers", "num_attention_heads")
        self._patch, self._side, self._tokens = vision.count("patch_size"), side, tokens
        self._trained_across, self._across = vision.count("image_size") // self._patch, side // self._patch
        self._tokens_across = math.isqrt(tokens)
        if not self._across or self._tokens_across**2 != tokens or self._across % self._tokens_across:
            config.refuse(f"{self._across} x {self._across} patches cannot become the processor's {tokens} tokens")

    def write(self, blocks: TowerBlocks, advance: Callable[[], None]) -> None:
        graph, stack = blocks.graph, self.stack
        x = self._embed(blocks, graph.input(PIXELS, blocks.dtype, ["num_images", 3, self._side, self._side]))
        for layer in range(stack.layers):
            name = f"encoder.layers.{layer}"
            normed = blocks.norm(f"{name}.layer_norm1", x)
            qkv = [blocks.linear(f"{name}.self_attn.{part}_proj", normed) for part in "qkv"]
            (mixed,) = blocks.attend(name, qkv, stack.heads)
            x = graph.node("Add", f"{name}.self_attn", x, blocks.linear(f"{name}.self_attn.out_proj", mixed))
            normed = blocks.norm(f"{name}.layer_norm2", x)
            added = blocks.mlp(f"{name}.mlp.fc1", f"{name}.mlp.fc2", normed, stack.mlp_size, stack.activation)
            x = graph.node("Add", f"{name}.mlp", x, added)
            advance()
        across, size = self._tokens_across, self._across // self._tokens_across
        shape = graph.constant([0, across, size, across, size, stack.width])
        squares = graph.node("Reshape", "squares", blocks.norm("post_layernorm", x), shape)
        features = self._project(blocks, squares)
        graph.output(features, FEATURES, blocks.dtype, ["num_images", self._tokens, self.text.hidden_size])

    def _embed(self, blocks: TowerBlocks, pixels: ir.Value) -> ir.Value:
        graph, width, patch, name = blocks.graph, self.stack.width, self._patch, "embeddings.patch_embedding"
        kernel, bias = blocks.weight(f"{name}.weight", width, 3, patch, patch), blocks.weight(f"{name}.bias", width)
        x = graph.node("Conv", name, pixels, kernel, bias, kernel_shape=[patch] * 2, strides=[patch] * 2)
        x = graph.node("Transpose", name, graph.node("Reshape", name, x, graph.constant([0, 0, -1])), perm=[0, 2, 1])
        table = blocks.read("embeddings.position_embedding.weight", self._trained_across**2, width)
        lines = self._position_lines()
        positions = table[(lines[:, None] * self._trained_across + lines).reshape(-1)]
        return graph.node("Add", name, x, graph.weight("positions", positions, blocks.dtype))

    def _position_lines(self) -> NDArray[np.intp]:
        """For each row of patches, or column, that of the position embeddings which it takes."""
        return np.arange(self._across)

    @abc.abstractmethod
    def _project(self, blocks: TowerBlocks, squares: ir.Value) -> ir.Value:
        """`squares` is [images, token row, row in it, token column, column in it, width]."""


class Idefics3Tower(_SiglipTower):
    """A token is a product of all the patches in its square."""

    prefixes, default_placeholder = ("model.vision_model.", "vision_model.", "model.", ""), 128257
    defaults: ClassVar = {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}

    def __init__(self, config: Settings, text: Architecture, steps: Preprocessing) -> None:
        assert isinstance(steps.cutting, Tiles)
        super().__init__(config, text, steps, steps.cutting.side, steps.cutting.tokens)
        if self._across != self._tokens_across * config.count("scale_factor", 2):
            config.refuse(f"scale_factor does not give the processor's image_seq_len of {self._tokens}")

    def _position_lines(self) -> NDArray[np.intp]:
        """transformers finds them in float32, where rounding may give two neighbours the same."""
        bounds = (np.arange(1, self._trained_across) / self._trained_across).astype(np.float32)
        return np.searchsorted(
            bounds, np.arange(self._across, dtype=np.float32) * np.float32(1 / self._across), "right"
        )

    def _project(self, blocks: TowerBlocks, squares: ir.Value) -> ir.Value:
        graph, name = blocks.graph, "connector.modality_projection.proj"
        width = self.stack.width * self._across**2 // self._tokens
        x = graph.node("Transpose", name, squares, perm=[0, 1, 3, 2, 4, 5])
        x = graph.node("Reshape", name, x, graph.constant([0, self._tokens, width]))
        return blocks.linear(name, x, outputs=self.text.hidden_size, inputs=width, bias=False)


class Gemma3Tower(_SiglipTower):
    """A token is a product of the mean of the patches in its square."""

    prefixes = (
        *(f"{outer}vision_tower.{inner}" for outer in ("", "model.") for inner in ("vision_model.", "")),
        "model.",
        "",
    )
    default_placeholder = 262144
    defaults: ClassVar = {"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16}

    def __init__(self, config: Settings, text: Architecture, steps: Preprocessing) -> None:
        assert isinstance(steps.cutting, Whole)
        width, height = steps.cutting.size
        super().__init__(config, text, steps, width, steps.cutting.tokens)
        if (width, self._across, self._tokens) != (
            height,
            self._trained_across,
            config.count("mm_tokens_per_image", 256),
        ):
            config.refuse("image_size and mm_tokens_per_image must be the processor's size and image_seq_length")

    def _project(self, blocks: TowerBlocks, squares: ir.Value) -> ir.Value:
        graph, width, name = blocks.graph, self.stack.width, "multi_modal_projector"
        x = graph.node("ReduceMean", name, squares, graph.constant([2, 4]), keepdims=0)
        x = graph.node("Reshape", name, x, graph.constant([0, self._tokens, width]))
        gain = graph.weight(f"{name}.gain", 1 + blocks.read(f"{name}.mm_soft_emb_norm.weight", width), blocks.dtype)
        x = graph.node("SimplifiedLayerNormalization", name, x, gain, axis=-1, epsilon=self.stack.epsilon)
        matrix = blocks.read(f"{name}.mm_input_projection_weight", width, self.text.hidden_size).T
        return multiply(graph, name, x, blocks.stored(np.ascontiguousarray(matrix)), blocks.dtype)
