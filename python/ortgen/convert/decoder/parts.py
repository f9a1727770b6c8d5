"""The projections, norms and activations that every kind of layer is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike, NDArray

from ortgen.config.vision import EMBEDS
from ortgen.convert.architecture import Architecture
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.operators import Matrix, Table, activate, multiply
from ortgen.convert.quantize import BLOCK, Quantized
from ortgen.convert.weights import Weights
from ortgen.graph.modules import MODULES_KEY, describe_rows

TOKENS_SHAPE = ("batch_size", "sequence_length")
# Small matrices whose outputs choose or gate, so that an error in one spreads far.
_FLOAT_ROLES = ("router", "shared_gate", "delta_decay", "delta_beta")

Rows = slice | NDArray[np.intp]


class MatrixSource(Protocol):
    """Gives a matrix as it is to be stored. Layers are asked for in order."""

    def __call__(self, role: str, layer: int | None, expert: int | None = None) -> Matrix: ...


@dataclass(frozen=True)
class ImageInput:
    """A decoder that reads images takes embeddings in place of tokens."""

    deepstack: int = 0
    """Each row has this many more parts, which are added to the stream after the first layers. For text they are 0."""
    rotary_sections: tuple[int, int, int] | None = None
    """For multi-axis rotary embedding: how many frequencies turn with time, with height and with width."""

    def width(self, model: Architecture) -> int:
        return (1 + self.deepstack) * model.hidden_size


class Parts:
    """Adds nodes to a graph, with the weights that the checkpoint has for their roles."""

    def __init__(
        self,
        graph: GraphWriter,
        model: Architecture,
        weights: Weights,
        matrices: MatrixSource,
        form: Format,
        images: ImageInput | None = None,
    ) -> None:
        self.graph, self.model, self.weights, self.matrices = graph, model, weights, matrices
        self.form, self.dtype = form, np.dtype(form.dtype)
        self.stream_dtype = np.dtype(np.float32) if model.family.float32_residual else self.dtype
        self.images, self.rotary_sections = images, images and images.rotary_sections
        if images:
            self.tokens = graph.input(EMBEDS, self.dtype, [*TOKENS_SHAPE, images.width(model)])
        else:
            self.tokens = graph.input("input_ids", np.int64, TOKENS_SHAPE)
        self.is_quantized = False
        self.matrix_inputs: dict[str, ir.Value] = {}  # by role, of the latest layer
        self.carried: dict[str, ir.Value] = {}  # what later layers read besides the residual stream, by name

    @cached_property
    def position_ids(self) -> ir.Value:
        return self.graph.input("position_ids", np.int64, [3, *TOKENS_SHAPE] if self.rotary_sections else TOKENS_SHAPE)

    def table(self, role: str, layer: int | None, width: int, graph: GraphWriter | None = None) -> Table:
        """An embedding, by default in this graph. Rows that end inside a block cannot be looked up quantised."""
        matrix = self.weights.matrix(role, layer) if width % BLOCK else self.matrices(role, layer)
        return Table(graph or self.graph, node_name(role, layer)[1:], matrix, self.dtype)

    def project(self, role: str, layer: int | None, x: ir.Value) -> ir.Value:
        """x times a matrix, plus its bias."""
        return self.project_parts(role, layer, x, [slice(None)])[0]

    def project_parts(self, role: str, layer: int | None, x: ir.Value, parts: Sequence[Rows]) -> list[ir.Value]:
        """`project`, with one product for each part of the matrix's rows."""
        if role in _FLOAT_ROLES:
            matrix: Matrix = self.weights.matrix(role, layer)
        else:
            matrix, self.matrix_inputs[role] = self.matrices(role, layer), x
        bias = self.weights.bias(role, layer)
        self.is_quantized |= isinstance(matrix, Quantized)
        products = []
        for part, rows in enumerate(parts):
            name = node_name(f"{role}.{part}" if len(parts) > 1 else role, layer)
            product = multiply(self.graph, name, x, matrix[rows], self.dtype)
            self.record_origin(product, role, layer, rows)
            if bias is not None:
                offset = self.graph.weight(f"{name}.bias", bias[rows], self.dtype)
                product = self.graph.node("Add", name, product, offset)
            products.append(product)
        return products

    def record_origin(self, product: ir.Value, role: str, layer: int | None, rows: Rows = slice(None)) -> None:
        """Note in a product's node which modules it holds, so that adapters can find them."""
        if node := product.producer():
            node.metadata_props[MODULES_KEY] = describe_rows(self.weights.origin(role, layer), rows)

    def mlp(self, kind: str, layer: int, x: ir.Value) -> ir.Value:
        """`kind` is "mlp", or "shared" for the one beside a mixture."""
        name = node_name("activation", layer)
        if self.model.family.gated:
            gate, up = self.project_parts(f"{kind}_in", layer, x, runs([self.model.layers[layer].mlp_size] * 2))
            hidden = self.graph.node("Mul", node_name("gate", layer), self.activate(name, gate), up)
        else:
            hidden = self.activate(name, self.project(f"{kind}_in", layer, x))
        return self.project(f"{kind}_out", layer, hidden)

    def activate(self, name: str, x: ir.Value) -> ir.Value:
        return activate(self.graph, name, x, self.model.activation)

    def norm(self, role: str, layer: int | None, x: ir.Value, dtype: DTypeLike) -> ir.Value:
        """x, normalised if the family has this norm."""
        if not self.model.has(role):
            return x
        op = "SimplifiedLayerNormalization" if self.model.family.rms_norm else "LayerNormalization"
        weights, epsilon = self.norm_weights(role, layer, dtype), self.model.norm_epsilon
        return self.graph.node(op, node_name(role, layer), x, *weights, epsilon=epsilon, axis=-1, stash_type=1)

    def norm_weights(self, role: str, layer: int | None, dtype: DTypeLike) -> list[ir.Value]:
        name = node_name(role, layer)
        weights = [self.graph.weight(f"{name}.weight", self.weights.gain(role, layer), dtype)]
        if not self.model.family.rms_norm and (bias := self.weights.bias(role, layer)) is not None:
            weights.append(self.graph.weight(f"{name}.bias", bias, dtype))
        return weights

    def regroup(self, name: str, x: ir.Value, width: int) -> ir.Value:
        """[batch, any, width]: one head a row, or one token a row again."""
        return self.graph.node("Reshape", name, x, self.graph.constant([0, -1, width]))

    def scale(self, name: str, x: ir.Value, factor: float, dtype: DTypeLike) -> ir.Value:
        return x if factor == 1 else self.graph.node("Mul", name, x, self.graph.constant(factor, dtype))

    def widen(self, name: str, x: ir.Value) -> ir.Value:
        """From the activations' type to the residual stream's."""
        return self.cast(name, x, self.dtype, self.stream_dtype)

    def narrow(self, name: str, x: ir.Value) -> ir.Value:
        return self.cast(name, x, self.stream_dtype, self.dtype)

    def cast(self, name: str, x: ir.Value, source: DTypeLike, target: DTypeLike) -> ir.Value:
        return x if np.dtype(source) == np.dtype(target) else self.graph.cast(name, x, target)


def runs(sizes: Sequence[int]) -> list[Rows]:
    """Consecutive ranges of rows."""
    ends = list(accumulate(sizes))
    return list(map(slice, [0, *ends], ends))


def node_name(role: str, layer: int | None) -> str:
    return f"/{role}" if layer is None else f"/layers.{layer}/{role}"
