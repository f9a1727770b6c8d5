"""The two graphs of a text-to-text model, around the layers that each family supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortgen.config.text_to_text import Stack, TextToTextShape
from ortgen.convert.blocks import Blocks
from ortgen.convert.caches import Caches
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.operators import Table

_HEAD = "lm_head"


class Builder(ABC):
    """Writes one graph. `advance` is called after each layer."""

    PROJECTIONS: ClassVar[Sequence[str]]
    """In an attention module: those of the queries, the keys, the values and the output."""
    HAS_BIASES: ClassVar[bool]
    SCORE_SCALE: ClassVar[float | None] = None
    """None for the usual one, by head size."""

    def __init__(
        self,
        graph: GraphWriter,
        shape: TextToTextShape,
        checkpoint: Checkpoint,
        form: Format,
        advance: Callable[[], None],
    ) -> None:
        self.graph, self.shape, self.checkpoint, self.form, self._advance = graph, shape, checkpoint, form, advance
        self.blocks = Blocks(graph, checkpoint.read_shaped, form, shape.width, epsilon=1e-5)
        self._caches = Caches(graph, shape.decoder, form.dtype, "source_length")

    @classmethod
    @abstractmethod
    def check(cls, shape: TextToTextShape) -> None:
        """Raise ModelError for a config that the family cannot follow."""

    @abstractmethod
    def attention_names(self, stack: Stack, layer: int, *, cross: bool = False) -> tuple[str, str]:
        """An attention module, and its norm."""

    @abstractmethod
    def begin(self, stack: Stack, embedded: ir.Value, positions: ir.Value) -> ir.Value:
        """The start of the residual stream."""

    def score_bias(self, stack: Stack, queries: ir.Value, keys: ir.Value) -> ir.Value | None:
        """What each self-attention adds to its scores, from the positions of its queries and of its keys."""
        return None

    @abstractmethod
    def residual(self, norm: str, x: ir.Value, sublayer: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """The stream after a sublayer and its norm."""

    @abstractmethod
    def feed_forward(self, stack: Stack, layer: int, x: ir.Value) -> ir.Value:
        """The stream after a layer's last sublayer."""

    def end(self, stack: Stack, x: ir.Value) -> ir.Value:
        """What the next stack or the head reads."""
        return x

    def adjust_logits(self, logits: ir.Value) -> ir.Value:
        return logits

    def encoder(self) -> None:
        """A source, with no padding, to the keys and values that the decoder's cross-attention reads."""
        graph, stack, decoder = self.graph, self.shape.encoder, self.shape.decoder
        ids = graph.input("input_ids", np.int64, ["batch_size", "source_length"])
        positions = graph.arange("positions", graph.constant(0), graph.size("ids", ids, 1))
        x = self.begin(stack, self._table(self._embedding_name(stack)).look_up(stack.name, ids), positions)
        bias = self.score_bias(stack, positions, positions)
        for layer in range(stack.layers):
            x = self.feed_forward(stack, layer, self._self_attention(stack, layer, x, bias=bias))
            self._advance()
        x = self.end(stack, x)

        def project(layer: int, part: str) -> tuple[str, ir.Value]:
            module = self.attention_names(decoder, layer, cross=True)[0]
            name = f"{module}.{self.PROJECTIONS[1 if part == 'key' else 2]}"
            return name, self._project(name, decoder, x)

        self._caches.add_cross_outputs(project)

    def decoder(self) -> None:
        """New tokens and both caches, to logits and a longer self-attention cache."""
        graph, stack, vocab_size = self.graph, self.shape.decoder, self.shape.vocab_size
        ids = graph.input("input_ids", np.int64, ["batch_size", "sequence_length"])
        pasts = [self._caches.self_inputs(layer) for layer in range(stack.layers)]
        crosses = [self._caches.cross_inputs(layer) for layer in range(stack.layers)]
        first = graph.size("past", pasts[0][0], 2)
        total = graph.node("Add", "total", first, graph.size("ids", ids, 1))
        positions, name = graph.arange("positions", first, total), self._embedding_name(stack)
        embedding = self._table(name)
        x = self.begin(stack, embedding.look_up(stack.name, ids), positions)
        bias = self.score_bias(stack, positions, graph.arange("keys", graph.constant(0), total))
        for layer in range(stack.layers):
            x = self._self_attention(stack, layer, x, past=pasts[layer], bias=bias)
            x = self.feed_forward(stack, layer, self._cross_attention(layer, x, crosses[layer]))
            self._advance()
        is_tied = f"{_HEAD}.weight" not in self.checkpoint or np.array_equal(self._rows(_HEAD), self._rows(name))
        logits = (embedding if is_tied else self._table(_HEAD)).multiply("head", self.end(stack, x))
        graph.output(
            self.adjust_logits(logits), "logits", self.form.dtype, ["batch_size", "sequence_length", vocab_size]
        )

    def _self_attention(self, stack: Stack, layer: int, x: ir.Value, **form: Any) -> ir.Value:
        module, norm = self.attention_names(stack, layer)

        def attend(x: ir.Value) -> ir.Value:
            qkv = [self._project(f"{module}.{name}", stack, x) for name in self.PROJECTIONS[:3]]
            mixed, *present = self.blocks.attend(module, qkv, stack.heads, scale=self.SCORE_SCALE, **form)
            if present:
                self._caches.add_self_outputs(layer, present)
            return self._mix_heads(module, stack, mixed)

        return self.residual(norm, x, attend)

    def _cross_attention(self, layer: int, x: ir.Value, cross: list[ir.Value]) -> ir.Value:
        stack = self.shape.decoder
        module, norm = self.attention_names(stack, layer, cross=True)

        def attend(x: ir.Value) -> ir.Value:
            query = self._project(f"{module}.{self.PROJECTIONS[0]}", stack, x)
            (mixed,) = self.blocks.attend(module, [query, *cross], stack.heads, scale=self.SCORE_SCALE)
            return self._mix_heads(module, stack, mixed)

        return self.residual(norm, x, attend)

    def _project(self, name: str, stack: Stack, x: ir.Value) -> ir.Value:
        return self.blocks.linear(name, x, outputs=stack.heads * stack.head_size, bias=self.HAS_BIASES)

    def _mix_heads(self, module: str, stack: Stack, mixed: ir.Value) -> ir.Value:
        name = f"{module}.{self.PROJECTIONS[3]}"
        return self.blocks.linear(name, mixed, inputs=stack.heads * stack.head_size, bias=self.HAS_BIASES)

    def _embedding_name(self, stack: Stack) -> str:
        """Of modules that share their weights, a checkpoint keeps any one."""
        names = (f"{stack.name}.embed_tokens", "shared", "decoder.embed_tokens", "encoder.embed_tokens", _HEAD)
        return next((name for name in names if f"{name}.weight" in self.checkpoint), "shared")

    def _rows(self, name: str) -> NDArray[Any]:
        return self.checkpoint.read_shaped(f"{name}.weight", self.shape.vocab_size, self.shape.width)

    def _table(self, name: str) -> Table:
        return self.blocks.table(name, self.shape.vocab_size)
