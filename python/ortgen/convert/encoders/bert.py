"""BERT, and the families that differ from it only in their names, their positions and their heads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.decoder.parts import TOKENS_SHAPE
from ortgen.convert.encoders.builder import EncoderBuilder, Target
from ortgen.convert.encoders.shape import EncoderShape, read_shape
from ortgen.convert.operators import activate
from ortgen.convert.relative_positions import bucketed_bias
from ortgen.sources.folder import ModelFolder

_BUCKETS, _MAX_DISTANCE = 32, 128  # Of MPNet's bias, in transformers, whatever the config says.


@dataclass(frozen=True)
class BertFamily:
    """The defaults are BERT's. A layer's modules are named from `layer` on."""

    prefix: str = "bert."
    """Stands before the names in a checkpoint that has a head."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Its names for BERT's keys in config.json, where they differ."""
    layer: str = "encoder.layer.{}."
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_out: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    mlp: tuple[str, str] = ("intermediate.dense", "output.dense")
    mlp_norm: str = "output.LayerNorm"
    head: tuple[str, str, str] = ("pooler.dense", "Tanh", "classifier")
    """A module, an operator and a module."""
    has_token_types: bool = True
    has_relative_bias: bool = False
    skips_pad_positions: bool = False
    """Positions count the tokens other than the pad token, from just after its id. Every token is then of type 0."""


_ROBERTA = BertFamily("roberta.", head=("classifier.dense", "Tanh", "classifier.out_proj"), skips_pad_positions=True)
BERT_FAMILIES = {
    "bert": BertFamily(),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), _ROBERTA),
    "distilbert": BertFamily(
        prefix="distilbert.",
        keys={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_attention_heads": "n_heads",
            "num_hidden_layers": "n_layers",
            "hidden_act": "activation",
        },
        layer="transformer.layer.{}.",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_out="attention.out_lin",
        attention_norm="sa_layer_norm",
        mlp=("ffn.lin1", "ffn.lin2"),
        mlp_norm="output_layer_norm",
        head=("pre_classifier", "Relu", "classifier"),
        has_token_types=False,
    ),
    "mpnet": replace(
        _ROBERTA,
        prefix="mpnet.",
        qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_out="attention.attn.o",
        attention_norm="attention.LayerNorm",
        has_token_types=False,
        has_relative_bias=True,
    ),
}


def read_bert(folder: ModelFolder) -> EncoderShape:
    """Raises ModelError for a model that cannot convert."""
    shape = read_shape(folder, BERT_FAMILIES[folder.read_json("config.json")["model_type"]].keys, epsilon=1e-12)
    if (kind := shape.config.word("position_embedding_type", "absolute")) != "absolute":
        shape.config.refuse(f"position_embedding_type must be 'absolute', not {kind!r}")
    return shape


class BertBuilder(EncoderBuilder):
    def __init__(self, target: Target, shape: EncoderShape, source: ModelFolder) -> None:
        self._family = family = BERT_FAMILIES[shape.config.get("model_type")]
        checkpoint = Checkpoint(source, (family.prefix, ""))
        super().__init__(target, shape, checkpoint, f"{family.layer}{family.qkv[0]}.weight")

    def embed(self) -> ir.Value:
        graph, blocks, shape = self.graph, self.blocks, self.shape
        x = blocks.table("embeddings.word_embeddings", shape.vocab_size).look_up("words", self.ids)
        if self._family.has_token_types:
            x = graph.node("Add", "types", x, self._token_types())
        table = blocks.weight("embeddings.position_embeddings.weight", shape.positions, shape.width)
        positions = self._counted_positions() if self._family.skips_pad_positions else self.positions
        x = graph.node("Add", "places", x, graph.node("Gather", "places", table, positions))
        return blocks.norm("embeddings.LayerNorm", x)

    def layer(self, layer: int, x: ir.Value) -> ir.Value:
        blocks, family, name = self.blocks, self._family, self._family.layer.format(layer)
        width, size = self.shape.width, self.shape.mlp_size
        mixed = self.attend(
            f"{name}attention", self.project([name + part for part in family.qkv], x, width, width), self._bias
        )
        x = self._add_and_norm(name + family.attention_norm, x, blocks.linear(name + family.attention_out, mixed))
        first, second = (name + part for part in family.mlp)
        hidden = activate(self.graph, first, self.project([first], x, size, width)[0], self.shape.activation)
        return self._add_and_norm(name + family.mlp_norm, x, self.project([second], hidden, width, size)[0])

    def classify(self, x: ir.Value) -> ir.Value:
        first, operator, last = self._family.head
        hidden = self.graph.node(operator, first, self.blocks.linear(first, x, exact=True))
        return self.first_tokens(self.logits(last, hidden))

    @cached_property
    def _bias(self) -> ir.Value:
        """All layers share it."""
        if not self._family.has_relative_bias:
            return self.padding_bias
        name = "encoder.relative_attention_bias"
        stored = self.shape.config.count("relative_attention_num_buckets", _BUCKETS, least=_BUCKETS)
        weight = self.blocks.read(f"{name}.weight", stored, self.shape.heads)[:_BUCKETS]
        bias = bucketed_bias(self.graph, name, weight, self.positions, self.positions, _MAX_DISTANCE, self.blocks.dtype)
        return self.graph.node("Add", f"{name}/padded", bias, self.padding_bias)

    def _add_and_norm(self, name: str, x: ir.Value, update: ir.Value) -> ir.Value:
        return self.blocks.norm(name, self.graph.node("Add", name, x, update))

    def _token_types(self) -> ir.Value:
        graph, count = self.graph, self.shape.config.count("type_vocab_size", 2)
        table = self.blocks.weight("embeddings.token_type_embeddings.weight", count, self.shape.width)
        is_fixed = count == 1 or self._family.skips_pad_positions
        types = graph.constant(0) if is_fixed else graph.input("token_type_ids", np.int64, TOKENS_SHAPE)
        return graph.node("Gather", "types", table, types)

    def _counted_positions(self) -> ir.Value:
        graph, name = self.graph, "counted_positions"
        pad = graph.constant(self.shape.config.count("pad_token_id", 1, least=0, most=self.shape.positions - 2))
        is_token = graph.node("Not", name, graph.node("Equal", name, self.ids, pad))
        ones = graph.cast(name, is_token, np.int64)
        counts = graph.node("Mul", name, graph.node("CumSum", name, ones, graph.constant(1)), ones)
        return graph.node("Add", name, counts, pad)
