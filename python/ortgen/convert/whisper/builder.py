"""Whisper's two graphs, with the inputs and outputs that onnxruntime-genai's builder gives them."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ortgen.config.text_to_text import Stack
from ortgen.convert.blocks import Blocks
from ortgen.convert.caches import Caches
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.whisper.shape import POSITIONS, WhisperShape

FEATURES = "audio_features"
HIDDEN_STATES = "hidden_states"


class WhisperBuilder:
    """Writes one graph. `advance` is called after each layer."""

    def __init__(
        self,
        graph: GraphWriter,
        shape: WhisperShape,
        checkpoint: Checkpoint,
        form: Format,
        advance: Callable[[], None],
    ) -> None:
        self._graph, self._shape, self._checkpoint, self._advance = graph, shape, checkpoint, advance
        self._blocks, self._dtype = Blocks(graph, checkpoint.read_shaped, form, shape.width, epsilon=1e-5), form.dtype
        self._caches = Caches(graph, shape.decoder, form.dtype, POSITIONS)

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

        def project(layer: int, part: str) -> tuple[str, ir.Value]:
            name = f"decoder.layers.{layer}.encoder_attn.{part[0]}_proj"
            return name, self._blocks.linear(name, x, bias=part != "key")

        self._caches.add_cross_outputs(project)

    def decoder(self) -> None:
        """New tokens and both caches to logits and a longer self-attention cache."""
        graph, shape, layers = self._graph, self._shape, range(self._shape.decoder.layers)
        ids = graph.input("input_ids", np.int32, ["batch_size", "sequence_length"])
        pasts = [self._caches.self_inputs(layer) for layer in layers]
        crosses = [self._caches.cross_inputs(layer) for layer in layers]
        embedding = self._blocks.table("decoder.embed_tokens", shape.vocab_size)
        x = graph.node("Add", "decoder", embedding.look_up("decoder", ids), self._positions(ids, pasts[0][0]))
        for layer in layers:
            x = self._decoder_layer(layer, x, pasts[layer], crosses[layer])
        is_tied = shape.config.get("tie_word_embeddings") is not False or "proj_out.weight" not in self._checkpoint
        head = embedding if is_tied else self._blocks.table("proj_out", shape.vocab_size)
        logits = head.multiply("head", self._blocks.norm("decoder.layer_norm", x))
        graph.output(logits, "logits", self._dtype, ["batch_size", "sequence_length", shape.vocab_size])

    def _decoder_layer(self, layer: int, x: ir.Value, past: list[ir.Value], cross: list[ir.Value]) -> ir.Value:
        name, stack = f"decoder.layers.{layer}", self._shape.decoder
        mixed, *present = self._blocks.attend(f"{name}.self_attn", self._project_self(name, x), stack.heads, past=past)
        self._caches.add_self_outputs(layer, present)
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
        kernel = self._blocks.weight(f"{name}.weight", width, channels, 3)
        bias = self._blocks.weight(f"{name}.bias", width)
        x = self._graph.node("Conv", name, x, kernel, bias, kernel_shape=[3], pads=[1, 1], strides=[stride])
        return self._graph.node("Gelu", name, x)
