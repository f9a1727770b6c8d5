"""The attention nodes of a graph, with the cache, the lengths and the rotary tables that they share."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from ortgen.convert.architecture import Architecture
from ortgen.convert.graph import MICROSOFT, GraphWriter
from ortgen.convert.rotary import Rotary

PAST_NAMES = ("past_key_values.%d.key", "past_key_values.%d.value")
PRESENT_NAMES = ("present.%d.key", "present.%d.value")
# Cached keys are rotated, so they go stale when a sequence outgrows this length, and must be computed again.
ROTARY_SWITCH_METADATA = "ortgen.rotary_switch_length"


class AttentionBuilder:
    """Adds GroupQueryAttention nodes, and their inputs and outputs, to a graph."""

    def __init__(self, graph: GraphWriter, model: Architecture, dtype: DTypeLike) -> None:
        self._graph, self._model, self._dtype = graph, model, dtype
        self._tables: dict[Rotary, list[ir.Value]] = {}
        mask = graph.input("attention_mask", np.int64, ["batch_size", "total_sequence_length"])
        one = graph.constant([1])
        last = graph.node("Sub", "/mask", graph.node("ReduceSum", "/mask", mask, one, keepdims=0), one)
        self._width = graph.node("Gather", "/mask", graph.node("Shape", "/mask", mask), graph.constant(1), axis=0)
        self._lengths = [
            graph.node("Cast", "/mask/seqlens_k", last, to=ir.DataType.INT32),
            graph.node("Cast", "/mask/total_sequence_length", self._width, to=ir.DataType.INT32),
        ]

    def attend(self, layer: int, qkv: Sequence[ir.Value]) -> ir.Value:
        """Attention over `qkv`: one packed value, or three."""
        graph, model, attention = self._graph, self._model, self._model.layers[layer]
        past = [graph.input(name % layer, self._dtype, self._cache_shape("past")) for name in PAST_NAMES]
        tables = self._rotary_tables(attention.rotary) if attention.rotary else []
        output, *present = graph.nodes(
            "GroupQueryAttention",
            f"/layers.{layer}/attention",
            [*qkv, *[None] * (3 - len(qkv)), *past, *self._lengths, *tables],
            [True] * 3,
            domain=MICROSOFT,
            num_heads=model.heads,
            kv_num_heads=model.kv_heads,
            scale=attention.scale,
            local_window_size=attention.window if attention.window and attention.window < model.context_length else -1,
            softcap=model.attention_softcap,
            do_rotary=int(bool(tables)),
            rotary_interleaved=0,
        )
        for value, name in zip(present, PRESENT_NAMES, strict=True):
            graph.output(value, name % layer, self._dtype, self._cache_shape("total"))
        return output

    def _cache_shape(self, length: str) -> list[int | str]:
        return ["batch_size", self._model.kv_heads, f"{length}_sequence_length", self._model.head_size]

    def _rotary_tables(self, rotary: Rotary) -> list[ir.Value]:
        if rotary not in self._tables:
            self._tables[rotary] = self._store_rotary(rotary, f"_{len(self._tables)}" if self._tables else "")
        return self._tables[rotary]

    def _store_rotary(self, rotary: Rotary, suffix: str) -> list[ir.Value]:
        graph = self._graph

        def store(variant: str, length: int) -> list[ir.Value]:
            tables = zip(("cos", "sin"), rotary.tables(length, long=variant == "_long"), strict=True)
            return [graph.weight(f"{kind}_cache{variant}{suffix}", table, self._dtype) for kind, table in tables]

        if not 0 < rotary.switch_length < self._model.context_length:
            return store("", self._model.context_length)
        name = f"/rotary{suffix}"
        graph.metadata[ROTARY_SWITCH_METADATA] = str(rotary.switch_length)
        is_long = graph.node("Greater", name, self._width, graph.constant(rotary.switch_length))
        long, short = store("_long", self._model.context_length), store("_short", rotary.switch_length)
        return graph.choose(name, is_long, long, short)
