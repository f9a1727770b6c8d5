"""Whisper's two graphs, with the inputs and outputs that onnxruntime-genai's builder gives them."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ortgen.convert.blocks import Blocks
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.whisper_weights import POSITIONS, Stack, WhisperShape, WhisperWeights

FEATURES = "audio_features"
HIDDEN_STATES = "hidden_states"
PARTS = ("key", "value")


class WhisperBuilder:
    """Writes one graph. `advance` is called after each layer."""

    def __init__(
        self,
        graph: GraphWriter,
        shape: WhisperShape,
        weights: WhisperWeights,
        form: Format,
        advance: Callable[[], None],
    ) -> None:
        self._graph, self._shape, self._weights, self._advance = graph, shape, weights, advance
        self._blocks, self._dtype = Blocks(graph, weights.read, form, shape.width, epsilon=1e-5), form.dtype

    def encoder(self) -> None:
        """Features to hidden states, and to the keys and values that the decoder's cross-attention reads."""
        graph, shape = self._graph, self._shape
        x = graph.input(FEATURES, self._dtype, ["batch_size", shape.mels, 2 * POSITIONS])
        x = self._convolve("encoder.conv2", self._convolve("encoder.conv1", x, shape.mels, 1), shape.width, 2)
        x = graph.node("Transpose", "encoder", x, perm=[0, 2, 1])
        x = graph.node(
            "Add", "encoder", x, self._blocks.weight("encoder.embed_positions.weight", POSITIONS, shape.width)
        )
        for layer in range(shape.encoder.layers):
            name = f"encoder.layers.{layer}"
            (mixed,) = self._blocks.attend(f"{name}.self_attn", self._project_self(name, x), shape.encoder.heads)
            x = self._mlp(name, self._add_attention(f"{name}.self_attn", x, mixed), shape.encoder)
        x = self._blocks.norm("encoder.layer_norm", x)
        graph.output(x, HIDDEN_STATES, self._dtype, ["batch_size", POSITIONS, shape.width])
        by_head = graph.constant([0, 0, shape.decoder.heads, shape.head_size])
        for layer in range(shape.decoder.layers):
            for part in PARTS:
                name = f"decoder.layers.{layer}.encoder_attn.{part[0]}_proj"
                heads = graph.node("Reshape", name, self._blocks.linear(name, x, bias=part != "key"), by_head)
                heads = graph.node("Transpose", name, heads, perm=[0, 2, 1, 3])
                graph.output(heads, f"present_{part}_cross_{layer}", self._dtype, self._cache_shape(POSITIONS))

    def decoder(self) -> None:
        """New tokens and both caches to logits and a longer self-attention cache."""
        graph, shape, layers = self._graph, self._shape, range(self._shape.decoder.layers)
        ids = graph.input("input_ids", np.int32, ["batch_size", "sequence_length"])
        pasts = [self._cache_inputs(f"self_{layer}", "past_sequence_length") for layer in layers]
        crosses = [self._cache_inputs(f"cross_{layer}", POSITIONS) for layer in layers]
        embedding = self._blocks.table("decoder.embed_tokens", shape.vocab_size)
        x = graph.node("Add", "decoder", embedding.look_up("decoder", ids), self._positions(ids, pasts[0][0]))
        for layer in layers:
            x = self._decoder_layer(layer, x, pasts[layer], crosses[layer])
        head = embedding if self._weights.tied else self._blocks.table("proj_out", shape.vocab_size)
        logits = head.multiply("head", self._blocks.norm("decoder.layer_norm", x))
        graph.output(logits, "logits", self._dtype, ["batch_size", "sequence_length", shape.vocab_size])

    def _decoder_layer(self, layer: int, x: ir.Value, past: list[ir.Value], cross: list[ir.Value]) -> ir.Value:
        name, stack = f"decoder.layers.{layer}", self._shape.decoder
        mixed, *present = self._blocks.attend(f"{name}.self_attn", self._project_self(name, x), stack.heads, past=past)
        for part, value in zip(PARTS, present, strict=True):
            sizes = self._cache_shape("total_sequence_length")
            self._graph.output(value, f"present_{part}_self_{layer}", self._dtype, sizes)
        x = self._add_attention(f"{name}.self_attn", x, mixed)
        query = self._blocks.linear(
            f"{name}.encoder_attn.q_proj", self._blocks.norm(f"{name}.encoder_attn_layer_norm", x)
        )
        (mixed,) = self._blocks.attend(f"{name}.encoder_attn", [query, *cross], stack.heads)
        return self._mlp(name, self._add_attention(f"{name}.encoder_attn", x, mixed), stack)

    def _positions(self, ids: ir.Value, past: ir.Value) -> ir.Value:
        graph, shape = self._graph, self._shape
        begin = graph.node("Shape", "past", past, start=2, end=3)
        end = graph.node("Add", "positions", begin, graph.node("Shape", "ids", ids, start=1, end=2))
        table = self._blocks.weight("decoder.embed_positions.weight", shape.context_length, shape.width)
        return graph.node("Slice", "positions", table, begin, end, graph.constant([0]))

    def _project_self(self, layer: str, x: ir.Value) -> list[ir.Value]:
        normed = self._blocks.norm(f"{layer}.self_attn_layer_norm", x)
        return [self._blocks.linear(f"{layer}.self_attn.{part}_proj", normed, bias=part != "k") for part in "qkv"]

    def _add_attention(self, name: str, x: ir.Value, mixed: ir.Value) -> ir.Value:
        return self._graph.node("Add", name, x, self._blocks.linear(f"{name}.out_proj", mixed))

    def _mlp(self, layer: str, x: ir.Value, stack: Stack) -> ir.Value:
        normed = self._blocks.norm(f"{layer}.final_layer_norm", x)
        added = self._blocks.mlp(f"{layer}.fc1", f"{layer}.fc2", normed, stack.mlp_size, "gelu")
        self._advance()
        return self._graph.node("Add", layer, x, added)

    def _convolve(self, name: str, x: ir.Value, channels: int, stride: int) -> ir.Value:
        width = self._shape.width
        kernel, bias = (
            self._blocks.weight(f"{name}.weight", width, channels, 3),
            self._blocks.weight(f"{name}.bias", width),
        )
        x = self._graph.node("Conv", name, x, kernel, bias, kernel_shape=[3], pads=[1, 1], strides=[stride])
        return self._graph.node("Gelu", name, x)

    def _cache_inputs(self, suffix: str, length: int | str) -> list[ir.Value]:
        return [self._graph.input(f"past_{part}_{suffix}", self._dtype, self._cache_shape(length)) for part in PARTS]

    def _cache_shape(self, length: int | str) -> list[int | str]:
        return ["batch_size", self._shape.decoder.heads, length, self._shape.head_size]
