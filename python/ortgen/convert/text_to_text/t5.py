"""T5's layers, which normalise before each sublayer and tell positions only by a bias on attention's scores."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from ortgen.config.text_to_text import Stack, TextToTextShape
from ortgen.convert.operators import activate, activation_of, multiply
from ortgen.convert.relative_positions import bucketed_bias
from ortgen.convert.text_to_text.builder import Builder

_MOST_DISTANCE = 1 << 16


class T5Builder(Builder):
    """The residual stream, and the product that ends each MLP, stay in float32: their values overflow float16."""

    PROJECTIONS = ("q", "k", "v", "o")
    HAS_BIASES = False
    SCORE_SCALE = 1.0

    @classmethod
    def check(cls, shape: TextToTextShape) -> None:
        _mlp_form(shape)
        _bucket_form(shape)

    def attention_names(self, stack: Stack, layer: int, *, cross: bool = False) -> tuple[str, str]:
        sublayer = f"{stack.name}.block.{layer}.layer.{int(cross)}"
        return f"{sublayer}.{'EncDec' if cross else 'Self'}Attention", f"{sublayer}.layer_norm"

    def begin(self, stack: Stack, embedded: ir.Value, positions: ir.Value) -> ir.Value:
        return self._cast(stack.name, embedded, np.float32)

    def score_bias(self, stack: Stack, queries: ir.Value, keys: ir.Value) -> ir.Value:
        """The first layer's serves them all."""
        name = f"{self.attention_names(stack, 0)[0]}.relative_attention_bias"
        buckets, max_distance = _bucket_form(self.shape)
        weight = self.checkpoint.read_shaped(f"{name}.weight", buckets, stack.heads)
        causal = stack is self.shape.decoder
        return bucketed_bias(self.graph, name, weight, queries, keys, max_distance, self.form.dtype, causal=causal)

    def residual(self, norm: str, x: ir.Value, sublayer: Callable[[ir.Value], ir.Value]) -> ir.Value:
        added = self._cast(f"{norm}/added", sublayer(self._norm(norm, x)), np.float32)
        return self.graph.node("Add", norm, x, added)

    def feed_forward(self, stack: Stack, layer: int, x: ir.Value) -> ir.Value:
        sublayer = f"{stack.name}.block.{layer}.layer.{2 if stack is self.shape.decoder else 1}"
        name, (activation, is_gated) = f"{sublayer}.DenseReluDense", _mlp_form(self.shape)

        def mlp(x: ir.Value) -> ir.Value:
            first, *others = (
                self._cast(
                    f"{name}.{part}",
                    self.blocks.linear(f"{name}.{part}", x, outputs=stack.mlp_size, bias=False),
                    np.float32,
                )
                for part in (("wi_0", "wi_1") if is_gated else ("wi",))
            )
            hidden = activate(self.graph, name, first, activation)
            hidden = self.graph.node("Mul", f"{name}/gate", hidden, *others) if is_gated else hidden
            matrix = self.blocks.matrix(f"{name}.wo", self.shape.width, stack.mlp_size)
            return multiply(self.graph, f"{name}.wo", hidden, matrix, np.float32)

        return self.residual(f"{sublayer}.layer_norm", x, mlp)

    def end(self, stack: Stack, x: ir.Value) -> ir.Value:
        # The first T5 scales what its head reads. transformers 4 tells it from later ones by its tied embeddings.
        config = self.shape.config
        scales = config.get("scale_decoder_outputs")
        scales = config.get("tie_word_embeddings") is not False if scales is None else scales
        factor = self.shape.width**-0.5 if scales and stack is self.shape.decoder else 1
        return self._norm(f"{stack.name}.final_layer_norm", x, factor)

    def _norm(self, name: str, x: ir.Value, factor: float = 1) -> ir.Value:
        gain = self.graph.weight(
            f"{name}.weight", self.blocks.read(f"{name}.weight", self.shape.width) * factor, np.float32
        )
        epsilon = self.shape.config.number("layer_norm_epsilon", 1e-6)
        normed = self.graph.node("SimplifiedLayerNormalization", name, x, gain, axis=-1, epsilon=epsilon, stash_type=1)
        return self._cast(name, normed, self.form.dtype)

    def _cast(self, name: str, x: ir.Value, dtype: DTypeLike) -> ir.Value:
        return x if self.form.dtype == np.float32 else self.graph.cast(name, x, dtype)


def _mlp_form(shape: TextToTextShape) -> tuple[str, bool]:
    """The activation, and whether it is a gate."""
    form = shape.config.word("feed_forward_proj", "relu")
    name = shape.config.word("dense_act_fn", "gelu_new" if form == "gated-gelu" else form.removeprefix("gated-"))
    return activation_of(shape.config, "feed_forward_proj", name), form.startswith("gated-")


def _bucket_form(shape: TextToTextShape) -> tuple[int, int]:
    """The number of buckets, and the distance from which all keys share the last."""
    buckets = shape.config.count("relative_attention_num_buckets", 32, least=4)
    return buckets, shape.config.count(
        "relative_attention_max_distance", 128, least=buckets // 2 + 1, most=_MOST_DISTANCE
    )
