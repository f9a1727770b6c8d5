"""The layers of BART and Marian, which normalise after each sublayer and add a row for each position."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortgen.config.text_to_text import Stack, TextToTextShape
from ortgen.convert.operators import read_activation
from ortgen.convert.text_to_text.builder import Builder

_LOGITS_BIAS = "final_logits_bias"
_UNUSED_POSITIONS = 2  # The first rows of BART's table.


class _PostNormBuilder(Builder):
    PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
    HAS_BIASES = True

    @classmethod
    def check(cls, shape: TextToTextShape) -> None:
        _activation(shape)

    def attention_names(self, stack: Stack, layer: int, *, cross: bool = False) -> tuple[str, str]:
        module = f"{stack.name}.layers.{layer}.{'encoder' if cross else 'self'}_attn"
        return module, f"{module}_layer_norm"

    def residual(self, norm: str, x: ir.Value, sublayer: Callable[[ir.Value], ir.Value]) -> ir.Value:
        return self.blocks.norm(norm, self.graph.node("Add", norm, x, sublayer(x)))

    def feed_forward(self, stack: Stack, layer: int, x: ir.Value) -> ir.Value:
        name, activation = f"{stack.name}.layers.{layer}", _activation(self.shape)
        return self.residual(
            f"{name}.final_layer_norm",
            x,
            lambda x: self.blocks.mlp(f"{name}.fc1", f"{name}.fc2", x, stack.mlp_size, activation),
        )

    def adjust_logits(self, logits: ir.Value) -> ir.Value:
        if _LOGITS_BIAS not in self.checkpoint:
            return logits
        bias = self.checkpoint.read_shaped(_LOGITS_BIAS, 1, self.shape.vocab_size)[0]
        return self.graph.node("Add", "head", logits, self.graph.weight(_LOGITS_BIAS, bias, self.form.dtype))

    def add_positions(self, stack: Stack, embedded: ir.Value, table: NDArray[Any], positions: ir.Value) -> ir.Value:
        graph, name, dtype = self.graph, f"{stack.name}.embed_positions", self.form.dtype
        if self.shape.config.get("scale_embedding"):
            embedded = graph.node("Mul", stack.name, embedded, graph.constant(self.shape.width**0.5, dtype))
        rows = graph.node("Gather", name, graph.weight(f"{name}.weight", table, dtype), positions)
        return graph.node("Add", name, embedded, rows)


class BartBuilder(_PostNormBuilder):
    """Its positions are learnt, and its embeddings are normalised."""

    def begin(self, stack: Stack, embedded: ir.Value, positions: ir.Value) -> ir.Value:
        rows = self.shape.positions + _UNUSED_POSITIONS
        table = self.checkpoint.read_shaped(f"{stack.name}.embed_positions.weight", rows, self.shape.width)
        x = self.add_positions(stack, embedded, table[_UNUSED_POSITIONS:], positions)
        return self.blocks.norm(f"{stack.name}.layernorm_embedding", x)


class MarianBuilder(_PostNormBuilder):
    """Its positions are sines and then cosines, which most checkpoints leave out."""

    def begin(self, stack: Stack, embedded: ir.Value, positions: ir.Value) -> ir.Value:
        name, rows, width = f"{stack.name}.embed_positions.weight", self.shape.positions, self.shape.width
        if name in self.checkpoint:
            return self.add_positions(stack, embedded, self.checkpoint.read_shaped(name, rows, width), positions)
        angles = np.arange(rows)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
        table = np.concatenate([np.sin(angles), np.cos(angles[:, : width // 2])], axis=1)
        return self.add_positions(stack, embedded, table, positions)


def _activation(shape: TextToTextShape) -> str:
    return read_activation(shape.config, "activation_function", "gelu")
