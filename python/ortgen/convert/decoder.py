"""The graph of a decoder-only transformer, in the shape that onnxruntime-genai's builder gives it."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from ortgen.convert.architecture import Architecture
from ortgen.convert.arrays import Floats
from ortgen.convert.attention import AttentionBuilder
from ortgen.convert.graph import MICROSOFT, GraphWriter
from ortgen.convert.operators import Matrix, Table, multiply
from ortgen.convert.quantize import BLOCK, Quantized
from ortgen.convert.weights import Weights

# (role, layer) -> that matrix, as it is to be stored. Layers are asked for in order.
MatrixSource = Callable[[str, int | None], Matrix]

TOKENS_SHAPE = ("batch_size", "sequence_length")
_LOUD_RATIO = 8
_LOUD_CHANNELS = 16


class Stream(NamedTuple):
    """The residual stream, total + update. The addition is left to the next norm, which fuses it."""

    total: ir.Value
    update: ir.Value | None = None


class DecoderBuilder:
    """Adds the parts of a model to a graph: `embed`, each `layer`, then `head`."""

    def __init__(
        self, graph: GraphWriter, model: Architecture, weights: Weights, matrices: MatrixSource, dtype: DTypeLike
    ) -> None:
        self._graph, self._model, self._weights, self._matrices = graph, model, weights, matrices
        self._dtype = np.dtype(dtype)
        self._stream_dtype = np.dtype(np.float32) if model.family.float32_residual else self._dtype
        self._input_ids = graph.input("input_ids", np.int64, TOKENS_SHAPE)
        self._attention = AttentionBuilder(graph, model, dtype)
        self._tied_table: Table | None = None
        self._quantized = False
        self.matrix_inputs: dict[str, ir.Value] = {}  # by role, of the latest layer

    def embed(self) -> Stream:
        """Token ids to the residual stream."""
        graph, model = self._graph, self._model
        if model.hidden_size % BLOCK:  # rows that end inside a block cannot be looked up in quantised form
            table = Table(graph, "embedding", self._weights.matrix("embedding"), self._dtype)
        else:
            table = Table(graph, "embedding", self._matrices("embedding", None), self._dtype)
            self._tied_table = table if self._weights.tied else None
        x = self._widen("/embedding", table.look_up("/embedding", self._input_ids))
        if model.family.scales_embedding:
            x = graph.node("Mul", "/embedding", x, graph.constant(math.sqrt(model.hidden_size), self._stream_dtype))
        if not model.has("positions"):
            return Stream(x)
        positions = Table(graph, "positions", self._weights.matrix("positions"), self._stream_dtype)
        return Stream(x, positions.look_up("/positions", graph.input("position_ids", np.int64, TOKENS_SHAPE)))

    def layer(self, layer: int, stream: Stream) -> Stream:
        """Attention, then the MLP."""
        x, total = self._read_stream("attention_norm", layer, stream)
        x = self._attention.attend(layer, self._queries_keys_values(layer, x))
        x, total = self._read_stream("mlp_norm", layer, Stream(total, self._update("attention_out", layer, x)))
        return Stream(total, self._update("mlp_out", layer, self._mlp_hidden(layer, x)))

    def head(self, stream: Stream) -> None:
        """The residual stream to the graph's `logits`."""
        graph = self._graph
        x, _ = self._read_stream("final_norm", None, stream)
        loud = _loud_channels(self._weights.gain("final_norm")) if self._quantized else []
        logits = self._split_head(x, loud) if loud else self._plain_head(x)
        if self._model.logit_softcap:
            cap = graph.constant(self._model.logit_softcap, self._dtype)
            squashed = graph.node("Tanh", "/softcap", graph.node("Div", "/softcap", logits, cap))
            logits = graph.node("Mul", "/softcap", squashed, cap)
        graph.output(logits, "logits", self._dtype, [*TOKENS_SHAPE, self._model.vocab_size])

    def _plain_head(self, x: ir.Value) -> ir.Value:
        return self._tied_table.multiply("/head", x) if self._tied_table else self._project("head", None, x)[0]

    def _split_head(self, x: ir.Value, loud: list[int]) -> ir.Value:
        """The head, with the `loud` channels of x multiplied in float, apart from the rest."""
        graph, dtype = self._graph, self._dtype
        picker = np.equal.outer(loud, np.arange(self._model.hidden_size))
        quiet = graph.node("Mul", "/head/quiet", x, graph.weight("/head/quiet.mask", 1 - picker.sum(axis=0), dtype))
        picked = multiply(graph, "/head/pick", x, picker, dtype)
        exact = multiply(graph, "/head/loud", picked, self._weights.matrix("head")[:, loud], dtype)
        return graph.node("Add", "/head/sum", self._plain_head(quiet), exact)

    def _queries_keys_values(self, layer: int, x: ir.Value) -> list[ir.Value]:
        if not self._model.has("q_norm"):
            return self._project("qkv", layer, x)
        sizes = self._model.qkv_sizes
        q, k, v = self._project("qkv", layer, x, sizes)
        return [self._norm_heads("q_norm", layer, q, sizes[0]), self._norm_heads("k_norm", layer, k, sizes[1]), v]

    def _mlp_hidden(self, layer: int, x: ir.Value) -> ir.Value:
        name = _name("activation", layer)
        if not self._model.family.gated:
            return self._activate(name, self._project("mlp_in", layer, x)[0])
        gate, up = self._project("mlp_in", layer, x, [self._model.mlp_size] * 2)
        return self._graph.node("Mul", _name("gate", layer), self._activate(name, gate), up)

    def _activate(self, name: str, x: ir.Value) -> ir.Value:
        if self._model.activation == "silu":
            return self._graph.node("Mul", name, x, self._graph.node("Sigmoid", name, x))
        return self._graph.node("Gelu" if self._model.activation == "gelu" else "FastGelu", name, x, domain=MICROSOFT)

    def _update(self, role: str, layer: int, x: ir.Value) -> ir.Value:
        """What the attention or the MLP adds to the stream."""
        update = self._widen(_name(role, layer), self._project(role, layer, x)[0])
        norm = f"{role}_norm"
        return self._norm(norm, layer, update, self._stream_dtype) if self._model.has(norm) else update

    def _project(self, role: str, layer: int | None, x: ir.Value, sizes: Sequence[int] = ()) -> list[ir.Value]:
        """x times a matrix, plus its bias. With `sizes`, one product for each run of that many rows."""
        self.matrix_inputs[role] = x
        matrix, bias = self._matrices(role, layer), self._weights.bias(role, layer)
        self._quantized |= isinstance(matrix, Quantized)
        ends = list(accumulate(sizes or [len(matrix)]))
        products = []
        for part, rows in enumerate(map(slice, [0, *ends], ends)):
            name = _name(f"{role}.{part}" if sizes else role, layer)
            product = multiply(self._graph, name, x, matrix[rows], self._dtype)
            if bias is not None:
                offset = self._graph.weight(f"{name}.bias", bias[rows], self._dtype)
                product = self._graph.node("Add", name, product, offset)
            products.append(product)
        return products

    def _read_stream(self, role: str, layer: int | None, stream: Stream) -> tuple[ir.Value, ir.Value]:
        """The stream after a norm, and before it."""
        name = _name(role, layer)
        if stream.update is None:
            return self._narrow(name, self._norm(role, layer, stream.total, self._stream_dtype)), stream.total
        op = "SkipSimplifiedLayerNormalization" if self._model.family.rms_norm else "SkipLayerNormalization"
        inputs = [*stream, *self._norm_weights(role, layer, self._stream_dtype)]
        wanted = [True] if layer is None else [True, False, False, True]  # nothing reads the sum after the last norm
        outputs = self._graph.nodes(op, name, inputs, wanted, domain=MICROSOFT, epsilon=self._model.norm_epsilon)
        return self._narrow(name, outputs[0]), outputs[-1]

    def _norm(self, role: str, layer: int | None, x: ir.Value, dtype: DTypeLike) -> ir.Value:
        op = "SimplifiedLayerNormalization" if self._model.family.rms_norm else "LayerNormalization"
        weights, epsilon = self._norm_weights(role, layer, dtype), self._model.norm_epsilon
        return self._graph.node(op, _name(role, layer), x, *weights, epsilon=epsilon, axis=-1, stash_type=1)

    def _norm_heads(self, role: str, layer: int, x: ir.Value, width: int) -> ir.Value:
        graph, name = self._graph, _name(role, layer)
        heads = graph.node("Reshape", f"{name}/split", x, graph.constant([0, -1, self._model.head_size]))
        normed = self._norm(role, layer, heads, self._dtype)
        return graph.node("Reshape", f"{name}/join", normed, graph.constant([0, -1, width]))

    def _norm_weights(self, role: str, layer: int | None, dtype: DTypeLike) -> list[ir.Value]:
        name = _name(role, layer)
        weights = [self._graph.weight(f"{name}.weight", self._weights.gain(role, layer), dtype)]
        if not self._model.family.rms_norm and (bias := self._weights.bias(role, layer)) is not None:
            weights.append(self._graph.weight(f"{name}.bias", bias, dtype))
        return weights

    def _widen(self, name: str, x: ir.Value) -> ir.Value:
        return self._cast(name, x, self._stream_dtype)

    def _narrow(self, name: str, x: ir.Value) -> ir.Value:
        return self._cast(name, x, self._dtype)

    def _cast(self, name: str, x: ir.Value, dtype: DTypeLike) -> ir.Value:
        if self._stream_dtype == self._dtype:
            return x
        return self._graph.node("Cast", name, x, to=ir.DataType.from_numpy(np.dtype(dtype)))


def _loud_channels(gain: Floats) -> list[int]:
    """The channels that the last norm amplifies most, if any stands far above the rest.

    GPT-2 has a few that reach 500 times the typical size. Quantised, they drown the other values of their blocks
    and magnify the head's rounding errors, which changes one top token in seven at int8.
    """
    size = np.abs(gain)
    return sorted(np.argsort(-size)[:_LOUD_CHANNELS].tolist()) if size.max() > _LOUD_RATIO * np.median(size) else []


def _name(role: str, layer: int | None) -> str:
    return f"/{role}" if layer is None else f"/layers.{layer}/{role}"
