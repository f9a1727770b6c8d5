"""The building blocks of transformers whose modules are read by name, such as Whisper and BERT."""

from collections.abc import Sequence
from typing import Any, Protocol

import onnx_ir as ir
from numpy.typing import NDArray

from ortgen.convert.format import Format
from ortgen.convert.graph import MICROSOFT, GraphWriter
from ortgen.convert.operators import Matrix, Table, activate, multiply
from ortgen.convert.quantize import BLOCK, quantize


class ShapedReader(Protocol):
    """Gives a tensor as float32, or raises ModelError if it has another shape. `Checkpoint.read_shaped` is one."""

    def __call__(self, name: str, /, *shape: int) -> NDArray[Any]: ...


class Blocks:
    """Adds modules to a graph. `width` is the residual stream's, and the default of every size."""

    def __init__(self, graph: GraphWriter, read: ShapedReader, form: Format, width: int, epsilon: float) -> None:
        self.graph, self.read, self.dtype, self.width = graph, read, form.dtype, width
        self._epsilon = epsilon
        self.bits = {"int8": 8, "int4": 4}.get(form.precision)
        """None if the matrices stay floats."""

    def linear(
        self, name: str, x: ir.Value, *, outputs: int = 0, inputs: int = 0, bias: bool = True, exact: bool = False
    ) -> ir.Value:
        """torch.nn.Linear. An `exact` one is never quantised."""
        outputs, inputs = outputs or self.width, inputs or self.width
        matrix = self.read(f"{name}.weight", outputs, inputs) if exact else self.matrix(name, outputs, inputs)
        product = multiply(self.graph, name, x, matrix, self.dtype)
        return self.graph.node("Add", name, product, self.weight(f"{name}.bias", outputs)) if bias else product

    def norm(self, name: str, x: ir.Value, *, bias: bool = True) -> ir.Value:
        """torch.nn.LayerNorm"""
        weights = [self.weight(f"{name}.{kind}", self.width) for kind in ("weight", "bias")[: 1 + bias]]
        return self.graph.node("LayerNormalization", name, x, *weights, axis=-1, epsilon=self._epsilon)

    def mlp(self, first: str, second: str, x: ir.Value, size: int, activation: str) -> ir.Value:
        """Two linear modules, with `size` values and one of `operators.ACTIVATIONS` between them."""
        hidden = activate(self.graph, first, self.linear(first, x, outputs=size), activation)
        return self.linear(second, hidden, inputs=size)

    def attend(
        self,
        name: str,
        qkv: Sequence[ir.Value],
        heads: int,
        *,
        bias: ir.Value | None = None,
        past: Sequence[ir.Value] = (),
        scale: float | None = None,
    ) -> list[ir.Value]:
        """With a past it is causal, and returns the present as well.

        `bias` is [batch or 1, heads or 1, queries, keys].
        """
        inputs = [*qkv, None, None, bias, *past]
        while inputs[-1] is None:
            inputs.pop()
        form: dict[str, Any] = {"num_heads": heads, "unidirectional": int(bool(past))}
        form |= {} if scale is None else {"scale": scale}
        wanted = [True] * (3 if past else 1)
        return self.graph.nodes("MultiHeadAttention", name, inputs, wanted, domain=MICROSOFT, **form)

    def table(self, name: str, rows: int) -> Table:
        """An embedding, which may serve as a head too. It stays at 8 bits where the layers have 4."""
        matrix = self.read(f"{name}.weight", rows, self.width)
        stored = quantize(matrix, 8) if self.bits and self.width % BLOCK == 0 else matrix
        return Table(self.graph, name, stored, self.dtype)

    def matrix(self, name: str, outputs: int, inputs: int) -> Matrix:
        """A module's weight, as it is to be stored."""
        return self.stored(self.read(f"{name}.weight", outputs, inputs))

    def stored(self, matrix: NDArray[Any]) -> Matrix:
        """Quantised if the precision says so, and its rows are whole quantisation blocks."""
        return quantize(matrix, self.bits) if self.bits and matrix.shape[1] % BLOCK == 0 else matrix

    def weight(self, name: str, *shape: int) -> ir.Value:
        return self.graph.weight(name, self.read(name, *shape), self.dtype)
