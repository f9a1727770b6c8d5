"""ModernBERT: norms before each part, rotary positions, a gated MLP, and a window in most layers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ortgen.config.settings import Settings
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.encoders.builder import EncoderBuilder, Target
from ortgen.convert.encoders.shape import EncoderShape, read_shape
from ortgen.convert.graph import MICROSOFT
from ortgen.convert.operators import activate, read_activation
from ortgen.convert.rotary import Rotary
from ortgen.sources.folder import ModelFolder

_FULL, _SLIDING = "full_attention", "sliding_attention"
_THETAS = {_FULL: ("global_rope_theta", 160_000), _SLIDING: ("local_rope_theta", 10_000)}


@dataclass(frozen=True)
class ModernBert:
    shape: EncoderShape
    layer_types: list[str]
    rotary: dict[str, Rotary]
    """By layer type."""
    reach: int
    """In a sliding layer, a token sees this many on each side."""
    head_activation: str
    pools_by_mean: bool
    """Whether its classifier reads the mean of the tokens, and not the first."""


def read_modernbert(folder: ModelFolder) -> ModernBert:
    """Raises ModelError for a model that cannot convert."""
    shape = read_shape(folder, {"layer_norm_eps": "norm_eps", "hidden_act": "hidden_activation"}, epsilon=1e-5)
    config, period = shape.config, shape.config.count("global_attn_every_n_layers", 3)
    if (head_size := shape.width // shape.heads) % 2:
        config.refuse(f"rotary attention needs heads of an even size, not {head_size}")
    if (pooling := config.word("classifier_pooling", "cls")) not in ("cls", "mean"):
        config.refuse(f"classifier_pooling must be 'cls' or 'mean', not {pooling!r}")
    listed = config.per_layer("layer_types", shape.layers, (_FULL, _SLIDING))
    return ModernBert(
        shape=shape,
        layer_types=listed or [_SLIDING if layer % period else _FULL for layer in range(shape.layers)],
        rotary={kind: _read_rotary(config, kind, head_size) for kind in _THETAS},
        reach=config.count("local_attention", 128) // 2,
        head_activation=read_activation(config, "classifier_activation", "gelu"),
        pools_by_mean=pooling == "mean",
    )


def _read_rotary(config: Settings, layer_type: str, head_size: int) -> Rotary:
    rope = config.section("rope_scaling").with_defaults(config.section("rope_parameters").section(layer_type).values)
    if (kind := rope.get("rope_type") or rope.get("type")) not in (None, "default"):
        config.refuse(f"the rotary scaling {kind!r} is not supported in ModernBERT")
    theta = rope.number("rope_theta", config.number(*_THETAS[layer_type]))
    return Rotary(tuple(1 / np.float32(theta) ** (np.arange(0, head_size, 2, dtype=np.float32) / head_size)))


class ModernBertBuilder(EncoderBuilder):
    def __init__(self, target: Target, model: ModernBert, source: ModelFolder) -> None:
        super().__init__(target, model.shape, Checkpoint(source, ("model.", "")), "layers.{}.attn.Wqkv.weight")
        self._model = model
        self._tables = {kind: self._store_rotary(kind) for kind in sorted(set(model.layer_types))}

    def embed(self) -> ir.Value:
        words = self.blocks.table("embeddings.tok_embeddings", self.shape.vocab_size)
        return self._norm("embeddings.norm", words.look_up("words", self.ids))

    def layer(self, layer: int, x: ir.Value) -> ir.Value:
        name = f"layers.{layer}"
        normed = self._norm(f"{name}.attn_norm", x) if layer else x
        x = self.graph.node("Add", f"{name}.attn", x, self._attention(f"{name}.attn", layer, normed))
        return self.graph.node("Add", f"{name}.mlp", x, self._mlp(f"{name}.mlp", self._norm(f"{name}.mlp_norm", x)))

    def finish(self, x: ir.Value) -> ir.Value:
        return self._norm("final_norm", x)

    def classify(self, x: ir.Value) -> ir.Value:
        return self._head(self._mean(x)) if self._model.pools_by_mean else self.first_tokens(self._head(x))

    def _attention(self, name: str, layer: int, x: ir.Value) -> ir.Value:
        kind, has_bias = self._model.layer_types[layer], self._has("attention_bias")
        qkv = self.project([f"{name}.Wqkv"], x, self.shape.width, self.shape.width, parts=3, bias=has_bias)
        for part in range(2):
            inputs = (qkv[part], self._position_ids, *self._tables[kind])
            qkv[part] = self.graph.node("RotaryEmbedding", f"{name}.{part}", *inputs, domain=MICROSOFT)
        mixed = self.attend(name, qkv, self._window if kind == _SLIDING else self.padding_bias)
        return self.blocks.linear(f"{name}.Wo", mixed, bias=has_bias)

    def _mlp(self, name: str, x: ir.Value) -> ir.Value:
        width, size, has_bias = self.shape.width, self.shape.mlp_size, self._has("mlp_bias")
        gate, up = self.project([f"{name}.Wi"], x, size, width, parts=2, bias=has_bias)
        hidden = self.graph.node("Mul", f"{name}/gated", activate(self.graph, name, gate, self.shape.activation), up)
        return self.project([f"{name}.Wo"], hidden, width, size, bias=has_bias)[0]

    def _head(self, x: ir.Value) -> ir.Value:
        x = self.blocks.linear("head.dense", x, bias=self._has("classifier_bias"), exact=True)
        x = self._norm("head.norm", activate(self.graph, "head", x, self._model.head_activation))
        return self.logits("classifier", x)

    def _mean(self, x: ir.Value) -> ir.Value:
        graph = self.graph
        mask = graph.node("Unsqueeze", "mean", self.attention_mask, graph.constant([2]))
        mask = graph.cast("mean/mask", mask, np.float32)
        x = graph.cast("mean/tokens", x, np.float32)
        # ReduceSum adds in an order that depends on the padded length. CumSum's order is fixed.
        sums = graph.node("CumSum", "mean", graph.node("Mul", "mean", x, mask), graph.constant(1))
        total = graph.node("Gather", "mean", sums, graph.constant(-1), axis=1)
        count = graph.node("ReduceSum", "mean/count", mask, graph.constant([1]), keepdims=0)
        mean = graph.node("Div", "mean", total, count)
        return graph.cast("mean", mean, self.blocks.dtype)

    def _norm(self, name: str, x: ir.Value) -> ir.Value:
        return self.blocks.norm(name, x, bias=self._has("norm_bias"))

    def _has(self, key: str) -> bool:
        return bool(self.shape.config.get(key))

    def _store_rotary(self, layer_type: str) -> list[ir.Value]:
        tables = zip(("cos", "sin"), self._model.rotary[layer_type].tables(self.shape.positions), strict=True)
        return [self.graph.weight(f"{layer_type}.{name}", table, self.blocks.dtype) for name, table in tables]

    @cached_property
    def _position_ids(self) -> ir.Value:
        return self.graph.node("Expand", "position_ids", self.positions, self.graph.node("Shape", "ids", self.ids))

    @cached_property
    def _window(self) -> ir.Value:
        graph = self.graph
        distances = graph.node("Abs", "window", self.distances)
        is_far = graph.node("Greater", "window", distances, graph.constant(self._model.reach))
        return graph.node("Add", "window", self.padding_bias, self.hiding("window", is_far))
