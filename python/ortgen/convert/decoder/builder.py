"""The residual stream, from the embedding through the layers to the logits."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortgen.convert.arrays import Floats
from ortgen.convert.decoder.attention import AttentionBuilder
from ortgen.convert.decoder.mixture import mix_experts
from ortgen.convert.decoder.parts import TOKENS_SHAPE, Parts, node_name
from ortgen.convert.decoder.recurrent import delta_net, short_convolution
from ortgen.convert.graph import MICROSOFT, GraphWriter
from ortgen.convert.layers import Attention, DeltaNet
from ortgen.convert.operators import Table, multiply
from ortgen.convert.quantize import BLOCK
from ortgen.graph.modules import MODULES_KEY

_LOUD_RATIO = 8
_LOUD_CHANNELS = 16


class Stream(NamedTuple):
    """The residual stream, total + update. The addition is left to the next norm, which fuses it."""

    total: ir.Value
    update: ir.Value | None = None


class DecoderBuilder:
    """Adds the parts of a model to a graph: `embed`, each `layer`, then `head` or `hidden_states`."""

    def __init__(self, parts: Parts, *, cached: bool = True) -> None:
        self._parts, self._graph, self._model, self._weights = parts, parts.graph, parts.model, parts.weights
        self._attention = AttentionBuilder(parts, cached=cached)
        self._tied_table: Table | None = None

    def embed(self) -> Stream:
        """Token ids, or embeddings, to the residual stream."""
        parts, model = self._parts, self._model
        if parts.images:
            return self._read_embeddings(parts.images.deepstack)
        x = parts.widen("/embedding", self.embedding_table(self._graph).look_up("/embedding", parts.tokens))
        x = parts.scale("/embedding", x, model.embedding_scale, parts.stream_dtype)
        if model.layer_input_size:
            scaled = parts.scale("/layer_input", x, model.hidden_size**-0.5, parts.stream_dtype)
            parts.carried["embedding"] = parts.narrow("/layer_input", scaled)
        if not model.has("positions"):
            return Stream(x)
        positions = Table(self._graph, "positions", self._weights.matrix("positions"), parts.stream_dtype)
        return Stream(x, positions.look_up("/positions", parts.position_ids))

    def embedding_table(self, graph: GraphWriter) -> Table:
        """For `graph` to look tokens up in. If the head is the same table, it is stored once."""
        parts, width = self._parts, self._model.hidden_size
        if not self._weights.tied or width % BLOCK:
            return parts.table("embedding", None, width, graph)
        self._tied_table = parts.table("embedding", None, width)
        return self._tied_table if graph is self._graph else self._tied_table.lent_to(graph)

    def layer(self, layer: int, stream: Stream) -> Stream:
        """Attention or a recurrence, then an MLP or experts."""
        parts, model = self._parts, self._model
        x, total = self._read_stream("attention_norm", layer, stream)
        stream = Stream(total, self._update("attention_out", layer, self._mix(layer, x)))
        if model.family.parallel:
            total = self._sum("mlp_norm", layer, stream)
        else:
            x, total = self._read_stream("mlp_norm", layer, stream)
        if model.layers[layer].mixture:
            stream = Stream(total, self._finish_update("mlp_out", layer, mix_experts(parts, layer, x, total)))
        else:
            stream = Stream(total, self._update("mlp_out", layer, parts.mlp("mlp", layer, x)))
        stream = self._with_deepstack(layer, stream)
        if model.layer_input_size:
            total = self._sum("layer_gate", layer, stream)
            stream = Stream(total, self._update("layer_out", layer, self._layer_input(layer, total)))
        if not model.has("layer_scale") or (factor := self._weights.vector("layer_scale", layer).item()) == 1:
            return stream
        total = self._sum("layer_scale", layer, stream)
        return Stream(parts.scale(node_name("layer_scale", layer), total, factor, parts.stream_dtype))

    def hidden_states(self, stream: Stream) -> ir.Value:
        """The residual stream after the last norm."""
        return self._read_stream("final_norm", None, stream)[0]

    def head(self, stream: Stream) -> None:
        """The residual stream to the graph's `logits`."""
        graph, dtype = self._graph, self._parts.dtype
        x = self._parts.scale("/logit_scale", self.hidden_states(stream), self._model.logit_scale, dtype)
        loud = _loud_channels(self._weights.gain("final_norm")) if self._parts.is_quantized else []
        logits = self._split_head(x, loud) if loud else self._plain_head(x)
        if self._model.logit_softcap:
            cap = graph.constant(self._model.logit_softcap, dtype)
            squashed = graph.node("Tanh", "/softcap", graph.node("Div", "/softcap", logits, cap))
            logits = graph.node("Mul", "/softcap", squashed, cap)
        graph.output(logits, "logits", dtype, [*TOKENS_SHAPE, self._model.vocab_size])

    def _read_embeddings(self, deepstack: int) -> Stream:
        parts, graph = self._parts, self._graph
        x = parts.widen("/embedding", parts.tokens)
        if deepstack:
            sizes = graph.constant([self._model.hidden_size] * (1 + deepstack))
            x, *later = graph.nodes("Split", "/embedding", [x, sizes], [True] * (1 + deepstack), axis=-1)
            parts.carried |= {f"deepstack.{layer}": part for layer, part in enumerate(later)}
        return Stream(x)

    def _with_deepstack(self, layer: int, stream: Stream) -> Stream:
        """The stream after `layer`, with the image features that are added there, if any."""
        added = self._parts.carried.get(f"deepstack.{layer}")
        return stream if added is None else Stream(self._sum("deepstack", layer, stream), added)

    def _plain_head(self, x: ir.Value) -> ir.Value:
        if not self._tied_table:
            return self._parts.project("head", None, x)
        logits = self._tied_table.multiply("/head", x)
        self._parts.record_origin(logits, "head", None)
        if (bias := self._weights.bias("head")) is None:
            return logits
        return self._graph.node("Add", "/head", logits, self._graph.weight("/head.bias", bias, self._parts.dtype))

    def _split_head(self, x: ir.Value, loud: list[int]) -> ir.Value:
        """The head, with the `loud` channels of x multiplied in float, apart from the rest."""
        graph, dtype = self._graph, self._parts.dtype
        picker = np.equal.outer(loud, np.arange(self._model.hidden_size))
        quiet = graph.node("Mul", "/head/quiet", x, graph.weight("/head/quiet.mask", 1 - picker.sum(axis=0), dtype))
        picked = multiply(graph, "/head/pick", x, picker, dtype)
        exact = multiply(graph, "/head/loud", picked, self._weights.matrix("head")[:, loud], dtype)
        rest = self._plain_head(quiet)
        for node in quiet.consumers():  # It sees only a part of x, so it is not the module that an adapter means.
            node.metadata_props.pop(MODULES_KEY, None)
        return graph.node("Add", "/head/sum", rest, exact)

    def _mix(self, layer: int, x: ir.Value) -> ir.Value:
        mixer = self._model.layers[layer].mixer
        if isinstance(mixer, Attention):
            return self._attention.attend(layer, mixer, x)
        if isinstance(mixer, DeltaNet):
            return delta_net(self._parts, layer, mixer, x)
        return short_convolution(self._parts, layer, mixer, x)

    def _layer_input(self, layer: int, total: ir.Value) -> ir.Value:
        """Gemma 4: the token's embedding for this layer, and a projection of its main one, gated by the stream."""
        parts, graph, size = self._parts, self._graph, self._model.layer_input_size
        name, gate_name = node_name("layer_embedding", layer), node_name("layer_gate", layer)
        own = parts.table("layer_embedding", layer, size).look_up(name, parts.tokens)
        own = parts.scale(name, own, size**0.5, parts.dtype)
        projected = parts.project("layer_input", layer, parts.carried["embedding"])
        both = graph.node("Add", name, parts.norm("layer_input_norm", layer, projected, parts.dtype), own)
        both = parts.scale(f"{name}/mean", both, 2**-0.5, parts.dtype)
        gate = parts.activate(gate_name, parts.project("layer_gate", layer, parts.narrow(gate_name, total)))
        return parts.project("layer_out", layer, graph.node("Mul", f"{name}/gated", gate, both))

    def _update(self, role: str, layer: int, x: ir.Value) -> ir.Value:
        """What a part whose result is x adds to the stream."""
        return self._finish_update(role, layer, self._parts.widen(node_name(role, layer), x))

    def _finish_update(self, role: str, layer: int, x: ir.Value) -> ir.Value:
        parts = self._parts
        update = parts.norm(f"{role}_norm", layer, x, parts.stream_dtype)
        return parts.scale(node_name(role, layer), update, self._model.residual_scale, parts.stream_dtype)

    def _sum(self, role: str, layer: int | None, stream: Stream) -> ir.Value:
        if stream.update is None:
            return stream.total
        return self._graph.node("Add", f"{node_name(role, layer)}/stream", *stream)

    def _read_stream(self, role: str, layer: int | None, stream: Stream) -> tuple[ir.Value, ir.Value]:
        """The stream after a norm, if the family has it, and before."""
        parts, name = self._parts, node_name(role, layer)
        if stream.update is None or not self._model.has(role):
            total = self._sum(role, layer, stream)
            return parts.narrow(name, parts.norm(role, layer, total, parts.stream_dtype)), total
        op = "SkipSimplifiedLayerNormalization" if self._model.family.rms_norm else "SkipLayerNormalization"
        inputs = [*stream, *parts.norm_weights(role, layer, parts.stream_dtype)]
        wanted = [True] if layer is None else [True, False, False, True]  # nothing reads the sum after the last norm
        outputs = self._graph.nodes(op, name, inputs, wanted, domain=MICROSOFT, epsilon=self._model.norm_epsilon)
        return parts.narrow(name, outputs[0]), outputs[-1]


def _loud_channels(gain: Floats) -> list[int]:
    """The channels that the last norm amplifies most, if any stands far above the rest.

    GPT-2 has a few that reach 500 times the typical size. Quantised, they drown the other values of their blocks
    and magnify the head's rounding errors, which changes one top token in seven at int8.
    """
    size = np.abs(gain)
    return sorted(np.argsort(-size)[:_LOUD_CHANNELS].tolist()) if size.max() > _LOUD_RATIO * np.median(size) else []
