"""What the graphs of all BERT-class families have in common: their inputs, their outputs and their weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortgen.convert.arrays import Floats
from ortgen.convert.blocks import Blocks
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.decoder.parts import TOKENS_SHAPE, runs
from ortgen.convert.encoders.calibration import Samples, fit_matrix
from ortgen.convert.encoders.shape import EncoderShape
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.operators import multiply
from ortgen.convert.quantize import BLOCK, Quantized

HIDDEN_STATES = "last_hidden_state"
_HIDDEN = -10_000  # Two of these still fit float16.


@dataclass(frozen=True)
class Target:
    """A graph that is to be written."""

    graph: GraphWriter
    form: Format
    advance: Callable[[], None]
    """Called after each layer."""
    samples: Samples = field(default_factory=dict)
    """The matrices of these products are quantised to suit their inputs."""
    is_draft: bool = False
    """The graph also gives the products' inputs, to be sampled."""

    def fit(self, name: str, x: ir.Value, matrix: Floats) -> tuple[ir.Value, Quantized | None]:
        """The input that a product is to take in place of `x`, and its matrix if there are samples to fit that to."""
        graph, dtype = self.graph, self.form.dtype
        if self.is_draft:
            graph.output(graph.node("Identity", name, x), name, dtype)
        if name not in self.samples or matrix.shape[1] % BLOCK:
            return x, None
        fitted, factors = fit_matrix(matrix, self.samples[name])
        return graph.node("Mul", f"{name}/smooth", x, graph.weight(f"{name}.smoothing", factors, dtype)), fitted


class EncoderBuilder:
    """A family supplies `embed`, `layer` and `classify`, and may have `finish`."""

    def __init__(self, target: Target, shape: EncoderShape, checkpoint: Checkpoint, first_weight: str) -> None:
        """`first_weight` is a tensor that each layer has, with {} for the layer's index."""
        checkpoint.check_last_layer(shape.layers, first_weight)
        self.graph = graph = target.graph
        self.shape, self._checkpoint, self._target = shape, checkpoint, target
        self.blocks = Blocks(graph, self._read, target.form, shape.width, shape.epsilon)
        self.ids = graph.input("input_ids", np.int64, TOKENS_SHAPE)
        self.attention_mask = graph.input("attention_mask", np.int64, TOKENS_SHAPE)

    def embed(self) -> ir.Value:
        raise NotImplementedError

    def layer(self, layer: int, x: ir.Value) -> ir.Value:
        raise NotImplementedError

    def finish(self, x: ir.Value) -> ir.Value:
        """From the last layer to the tokens' vectors."""
        return x

    def classify(self, x: ir.Value) -> ir.Value:
        """From the tokens' vectors to [batch, classes]."""
        raise NotImplementedError

    def write(self) -> None:
        """The whole graph."""
        x = self.embed()
        for layer in range(self.shape.layers):
            x = self.layer(layer, x)
            self._target.advance()
        x = self.finish(x)
        if self.shape.classifies:
            self.graph.output(self.classify(x), "logits", self.blocks.dtype)
        else:
            self.graph.output(x, HIDDEN_STATES, self.blocks.dtype, [*TOKENS_SHAPE, self.shape.width])

    @cached_property
    def positions(self) -> ir.Value:
        """[tokens], from 0."""
        length = self.graph.size("positions", self.ids, 1)
        return self.graph.arange("positions", self.graph.constant(0), length)

    @cached_property
    def distances(self) -> ir.Value:
        """[1, 1, queries, keys]: each key's position less the query's."""
        graph = self.graph
        keys = graph.node("Unsqueeze", "distances/keys", self.positions, graph.constant([0, 1, 2]))
        queries = graph.node("Unsqueeze", "distances/queries", self.positions, graph.constant([0, 1, 3]))
        return graph.node("Sub", "distances", keys, queries)

    def project(
        self, modules: Sequence[str], x: ir.Value, outputs: int, inputs: int, *, parts: int = 1, bias: bool = True
    ) -> list[ir.Value]:
        """The results of linear modules that share their input. Each has `parts` results of `outputs` values."""
        graph, blocks, name, rows = self.graph, self.blocks, modules[0], parts * outputs
        matrix = np.concatenate([self._read(f"{module}.weight", rows, inputs) for module in modules])
        x, fitted = self._target.fit(name, x, matrix)
        stored = blocks.stored(matrix) if fitted is None else fitted
        biases = np.concatenate([self._read(f"{module}.bias", rows) for module in modules]) if bias else None
        results = []
        for index, run in enumerate(runs([outputs] * parts * len(modules))):
            part = modules[index // parts] + (f".{index % parts}" if parts > 1 else "")
            result = multiply(graph, part, x, stored[run], blocks.dtype)
            if biases is not None:
                result = graph.node("Add", part, result, graph.weight(f"{part}.bias", biases[run], blocks.dtype))
            results.append(result)
        return results

    @cached_property
    def padding_bias(self) -> ir.Value:
        """[batch, 1, queries, keys]. Attention could take the mask itself, but not on WebGPU."""
        graph = self.graph
        mask = graph.node("Unsqueeze", "padding", self.attention_mask, graph.constant([1, 2]))
        bias = self.hiding("padding", graph.node("Equal", "padding", mask, graph.constant(0)))
        return graph.node("Expand", "padding", bias, graph.node("Shape", "padding", self.distances))

    def hiding(self, name: str, is_hidden: ir.Value) -> ir.Value:
        """A bias on attention's scores."""
        graph, dtype = self.graph, self.blocks.dtype
        return graph.node("Where", name, is_hidden, graph.constant(_HIDDEN, dtype), graph.constant(0, dtype))

    def attend(self, name: str, qkv: Sequence[ir.Value], bias: ir.Value) -> ir.Value:
        return self.blocks.attend(name, qkv, self.shape.heads, bias=bias)[0]

    def logits(self, name: str, x: ir.Value) -> ir.Value:
        """A head's last module, whose weights give the number of classes."""
        classes = next(iter(self._checkpoint.shape(f"{name}.weight")), 0)
        return self.blocks.linear(name, x, outputs=classes, exact=True)

    def first_tokens(self, x: ir.Value) -> ir.Value:
        """x[:, 0]. It comes after a head, not before: the compiler then takes the head too, for those rows only."""
        return self.graph.node("Gather", "first_tokens", x, self.graph.constant(0), axis=1)

    def _read(self, name: str, /, *shape: int) -> NDArray[Any]:
        """The first BERT checkpoints have TensorFlow's names for a norm's weights."""
        older = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
        return self._checkpoint.read_shaped(older if older in self._checkpoint else name, *shape)
